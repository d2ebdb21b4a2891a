"""Discrete tags in a file of their own code length, and parsing from such a file alone.

The container is safetensors. `code` is the range coder's output, `lengths` has each sentence's,
and the metadata's `udlens` entry describes them in JSON.
"""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from constriction import stream
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch.nn.functional import one_hot

from udlens._util.batching import chunks
from udlens._util.devices import usable_device
from udlens._util.errors import UdlensError
from udlens.bottleneck import Code
from udlens.bottleneck.curve import position_of
from udlens.bottleneck.trigrams import Trigrams
from udlens.data.examples import ParserInput
from udlens.models.base import Words
from udlens.models.parser import Parser, Provenance
from udlens.storage.checkpoint import read_checkpoint
from udlens.storage.outputs import TAGS, check_output, open_output
from udlens.treebank.sentence import Sentence, fingerprint
from udlens.treebank.token_lists import as_sentence

log = logging.getLogger(__name__)

SUFFIX = ".tags"
#: Of the file's layout and of `Trigrams`. Raise it with any change to either.
_VERSION = 1
#: The text is hashed in parts of about so many words, so that no tree of a wrong one is written.
_PART_WORDS = 2000
_CURE = "give the text that the tags were made from"


def _trigrams(parser: Parser, seed: int | None) -> Trigrams:
    bottleneck = parser.network.variational
    if bottleneck is None or not bottleneck.discrete or bottleneck.size < 2:
        raise UdlensError(
            f"a {SUFFIX} file holds learned discrete tags, as vib-discrete, vib-curve-discrete "
            "and anneal have; for other tags, use .safetensors"
        )
    return parser.network.sequences.trigrams(bottleneck, sampled=seed is not None)


def _distribution(weights: np.ndarray) -> Any:
    """Floats hold such whole numbers and their sums exactly."""
    return stream.model.Categorical(weights.astype(np.float64), perfect=False)


@dataclass
class _TagFile:
    about: dict[str, Any]
    lengths: np.ndarray
    code: np.ndarray

    @property
    def checksum(self) -> str:
        about = json.dumps(self.about | {"checksum": None}, sort_keys=True).encode()
        return hashlib.sha256(about + self.lengths.tobytes() + self.code.tobytes()).hexdigest()[:16]

    def write(self, path: str | Path) -> None:
        metadata = {"udlens": json.dumps(self.about | {"checksum": self.checksum})}
        with open_output(path, TAGS) as file:
            file.write(save({"lengths": self.lengths, "code": self.code}, metadata))

    @classmethod
    def read(cls, path: Path) -> Self:
        path.open("rb").close()  # for the system's own words on a missing file or a folder
        try:
            with safe_open(path, "numpy") as file:
                about = json.loads(file.metadata()["udlens"])
                found = cls(about, file.get_tensor("lengths"), file.get_tensor("code"))
            whole = found.checksum == about["checksum"]
        except (SafetensorError, LookupError, TypeError, ValueError):
            whole = False
        if not whole:
            raise UdlensError(
                f"{path} is cut, damaged or not a file of tags; copy it again, or use one that "
                f"udlens embed --output FILE{SUFFIX} wrote"
            )
        if about["version"] > _VERSION:
            raise UdlensError(f"{path} is from a later release of udlens; upgrade")
        return found

    def decode(self, parser: Parser, path: Path) -> list[np.ndarray]:
        model, decoder = _trigrams(parser, self.about["seed"]), stream.queue.RangeDecoder(self.code)
        tags, digest = [], hashlib.sha256()
        for length in self.lengths.tolist():
            ids = model.read(length, lambda weights: decoder.decode(_distribution(weights)))
            tags.append(np.array(ids, "<i4"))
            digest.update(tags[-1].tobytes())
        if digest.hexdigest()[:16] != self.about["tags_checksum"]:
            raise UdlensError(
                f"{path} does not decode to the tags that were written; read it with the "
                "version of constriction that wrote it"
            )
        return tags


def _hash(part: Sequence[Sentence]) -> str:
    return fingerprint(part)[:8]


def _hashing(sentences: Iterable[Words | Sentence], hashes: list[str]) -> Iterator[Sentence]:
    numbered = enumerate(sentences, 1)
    for part in chunks((as_sentence(words, number) for number, words in numbered), _PART_WORDS):
        hashes.append(_hash(part))
        yield from part


