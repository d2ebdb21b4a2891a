"""Many texts, and what is asked of them, as flat arrays, so that no loop runs over their pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Self

import numpy as np

#: Positions that predict, each with a piece.
Asked = tuple[tuple[int, int], ...]


def starts_of(counts: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where each of some runs begins if they are joined, and then where the last ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranges(firsts: np.ndarray | int, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of whole numbers, joined: the run that each is in, and the numbers."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts - starts_of(counts)[:-1])[owners]


@dataclass(frozen=True, eq=False)
class Texts:
    #: [piece], for all texts in order.
    ids: np.ndarray
    #: [text + 1].
    starts: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[Sequence[int]]) -> Self:
        return cls(np.fromiter(chain.from_iterable(texts), np.int64), starts_of([*map(len, texts)]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, text: int) -> tuple[int, ...]:
        return tuple(self.ids[self.starts[text] : self.starts[text + 1]].tolist())

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each text's place in an order that has those which begin alike together."""
        spelled = self.ids.astype(">u4").tobytes()
        keys = [spelled[start:end] for start, end in pairwise((4 * self.starts).tolist())]
        return np.argsort(sorted(range(len(self)), key=keys.__getitem__))

    def shared(self, first: np.ndarray, second: np.ndarray, most: np.ndarray) -> np.ndarray:
        """For pairs of texts, how many of their first `most` pieces agree before one differs."""
        pairs, places = ranges(0, most)
        ids = [self.ids[self.starts[texts][pairs] + places] for texts in (first, second)]
        differs, found = ids[0] != ids[1], most.copy()
        np.minimum.at(found, pairs[differs], places[differs])
        return found


@dataclass(frozen=True, eq=False)
class Queries:
    """Each is a sum of log-probabilities in one text, of which some may be subtracted."""

    #: [query]: its text, by number, and how many terms it has.
    texts: np.ndarray
    counts: np.ndarray
    #: [term], for all queries in order: the position that predicts, the piece, and 1 or -1.
    places: np.ndarray
    pieces: np.ndarray
    signs: np.ndarray

    @classmethod
    def of(cls, queries: Sequence[tuple[int, Asked, Asked]]) -> Self:
        """From each one's text, what is added and what is subtracted."""
        terms = [
            (*term, sign)
            for _, added, subtracted in queries
            for sign, side in ((1, added), (-1, subtracted))
            for term in side
        ]
        sizes = [(text, len(added) + len(subtracted)) for text, added, subtracted in queries]
        return cls(*np.transpose(sizes), *np.transpose(terms))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        fields = ([getattr(part, name) for part in parts] for name in cls.__dataclass_fields__)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, numbers: np.ndarray) -> Self:
        _, terms = ranges(self._starts[numbers], self.counts[numbers])
        columns = (column[terms] for column in (self.places, self.pieces, self.signs))
        return type(self)(self.texts[numbers], self.counts[numbers], *columns)

    @cached_property
    def _starts(self) -> np.ndarray:
        return starts_of(self.counts)

    @cached_property
    def owners(self) -> np.ndarray:
        """[term]: its query."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def first_places(self) -> np.ndarray:
        return np.minimum.reduceat(self.places, self._starts[:-1])

    @property
    def are_differences(self) -> bool:
        """Whether each position adds as many terms as it subtracts, so that no softmax matters."""
        cells = self.owners * (self.places.max() + 1) + self.places
        return not np.bincount(cells, self.signs).any()
