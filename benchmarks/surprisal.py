"""Each word's surprisal against minicons, on a sample of a CoNLL-U file's sentences.

    python -m benchmarks.surprisal MODEL FILE [--sentences N]

minicons scores pieces, which are summed here by their offsets. Neighbours that share a piece are
compared by their sum.
"""

import argparse
import json
import random
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from benchmarks.harness import peer
from udlens.lens import surprisal
from udlens.text.spacing import SpacedWords, written
from udlens.treebank import read


def _theirs(**task: Any) -> dict[str, list[list[tuple[str, float]]]]:
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "transformers")]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "task.json").write_text(json.dumps(task))
        output = peer("surprisals.py", file, packages=[*pins, "minicons==0.3.39"]).output
    return json.loads(output.rpartition("\nRESULT ")[2].splitlines()[0])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.surprisal", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("--sentences", type=int, default=100)
    options = parser.parse_args()
    sentences = random.Random(0).sample([*read(options.file)], options.sentences)
    texts, spans = zip(*(written(SpacedWords.of(s)) for s in sentences), strict=True)
    tables = {"none": surprisal(options.model, sentences, boundary="none")}
    if not (masked := tables["none"].attrs["masked"]):
        tables["space"] = surprisal(options.model, sentences)
    theirs = _theirs(model=options.model, masked=masked, texts=texts)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    cuts = tokenizer([*texts], add_special_tokens=False, return_offsets_mapping=True)
    for boundary, table in tables.items():
        differences = list[float]()
        for i, (_, rows) in enumerate(table.groupby("sentence")):
            ends = [end for _, end in cuts.offset_mapping[i]]
            scores = [score for _, score in theirs[boundary][i][-len(ends) :]]
            words = np.searchsorted([end for _, end in spans[i]], ends)
            apart = rows.surprisal - np.bincount(words, scores, len(rows))
            groups = (rows.shared & rows.shared.shift(fill_value=0) == 0).cumsum()
            differences += apart.groupby(groups).sum().abs().tolist()
        print(
            f"boundary {boundary}: {len(table)} words, and {table.shared.sum()} share a piece; "
            f"the largest difference is {max(differences):.1e} nats, and "
            f"{sum(difference > 1e-3 for difference in differences)} are over 1e-3"
        )


if __name__ == "__main__":
    main()
