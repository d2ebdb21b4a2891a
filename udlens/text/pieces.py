"""Alignments as arrays, which take little memory and are batched with no loop over pieces."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from udlens.text.alignment import Alignment


class Pieces(NamedTuple):
    """What a pass needs of a sentence's `Alignment`."""

    #: `ids`, `counts` and `places` in one, as a text keeps a record like this for each sentence.
    numbers: bytes
    size: int
    words: int
    prefix: list[int]
    suffix: list[int]
    #: The number of words that have the very same pieces as another.
    shared: int
    differs_from_nfc: bool

    @classmethod
    def of(cls, cut: Alignment) -> "Pieces":
        places = [*chain.from_iterable(cut.word_pieces)]
        numbers = np.array([*cut.pieces, *map(len, cut.word_pieces), *places], np.int32).tobytes()
        shared = sum(cut.shared) if len({*places}) < len(places) else 0
        sizes = len(cut.pieces), len(cut.word_pieces)
        return cls(numbers, *sizes, cut.prefix, cut.suffix, shared, cut.differs_from_nfc)

    @property
    def ids(self) -> np.ndarray:
        return np.frombuffer(self.numbers, np.int32)[: self.size]

    @property
    def counts(self) -> np.ndarray:
        """How many pieces each word has."""
        return np.frombuffer(self.numbers, np.int32)[self.size : self.size + self.words]

    @property
    def places(self) -> np.ndarray:
        """Those in `ids` of each word's pieces, word after word."""
        return np.frombuffer(self.numbers, np.int32)[self.size + self.words :]

    def apart(self) -> "Pieces":
        """The same text, with each piece as a word of its own."""
        numbers = np.array([self.ids, np.ones(self.size), np.arange(self.size)], np.int32)
        return self._replace(numbers=numbers.tobytes(), words=self.size, shared=0)


def digest(sentences: Iterable[Pieces]) -> str:
    """Of all that a model is fed, and of each word's share in it."""
    found = hashlib.sha256()
    for cut in sentences:
        found.update(repr((cut.prefix, cut.suffix, cut.size, cut.words)).encode() + cut.numbers)
    return found.hexdigest()


def pooled(places: np.ndarray, counts: np.ndarray, pooling: str) -> tuple[np.ndarray, np.ndarray]:
    """The places and counts of the pieces whose mean is each word's vector."""
    if pooling == "mean":
        return places, counts
    ends = np.cumsum(counts)
    return places[ends - counts if pooling == "first" else ends - 1], np.ones_like(counts)


def joined(sentences: Sequence[Pieces], pooling: str) -> tuple[np.ndarray, np.ndarray]:
    """As `pooled`, for the words of all sentences, with places among all their pieces."""
    sizes, own = np.array([cut.size for cut in sentences]), [cut.places for cut in sentences]
    places = np.concatenate(own) + np.repeat(np.cumsum(sizes) - sizes, [*map(len, own)])
    return pooled(places, np.concatenate([cut.counts for cut in sentences]), pooling)
