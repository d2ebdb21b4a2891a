"""F1 scores with intervals, and their differences and means, from sums over independent groups.

F1 rises with the share of hits among hits, false alarms and misses, so it has that share's
interval. Differences and means are built from the distances to those ends (Zou and Donner 2008),
and so stay wide for a label with few groups, even if all of them agree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udlens._util.tables import Row
from udlens.stats.intervals import share_interval

#: A few groups can agree by chance, so no two scores are taken to move together more than this.
_MOST_CORRELATED = 0.8


class Estimate(NamedTuple):
    value: float
    #: From it to the ends of its interval.
    below: float
    above: float

    @classmethod
    def mean(cls, parts: Sequence["Estimate"]) -> "Estimate":
        values, below, above = np.transpose(parts) / len(parts)
        return cls(float(values.sum()), float(np.linalg.norm(below)), float(np.linalg.norm(above)))

    def columns(self, name: str) -> Row:
        low, high = np.clip([self.value - self.below, self.value + self.above], -1, 1).tolist()
        return {name: self.value, f"{name}_low": low, f"{name}_high": high}


class Guesses(NamedTuple):
    """For each group, the weight of its hits, and of those with its false alarms and misses."""

    hits: np.ndarray
    counts: np.ndarray

    @property
    def _share(self) -> float:
        return float(self.hits.sum() / self.counts.sum())

    @property
    def f1(self) -> Estimate:
        low, high = share_interval(self.hits, self.counts)
        value, low, high = (2 * share / (1 + share) for share in (self._share, low, high))
        return Estimate(value, value - low, high - value)

    def less(self, other: "Guesses") -> Estimate:
        """The difference of their F1, on the same groups."""
        first, second = (own.hits - own._share * own.counts for own in (self, other))
        scale = np.linalg.norm(first) * np.linalg.norm(second)
        correlation = min(first @ second / scale, _MOST_CORRELATED) if scale else 0

        def joined(a: float, b: float) -> float:
            return float(np.sqrt(a * a + b * b - 2 * correlation * a * b))

        a, b = self.f1, other.f1
        return Estimate(a.value - b.value, joined(a.below, b.above), joined(a.above, b.below))
