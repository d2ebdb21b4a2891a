"""F1 scores with intervals, and their differences and means, from sums over independent groups.

F1 rises with the share of hits among hits, false alarms and misses, so it has that share's
interval. Differences and means are built from the distances to those ends (Zou and Donner 2008),
and so stay wide for a label with few groups, even if all of them agree.
"""

import math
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


def mean_f1(first: Sequence[Guesses], less: Sequence[Guesses] = ()) -> Estimate:
    """The mean F1 of `first`, less that of as many others. All are on the same groups.

    Labels are not independent: a word that is taken for another is a miss and a false alarm.
    """
    every, signs = [*first, *less], np.repeat([1, -1], [len(first), len(less)])
    moves = np.array([own.hits - own._share * own.counts for own in every])
    moves /= np.linalg.norm(moves, axis=1, keepdims=True).clip(min=1e-9)
    together = moves @ moves.T
    together = np.where(signs == signs[:, None], together, -together.clip(max=_MOST_CORRELATED))
    np.fill_diagonal(together, 1)
    values, *sides = np.transpose([own.f1 for own in every]) / len(first)
    below, above = (
        math.sqrt(abs(own @ together @ own)) for own in np.where(signs > 0, sides, sides[::-1])
    )
    return Estimate(float(signs @ values), below, above)
