"""Each job's time on a GPU, how busy the GPU is in it, and plain `transformers` on the same text.

Nothing is downloaded. Times run from a network's first pass, and so leave out loading.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from threading import Thread
from typing import Any

import torch

from benchmarks.harness import HERE, UDLENS, clocks, run
from benchmarks.shapes import SHAPES, text_of, thin
from udlens.lens import pairs
from udlens.treebank import load_treebank
from udlens.treebank.sampling import capped

#: Of a default lens: train, dev and test.
SHARES = {"train": 5 / 9, "dev": 2 / 9, "test": 2 / 9}
Cost = dict[str, Any]


@contextmanager
def _utilisation(device: str) -> Iterator[list[tuple[float, float]]]:
    """Ten times a second, the driver's share of the time in which a kernel was running."""
    samples: list[tuple[float, float]] = []
    if device != "cuda" or not shutil.which("nvidia-smi"):
        yield samples
        return
    which = f"--id=GPU-{torch.cuda.get_device_properties().uuid}"
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(["nvidia-smi", which, *query], stdout=subprocess.PIPE) as sampler:
        lines = (line for line in sampler.stdout or () if line.strip().isdigit())
        Thread(target=samples.extend, args=[((time.time(), int(n) / 100) for n in lines)]).start()
        try:
            yield samples
        finally:
            sampler.terminate()


@dataclass
class Jobs:
    device: str
    checkout: Path
    scratch: Path
    texts: list[str]

    def prepare(self, name: str, words: int, pair_count: int) -> str:
        """Write the text that all jobs read, and describe it."""
        whole = load_treebank(name)
        (self.scratch / "treebank").mkdir()
        kept = {s: capped(getattr(whole, s), round(words * share)) for s, share in SHARES.items()}
        for split, sentences in kept.items():
            text = "".join(sentence.to_conllu() for sentence in sentences)
            (self.scratch / "treebank" / f"{split}.conllu").write_text(text, "utf-8")
        self.texts += [text_of(sentence) for split in kept.values() for sentence in split]
        mined = pairs(self.scratch / "treebank")[:pair_count]
        mined.to_json(self.scratch / "pairs.jsonl", orient="records", lines=True)
        judged = [*mined.sentence_good, *mined.sentence_bad]
        for job, texts in {"states": self.texts, "scores": judged}.items():
            (self.scratch / f"{job}.json").write_text(json.dumps(texts))
        return f"{sum(len(s) for split in kept.values() for s in split)} words, {len(mined)} pairs"

    def measure(self, module: str, *arguments: object) -> Cost:
        path = [self.checkout, HERE.parent / "tests", HERE / "peers"]
        with _utilisation(self.device) as samples:
            command = sys.executable, HERE / "measured.py", self.device, module, *arguments
            usage = run(*command, path=path)
        cost = json.loads(usage.output.rpartition("COST ")[2].splitlines()[0])
        during = [share for moment, share in samples if cost["began"] <= moment <= cost["ended"]]
        return cost | ({"busy": mean(during)} if during else {})

    def fit(self, recipe: str, *options: str, data: str | None = None) -> Cost:
        shutil.rmtree(folder := self.scratch / recipe, ignore_errors=True)
        data = data or f"--data.treebank={self.scratch / 'treebank'}"
        where = f"--trainer.accelerator={self.device}", f"--run_dir={folder}"
        return self.measure("udlens_cli.main", "fit", f"--config={recipe}", data, *where, *options)

    def plain(self, job: str, model: Path) -> Cost:
        return self.measure("plain", job, model, self.scratch / f"{job}.json", self.device)


def _show(name: str, cost: Cost) -> None:
    if "words" in cost:
        found = f"{cost['words'] / cost['seconds']:,.0f} words a second"
    elif "waits" not in cost:
        found = f"{cost['ended'] - cost['began']:.1f} s"
        found += f", the GPU busy {cost['busy']:.0%} of it" if "busy" in cost else ""
    else:
        found = (
            f"{cost['waits']:,} waits, {cost['operations']:,} operations, "
            f"{cost['bytes_in'] / 1e6:.1f} MB in, {cost['bytes_out'] / 1e6:.1f} MB out, "
            f"{cost['host_seconds']:.1f} s of the host's CPU"
        )
    print(f"{name}: {found}", flush=True)


def lens(jobs: Jobs, model: Path) -> Iterator[tuple[str, Cost]]:
    for name in ("lens", "lens, from the cache"):
        yield name, jobs.fit("lens", f"--data.embeddings={model}")
    yield "plain transformers, the pass alone", jobs.plain("states", model)


def attention(jobs: Jobs, model: Path) -> Iterator[tuple[str, Cost]]:
    yield "attention", jobs.fit("lens", f"--data.embeddings={model}", "--data.stream=attention")


def judge(jobs: Jobs, model: Path) -> Iterator[tuple[str, Cost]]:
    given = f"--data.pairs={jobs.scratch / 'pairs.jsonl'}"
    yield "judge", jobs.fit("judge", f"--data.embeddings={model}", data=given)
    yield "plain transformers, the scores alone", jobs.plain("scores", model)


def _of_one_phenomenon(study: str, jobs: Jobs, model: Path) -> Iterator[tuple[str, Cost]]:
    one = "--model.phenomena=[nsubj_Number]"
    yield f"{study}, for one phenomenon", jobs.fit(study, f"--data.embeddings={model}", one)


