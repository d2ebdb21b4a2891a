"""Alignments as arrays, which take little memory and are batched with no loop over pieces."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from udlens.text.alignment import Alignment


class Pieces(NamedTuple):
    """What a pass needs of a sentence's `Alignment`."""

    ids: np.ndarray
    #: The places in `ids` of each word's pieces, word after word, and how many each word has.
    places: np.ndarray
    counts: np.ndarray
    prefix: list[int]
    suffix: list[int]
    #: The number of words that have the very same pieces as another.
    shared: int
    differs_from_nfc: bool

    @classmethod
    def of(cls, cut: Alignment) -> "Pieces":
        places = [*chain.from_iterable(cut.word_pieces)]
        lists = cut.pieces, places, [*map(len, cut.word_pieces)]
        ids, flat, counts = (np.array(numbers, dtype=np.int32) for numbers in lists)
        shared = sum(cut.shared) if len({*places}) < len(places) else 0
        return cls(ids, flat, counts, cut.prefix, cut.suffix, shared, cut.differs_from_nfc)


def digest(sentences: Iterable[Pieces]) -> str:
    """Of all that a model is fed, and of each word's share in it."""
    found = hashlib.sha256()
    for cut in sentences:
        found.update(repr((cut.prefix, cut.suffix, len(cut.ids), len(cut.counts))).encode())
        found.update(b"".join([cut.ids.data, cut.counts.data, cut.places.data]))
    return found.hexdigest()


def pooled(places: np.ndarray, counts: np.ndarray, pooling: str) -> tuple[np.ndarray, np.ndarray]:
    """The places and counts of the pieces whose mean is each word's vector."""
    if pooling == "mean":
        return places, counts
    ends = np.cumsum(counts)
    return places[ends - counts if pooling == "first" else ends - 1], np.ones_like(counts)


def joined(sentences: Sequence[Pieces], pooling: str) -> tuple[np.ndarray, np.ndarray]:
    """As `pooled`, for the words of all sentences, with places among all their pieces."""
    sizes = np.array([len(cut.ids) for cut in sentences])
    starts = np.repeat(np.cumsum(sizes) - sizes, [len(cut.places) for cut in sentences])
    places = np.concatenate([cut.places for cut in sentences]) + starts
    return pooled(places, np.concatenate([cut.counts for cut in sentences]), pooling)
