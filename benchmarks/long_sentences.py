"""What the length of a sentence costs."""

import os
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest import mock

from benchmarks.harness import HUNGARIAN, UDLENS, Bench, run
from udlens.treebank import Sentence, read
from udlens.treebank.sentence import DEPREL


def joined(sentences: Iterable[Sentence], length: int) -> Iterator[str]:
    """CoNLL-U for running text in sentences of exactly `length` words, each with one tree."""
    words = [
        (form, head - place if head else None, relation)
        for s in sentences
        for place, (form, head, relation) in enumerate(
            zip(s.forms, s.heads, s.column(DEPREL), strict=True), 1
        )
    ]
    for start in range(0, len(words) - length + 1, length):
        lines, root = [], 0
        for place, (form, reach, relation) in enumerate(words[start : start + length], 1):
            if reach is not None and 1 <= place + reach <= length:
                head = place + reach
            else:  # a root, or a word whose head was cut off
                head, relation, root = root, "parataxis" if root else "root", root or place
            lines.append(f"{place}\t{form}\t_\tX\t_\t_\t{head}\t{relation}\t_\t_\n")
        yield "".join(lines) + "\n"


def _treebank(bench: Bench, length: int, words: int) -> Path:
    sentences = list(joined(read(bench.train_file(HUNGARIAN)), length))
    folder = bench.scratch / f"length-{length}"
    folder.mkdir(exist_ok=True)
    (folder / "long-ud-train.conllu").write_text("".join(sentences[:-1][: words // length]))
    (folder / "long-ud-dev.conllu").write_text(sentences[-1])
    return folder


def _on_a_tagger(bench: Bench) -> list[str]:
    """A tagger's vectors, which cost little and leave the parser as it is by default."""
    tagger = bench.model("tagger", HUNGARIAN, "--pdi.enabled=false")
    return [f"--data.embeddings={tagger}", "--data.batch_words=1000"]


def step_operations(bench: Bench) -> str:
    counts, options = [], _on_a_tagger(bench)
    for length in (20, 160):
        with mock.patch.dict(os.environ, UDLENS_LSTM="torch"):
            usage, _ = bench.fit(
                f"operations-{length}",
                "vib-continuous",
                _treebank(bench, length, 8000),
                "--trainer.callbacks+=benchmarks.operations.StepOperations",
                *options,
            )
        steps = re.findall(r"OPERATIONS (\d+)", usage.output)[1:]  # the first builds the optimiser
        counts.append(statistics.mean(map(int, steps)))
    short, long = counts
    return f"{short:.0f} a step at 20 words and {long:.0f} at 160: {long / short:.2f} times"


def confidences(bench: Bench) -> str:
    parser = bench.model("vib-continuous", HUNGARIAN)
    data = _treebank(bench, 1000, 3000) / "long-ud-train.conllu"
    predict = [
        *UDLENS,
        "predict",
        parser,
        "--input",
        data,
        "--output",
        os.devnull,
    ]
    plain, confident = run(*predict).seconds, run(*predict, "--confidences").seconds
    return (
        f"three sentences of 1,000 words take {plain:.1f} s, and {confident:.1f} s with "
        f"--confidences: {confident / plain:.2f} times"
    )


def long_training(bench: Bench) -> str:
    options = [*_on_a_tagger(bench), "--trainer.max_epochs=2"]
    _, clock = bench.fit("long", "vib-continuous", _treebank(bench, 1000, 3000), *options)
    return f"a training step on a sentence of 1,000 words takes {clock['seconds'] / 3:.1f} s"
