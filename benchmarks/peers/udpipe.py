"""UDPipe 1's tagger: `train TRAIN MODEL`, or `tag MODEL INPUT OUTPUT`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ufal import udpipe

# UPOS and FEATS alone, which is what udlens predicts. Speed does not depend on the iterations.
OPTIONS = "iterations=3;use_lemma=0;provide_lemma=0;use_xpostag=0;provide_xpostag=0"


def sentences(path: str) -> Iterator[Any]:
    reader = udpipe.InputFormat.newConlluInputFormat()
    reader.setText(Path(path).read_text(encoding="utf-8"))
    while reader.nextSentence(sentence := udpipe.Sentence()):
        yield sentence


def train(data: str, model: str) -> None:
    examples = udpipe.Sentences()
    for sentence in sentences(data):
        examples.append(sentence)
    trained = udpipe.Trainer.train(
        "morphodita_parsito", examples, udpipe.Sentences(), "none", OPTIONS, "none"
    )
    Path(model).write_bytes(
        trained if isinstance(trained, bytes) else trained.encode("utf-8", "surrogateescape")
    )


def tag(model: str, data: str, output: str) -> None:
    tagger = udpipe.Model.load(model)
    pipeline = udpipe.Pipeline(
        tagger, "conllu", udpipe.Pipeline.DEFAULT, udpipe.Pipeline.NONE, "conllu"
    )
    Path(output).write_text(
        pipeline.process(Path(data).read_text(encoding="utf-8")), encoding="utf-8"
    )


if __name__ == "__main__":
    if sys.argv[1] == "train":
        train(*sys.argv[2:])
    else:
        tag(*sys.argv[2:])
