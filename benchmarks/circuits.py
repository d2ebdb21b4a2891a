"""Circuits against nnsight, TransformerLens, and the heads that Wang et al. (2023) found."""

import json
import random
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import numpy as np
import pandas as pd
import torch

from benchmarks.harness import Bench, peer
from udlens.circuits.contrasts import Contrasts
from udlens.circuits.edges import Edges
from udlens.circuits.levels import Level, Units
from udlens.circuits.patching import NOTHING, Patch, Patcher
from udlens.circuits.planning import plan
from udlens.embeddings import LoadingSpec
from udlens.embeddings.lookup import open_language_model
from udlens.jobs import mined_pairs
from udlens.lens import CircuitSettings, circuit
from udlens.treebank import load_treebank

MODEL, LARGER = "distilbert/distilgpt2", "openai-community/gpt2"
PAIRS, BATCH = 40, 8
#: In nats.
TOLERANCE = 1e-3
#: As layer.head, with layers counted from 0.
WANG_ET_AL = (
    "9.9 10.0 9.6 10.10 10.6 10.2 10.1 11.2 9.7 9.0 11.9 10.7 11.10 7.3 7.9 8.6 8.10 5.5 5.8 5.9 "
    "6.9 0.1 0.10 3.0 2.2 4.11"
).split()
NAMES = "Anna Tom Mary John Sarah Paul Laura David Emma James Alice Mark".split()
TEMPLATES = (
    "After {} and {} went to the park, {} gave a book to {}.",
    "When {} and {} got to the station, {} handed a ticket to {}.",
    "While {} and {} were working in the garden, {} passed a spade to {}.",
)
#: Seconds, and a value for each node or edge by its name.
Timed = tuple[float, dict[str, float]]


def _names(level: Level) -> list[str]:
    def named(end: str) -> list[str]:
        labels = zip(*(level.labels[end + key] for key in ("kind", "layer", "index")), strict=True)
        return [k if k in ("embedding", "logits") else f"{k} {n} {i}" for k, n, i in labels]

    if isinstance(level, Units):
        return named("")
    return [*map("{} > {}".format, named("from_"), named("to_"))]


def _scores(steps: int, patcher: Patcher) -> np.ndarray:
    return patcher.scores(steps)[0].sum(0)


def _effects(patcher: Patcher) -> np.ndarray:
    margins = patcher.margins([NOTHING, *(Patch([node]) for node in range(len(patcher.level)))])
    return (margins[0] - margins[1:-1]).mean(1)


def _ours(bench: Bench, name: str) -> tuple[dict[str, Timed], list[tuple]]:
    """With the cases, which are subjects and verbs whose forms differ in one piece."""
    _, model = open_language_model(LoadingSpec(), name)
    pairs = mined_pairs([load_treebank(bench.treebanks / "UD_English-ParTUT")])
    with model.running("cpu"):
        (experiment,), _ = plan(model, pairs, ["nsubj_Number"], 4 * PAIRS, seed=1)
        members = [own for own in experiment.members if own.case.one_piece][:PAIRS]
        layers = [*range(1, model.depth + 1)]
        nodes = Units("nodes", model.backbone, ("head", "mlp"), layers)

        def timed(level: Level, way: Callable[[Patcher], np.ndarray]) -> Timed:
            way(Patcher(model, level, Contrasts(members[:1])))  # to warm up
            started = time.process_time()
            values = way(Patcher(model, level, Contrasts(members)))
            return time.process_time() - started, dict(zip(_names(level), values, strict=True))

        found = {
            "nodes": timed(nodes, partial(_scores, 1)),
            "integrated": timed(nodes, partial(_scores, CircuitSettings.steps)),
            "edges": timed(Edges(model.backbone, layers), partial(_scores, 1)),
            "exact": timed(nodes, _effects),
        }
    texts = ((own.case.texts[0], own.others[0]) for own in members)
    return found, [(t.ids, other, t.asked[0][1], t.against[0][1]) for t, other in texts]


def _theirs(bench: Bench, cases: list[tuple]) -> dict[str, Timed]:
    task = bench.scratch / "patching.json"
    task.write_text(json.dumps({"model": MODEL, "batch": BATCH, "cases": cases}))
    same_torch = f"torch=={version('torch').partition('+')[0]}"
    packages = [same_torch, "transformer-lens==4.5.0", "nnsight==0.8.1"]
    output = peer("patching.py", task, packages=packages).output
    return json.loads(output.rpartition("\nRESULT ")[2].splitlines()[0])


def _top_heads_for_indirect_objects() -> list[str]:
    """Either name may come first. In the counterfactual, the other one gives."""
    rng, rows = random.Random(0), []
    for template in TEMPLATES * 16:
        taker, giver = rng.sample(NAMES, 2)
        write = partial(template.format, *rng.sample([taker, giver], 2))
        rows.append((write(giver, taker), write(giver, giver), write(taker, taker)))
    pairs = pd.DataFrame(rows, columns=["good", "bad", "sentence_counterfactual"])
    settings = CircuitSettings(levels=["nodes"], exact=0)
    top = circuit(LARGER, pairs, settings=settings, device="cpu").top_heads[:10]
    return [f"{layer - 1}.{head}" for layer, head in zip(top.layer, top["index"], strict=True)]


def circuits(bench: Bench) -> str:
    """Each side has one thread, and is given its CPU time."""
    torch.set_num_threads(1)
    ours, cases = _ours(bench, MODEL)
    theirs, lines, gaps = _theirs(bench, cases), [f"{len(cases)} pairs in {MODEL}"], []
    for job, own, other, name in (
        ("scoring {} nodes", "nodes", "nodes", "TransformerLens"),
        ("scoring {} nodes", "nodes", "batched", "TransformerLens in batches"),
        ("scoring {} edges", "edges", "edges", "TransformerLens"),
        ("patching each of {} nodes", "exact", "exact", "nnsight"),
    ):
        (seconds, values), (slower, expected) = ours[own], theirs[other]
        gaps.append(np.abs([values[key] - expected[key] for key in {*values, *expected}]).max())
        lines.append(
            f"{job.format(len(values))}: udlens {seconds:.2f} s, {name} {slower:.2f} s: "
            f"{slower / seconds:.1f} times; values differ by {gaps[-1]:.1e} nats at most"
        )
    larger, _ = _ours(bench, LARGER)
    for name, patched, scored in (
        ("nnsight", theirs, ours),
        ("udlens", ours, ours),
        (f"udlens on {LARGER}", larger, larger),
    ):
        each, plain, integrated = patched["exact"][0], scored["nodes"][0], scored["integrated"][0]
        lines.append(
            f"{name} patches each node in {each:.2f} s: {each / plain:.1f} times plain scoring "
            f"({plain:.2f} s), {each / integrated:.1f} times integrated ({integrated:.2f} s)"
        )
    heads = _top_heads_for_indirect_objects()
    known = sum(head in WANG_ET_AL for head in heads)
    lines.append(f"indirect objects: Wang et al. have {known} of GPT-2's top 10, {' '.join(heads)}")
    report = "\n  ".join(lines)
    if not np.max(gaps) < TOLERANCE or known < 8:
        raise SystemExit(f"circuits: udlens disagrees with a peer, on {report}")
    return report