def write_tags(
    parser: Parser, sentences: Iterable[Words | Sentence], path: str | Path, seed: int | None = None
) -> dict[str, Any]:
    """Store discrete tags by entropy coding, and return what the file says of them.

    They are the likeliest tags or, with a `seed`, random ones. `code_length` in the result is
    the nats a word that they take.
    """
    check_output(path, TAGS)
    model, encoder, digest = _trigrams(parser, seed), stream.queue.RangeEncoder(), hashlib.sha256()
    provenance, lengths = Provenance(parser, seed), []
    text: list[str] = []
    for tags in map(provenance.add, parser.stream_tags(_hashing(sentences, text), seed=seed)):
        assert tags.ids is not None
        for tag, weights in model.write(tags.ids):
            encoder.encode(tag, _distribution(weights))
        digest.update(np.array(tags.ids, "<i4").tobytes())
        lengths.append(len(tags.ids))
    code = encoder.get_compressed()
    about = provenance.describe() | {
        "code_length": round(8 * code.nbytes * np.log(2) / max(1, sum(lengths)), 4),
        "position": position_of(parser.network.bottleneck),
        "version": _VERSION,
        "tags_checksum": digest.hexdigest()[:16],
        "text": text,
    }
    _TagFile(about, np.array(lengths, np.uint16), code).write(path)
    return about


class _FromTags(Parser):
    """Takes each sentence's tags from `stored`, where a parser would work them out."""

    stored: Iterator[np.ndarray]

    def _words(self, sentences: Sequence[Sentence]) -> torch.Tensor:
        tags = list(islice(self.stored, len(sentences)))
        return torch.from_numpy(np.concatenate(tags)).long()

    def _encode(self, batch: ParserInput) -> Code:
        assert self.network.variational is not None
        return Code(one_hot(batch.words, self.network.variational.size).float())


def parse_tags(
    model: str | Path,
    path: str | Path,
    sentences: Iterable[Sentence] | None = None,
    confidences: bool = False,
    device: str | torch.device = "auto",
) -> Iterator[Sentence]:
    """Annotate from a file of tags, with the run or checkpoint that wrote it and no encoder.

    `sentences` give the lines to fill in, and must have the same words. Without them,
    every word's form is `_`.
    """
    file, checkpoint = _TagFile.read(path := Path(path).expanduser()), read_checkpoint(model)
    if checkpoint.task != "parser":
        raise UdlensError(f"{model} is a {checkpoint.task}; give the parser that wrote {path}")
    weights = {k: v for k, v in checkpoint.weights.items() if not k.startswith("encoder_weights.")}
    bare = replace(checkpoint, record=checkpoint.record | {"source": None}, weights=weights)
    parser = _FromTags.restore(bare, None, usable_device(device))
    if parser.digest != file.about["model"]:
        raise UdlensError(
            f"{path} holds the tags of another model, from the run with the id "
            f"{file.about['run']}; give the checkpoint that wrote it"
        )
    if parser.rate_table:
        parser.rate_table.turn(parser.network, file.about["position"])
    parser.stored, lengths = iter(file.decode(parser, path)), file.lengths.tolist()
    if sentences is None:
        blank = (Sentence.from_words(["_"] * length) for length in lengths)
        return parser.stream(blank, confidences)
    sentences = _of_lengths(sentences, lengths, path)
    if "text" not in file.about:
        log.warning("%s is from before files knew their text, so only lengths are checked.", path)
        return parser.stream(sentences, confidences)
    return parser.stream(_of_words(sentences, file.about["text"], path), confidences)


def _of_words(sentences: Iterable[Sentence], hashes: list[str], path: Path) -> Iterator[Sentence]:
    for part, wanted in zip(chunks(sentences, _PART_WORDS), hashes, strict=True):
        if _hash(part) != wanted:
            raise part[0].error(
                0, f"the {len(part)} sentences from here have other words than {path}; {_CURE}"
            )
        yield from part


def _of_lengths(
    sentences: Iterable[Sentence], lengths: list[int], path: Path
) -> Iterator[Sentence]:
    number = 0
    for number, sentence in enumerate(sentences, 1):
        if number > len(lengths):
            raise sentence.error(0, f"{path} ends before this sentence; {_CURE}")
        if len(sentence) != (length := lengths[number - 1]):
            raise sentence.error(
                0, f"this sentence has {len(sentence)} words, and {length} in {path}; {_CURE}"
            )
        yield sentence
    if number < len(lengths):
        raise UdlensError(f"the input has {number} sentences, and {path} {len(lengths)}; {_CURE}")
