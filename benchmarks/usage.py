"""`judge` against minicons, and a sweep of edits over layers against nnsight, on an idle machine.

    python -m benchmarks.usage UD_English-ParTUT [NAME ...]

Both sides have the same torch, transformers and threads, and neither's loading is timed.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from benchmarks.harness import peer
from udlens.embeddings import LoadingSpec
from udlens.embeddings.lookup import open_language_model
from udlens.jobs import Inputs, mined_pairs
from udlens.lens import EditSettings, judge, pairs
from udlens.treebank import Treebank, load_treebank
from udlens.usage.interventions import Interventions
from udlens.usage.margins import Change, PausedCases, Treatment

DECODER, MASKED = "openai-community/gpt2", "google-bert/bert-base-cased"
BATCH = 16


def _theirs(name: str, **task: Any) -> tuple[float, np.ndarray]:
    pins = [
        f"{package}=={version(package).partition('+')[0]}" for package in ("torch", "transformers")
    ]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "task.json").write_text(json.dumps(task | {"batch": BATCH}))
        output = peer(
            "language_models.py", name, file, packages=[*pins, "minicons", "nnsight"]
        ).output
    found = json.loads(output.rpartition("\nRESULT ")[2].splitlines()[0])
    return found["seconds"], np.array(found["results"])


def _verdict(name: str, theirs: tuple[float, np.ndarray], seconds: float, ours: Any) -> str:
    return (
        f"udlens {seconds:.1f} s, {name} {theirs[0]:.1f} s: {theirs[0] / seconds:.2f} times; "
        f"the {len(ours)} results differ by {np.abs(theirs[1] - ours).max():.1e} nats at most"
    )


def _judging(name: str, chosen: pd.DataFrame) -> str:
    masked = name == MASKED
    model = (AutoModelForMaskedLM if masked else AutoModelForCausalLM).from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    judge(model, chosen[:1], tokenizer=tokenizer)  # which reads the weights from the disk
    started = time.perf_counter()
    found = judge(model, chosen, tokenizer=tokenizer).pairs
    seconds = time.perf_counter() - started
    texts = found[["sentence_good", "sentence_bad"]].to_numpy().ravel()
    scores = found[["logprob_good", "logprob_bad"]].to_numpy().ravel()
    by_length = np.argsort([len(tokenizer.tokenize(text)) for text in texts])
    orders = {
        "minicons": np.arange(len(texts)),
        "minicons on sentences sorted by length": by_length,
    }
    verdicts = []
    for label, order in orders.items():
        theirs = _theirs("minicons", model=name, masked=masked, texts=[*texts[order]])
        verdicts.append(_verdict(label, theirs, seconds, scores[order]))
    return "\n  ".join(verdicts)


def _sample(treebank: Treebank, count: int, max_words: int) -> pd.DataFrame:
    return pairs(treebank, max_words=max_words).sample(count, random_state=0)


def _sweep(treebank: Treebank, edits: int) -> str:
    """Fixed vectors are added at the subject, below each of the 12 blocks in turn."""
    source, model = open_language_model(LoadingSpec(), DECODER)
    shifts = torch.randn(edits, 768, generator=torch.Generator().manual_seed(0))

    def adding(shift: torch.Tensor) -> Change:
        return lambda vectors, _: vectors + shift

    with model.running("cpu"):
        settings = EditSettings(["nsubj_Number"], max_pairs=48, silenced=[])
        inputs = Inputs(source, torch.device("cpu"), model, pairs=mined_pairs([treebank]))
        (experiment,) = Interventions(inputs, settings).experiments
        single = [i for i, case in enumerate(experiment.cases) if len(case.texts) == 1]
        cases = np.array(sorted(single, key=lambda i: len(experiment.cases[i].texts[0].ids)))
        treatments = [Treatment(cases, change=adding(shift)) for shift in shifts]
        paused, margins, started = None, [], time.perf_counter()
        for layer in range(model.depth):
            paused = model.pause(experiment.texts, layer, paused, for_edits=True)
            margins += PausedCases(model, experiment, [paused]).margins(treatments)
        seconds = time.perf_counter() - started
    texts = (experiment.cases[i].texts[0] for i in cases)
    given = [(t.ids, t.places["controller"], t.asked[0][1], t.against[0][1]) for t in texts]
    theirs = _theirs("nnsight", model=DECODER, cases=given, shifts=shifts.tolist())
    return _verdict("nnsight", theirs, seconds, torch.cat(margins).ravel().numpy())


BENCHMARKS: dict[str, Callable[[Treebank], str]] = {
    "decoder": lambda treebank: _judging(DECODER, pairs(treebank)[:120]),
    "decoder_sample": lambda treebank: _judging(DECODER, _sample(treebank, 120, 64)),
    "masked": lambda treebank: _judging(MASKED, _sample(treebank, 8, 14)),
    "one_edit": lambda treebank: _sweep(treebank, 1),
    "edit_and_control": lambda treebank: _sweep(treebank, 2),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.usage", description=__doc__)
    parser.add_argument("treebank", help="an English one whose verbs have Number")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {unknown.pop()}")
    treebank = load_treebank(options.treebank)
    for name in options.names or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name](treebank)}", flush=True)


if __name__ == "__main__":
    main()