def parser(jobs: Jobs, model: Path) -> Iterator[tuple[str, Cost]]:
    options = f"--data.embeddings={model}", "--trainer.max_epochs=3"
    yield "vib-continuous, for three epochs", jobs.fit("vib-continuous", *options)


def tagger(jobs: Jobs) -> Iterator[tuple[str, Cost]]:
    yield "tagger, for three epochs", jobs.fit("tagger", "--trainer.max_epochs=3")
    files = f"--input={jobs.scratch / 'treebank/train.conllu'}", f"--output={os.devnull}"
    command = "predict", jobs.scratch / "tagger", *files, f"--device={jobs.device}"
    yield "predict, with that tagger", jobs.measure("udlens_cli.main", *command)


def width(jobs: Jobs) -> Iterator[tuple[str, Cost]]:
    """The model itself costs little, so the difference is what udlens spends on the width."""
    for units in (128, 4096):
        model = thin(units, 2).save(jobs.scratch / f"width-{units}", jobs.texts, "cpu")
        yield f"lens, 3 layers of {units} units", jobs.fit("lens", f"--data.embeddings={model}")


def throughput(jobs: Jobs) -> Iterator[tuple[str, Cost]]:
    """Words a second in training, at each precision and on all GPUs."""
    gpus, batch = torch.cuda.device_count(), "--data.batch_words=1000"
    set_ups = {"CPU": ["--trainer.accelerator=cpu", batch]}
    for precision in ("32-true", "bf16-mixed", "16-mixed") if gpus else ():
        set_ups[f"1 GPU, {precision}"] = [f"--trainer.precision={precision}", batch]
    if gpus > 1:
        set_ups[f"{gpus} GPUs"] = ["--config=multi-gpu", f"--data.batch_words={1000 * gpus}"]
    model = SHAPES["tiny"].save(jobs.scratch / "encoder", jobs.texts, "cpu")
    for recipe, own in {"tagger": [], "vib-continuous": [f"--data.embeddings={model}"]}.items():
        for name, options in set_ups.items():
            usage = run(
                *UDLENS,
                "fit",
                f"--config={recipe}",
                *own,
                *options,
                f"--data.treebank={jobs.scratch / 'treebank'}",
                f"--run_dir={jobs.scratch / 'throughput' / recipe / name}",
                "--trainer.max_epochs=2",  # the first warms up
                "--trainer.check_val_every_n_epoch=2",
                "--trainer.callbacks=benchmarks.clock.ClockAndLeave",
            )
            yield f"an epoch of {recipe}, {name}", clocks(usage)[-1]


FOR_EACH_SHAPE: dict[str, Callable[[Jobs, Path], Iterator[tuple[str, Cost]]]] = {
    **{job.__name__: job for job in (lens, attention, judge)},
    **{study: partial(_of_one_phenomenon, study) for study in ("causal", "circuit", "channel")},
    "parser": parser,
}
ONCE: dict[str, Callable] = {job.__name__: job for job in (tagger, width, throughput)}


def _options() -> argparse.Namespace:
    known = [*FOR_EACH_SHAPE, *ONCE]
    reader = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = reader.add_argument
    add("jobs", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    add("--device", choices=("cuda", "cpu", "sim"), help="sim gives counts in place of times")
    add("--shapes", nargs="+", choices=SHAPES, help="(default: tiny, or on a GPU all the others)")
    add("--treebank", default="generated:suffixing-agglutinative:sentences=12000")
    add("--words", type=int, help="in all splits (default: 90000 on a GPU, or else 18000)")
    add("--pairs", type=int, default=10_000, help="at most")
    add("--checkout", type=Path, default=HERE.parent, help="another checkout to measure")
    options = reader.parse_args()
    if unknown := {*options.jobs} - {*known}:
        reader.error(f"no job is called {min(unknown)}")
    options.device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    on_gpu = options.device == "cuda"
    options.jobs, options.words = (
        options.jobs or known,
        options.words or (90_000 if on_gpu else 18_000),
    )
    options.shapes = options.shapes or [name for name in SHAPES if (name != "tiny") == on_gpu]
    return options


def main() -> None:
    options = _options()
    on_gpu = options.device == "cuda"
    if options.device == "sim":
        # As on a GPU, freed memory is kept. Giving it back to the system would count as the host's.
        os.environ |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["UDLENS_CACHE"] = str(cache := Path(scratch) / "cache")
        jobs = Jobs(options.device, options.checkout.resolve(), Path(scratch), [])
        text = jobs.prepare(options.treebank, options.words, options.pairs)
        print(f"{torch.cuda.get_device_name() if on_gpu else options.device}, on {text}")
        for job in filter(None, map(ONCE.get, options.jobs)):
            for name, cost in job(jobs):
                _show(name, cost)
        chosen = [*filter(None, map(FOR_EACH_SHAPE.get, options.jobs))]
        for shape in options.shapes if chosen else ():
            model = SHAPES[shape].save(
                jobs.scratch / shape, jobs.texts, "cuda" if on_gpu else "cpu"
            )
            for name, cost in (found for job in chosen for found in job(jobs, model)):
                _show(f"{shape}: {name}", cost)
            for large in (model, cache / "activations"):
                shutil.rmtree(large, ignore_errors=True)


if __name__ == "__main__":
    main()
