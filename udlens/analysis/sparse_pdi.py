"""PDI for units that are mostly 0, with a permutation test that is exact however rarely they fire.

Silence is one bin. The items on which a unit fires fill up to four more, of equal size, from the
strongest down. So the null depends only on how many those are, and one shuffle of the labels serves
all units: the first so many items of it stand for those that fire.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from udlens._util.devices import CPU, at_once

#: For the items that fire: the most bins, and the fewest items for which one more is made.
_BINS, _ITEMS_A_BIN = 4, 50
#: One item is no evidence for its label, however rare that is.
_FEWEST_HITS = 2
_ROUNDING = 1e-9
_SMALLEST_P = 1e-300


class Tested(NamedTuple):
    """For each unit."""

    pdi: np.ndarray
    #: Its mean under shuffled labels.
    null: np.ndarray
    p_value: np.ndarray
    #: The label that it fires on furthest beyond chance, and a bound on the chance that any is.
    label: np.ndarray
    label_p: np.ndarray


def _ends(fired: np.ndarray) -> np.ndarray:
    """[unit, bin]: how many items lie in it and in those above it."""
    bins = (fired // _ITEMS_A_BIN).clip(1, _BINS)[:, None]
    return fired[:, None] * np.minimum(np.arange(1, _BINS + 1), bins) // bins


class _Counts:
    """Figures from `above` [unit, bin, label]: the items with that label in that bin or above."""

    def __init__(self, labels: np.ndarray) -> None:
        self.items, self.totals = len(labels), np.bincount(labels)
        counts = np.arange(self.items + 1)
        self._n_log_n = counts * np.log(counts.clip(min=1))
        self._log_factorials = np.log(counts.clip(min=1)).cumsum()

    def information(self, above: np.ndarray, ends: np.ndarray) -> np.ndarray:
        terms, every = self._n_log_n, np.broadcast_to(self.totals, above[:, :1].shape)
        joint = terms[np.diff(above, axis=1, prepend=0, append=every)].sum((1, 2))
        bins = terms[np.diff(ends, prepend=0, append=self.items)].sum(1)
        return (joint - bins - terms[self.totals].sum() + terms[-1]).clip(min=0) / self.items

    def _surprise(self, hits: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """Minus the logarithm of a close bound on the hypergeometric chance of so many or more.

        Its terms fall ever faster, so it is at most the geometric series of the first two.
        """
        logs, others, missed = self._log_factorials, drawn - hits, self.totals - hits
        rest = self.items - drawn - missed
        margins = logs[drawn] + logs[-1 - drawn] + logs[self.totals] + logs[-1 - self.totals]
        first = logs[hits] + logs[others] + logs[missed] + logs[rest] + logs[-1] - margins
        fall = 1 - others * missed / ((hits + 1) * (rest + 1))
        counted = (fall > 0) & (hits >= _FEWEST_HITS)
        return np.where(counted, first + np.log(fall.clip(min=_ROUNDING)), 0)

    def marked(self, above: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The label that is furthest beyond chance at the top, and a bound on the chance of any.

        That is Bonferroni's, over the bins and labels that could have got so far (Tarone 1990).
        """
        drawn, distinct = ends[..., None], np.diff(ends, prepend=0)[..., None] > 0
        found = self._surprise(above, drawn).max(1)
        best, most = found.max(1), self._surprise(np.minimum(drawn, self.totals), drawn)
        tries = (distinct & (most >= best[:, None, None] - _ROUNDING)).sum((1, 2))
        return found.argmax(1), (tries * np.exp(-best)).clip(_SMALLEST_P, 1)


def _above(values: sparse.csc_array, labels: np.ndarray, count: int) -> np.ndarray:
    """Of equal values the earlier item counts as the stronger."""
    fired = np.diff(values.indptr)
    units = np.repeat(np.arange(len(fired)), fired)
    items = values.indices[np.lexsort((values.indices, -values.data, units))]
    ranks = np.arange(len(units)) - values.indptr[units]
    bins = (ranks[:, None] >= _ends(fired)[units]).sum(1)
    cells = (units * _BINS + bins) * count + labels[items]
    return (
        np.bincount(cells, minlength=len(fired) * _BINS * count).reshape(-1, _BINS, count).cumsum(1)
    )


def _null(
    counts: _Counts, labels: np.ndarray, fired: np.ndarray, shuffles: int, rng: np.random.Generator
) -> np.ndarray:
    """[unit, shuffle], in rising order."""
    ends, count = _ends(fired), len(counts.totals)
    cuts, places = np.unique(ends, return_inverse=True)
    stretches = cuts.searchsorted(np.arange(cuts[-1]), "right") * count
    null = np.empty((len(fired), shuffles))
    for own in null.T:
        cells = stretches + rng.permutation(labels)[: cuts[-1]]
        above = np.bincount(cells, minlength=len(cuts) * count).reshape(-1, count).cumsum(0)
        own[:] = counts.information(above[places.reshape(ends.shape)], ends)
    null.sort()
    return null


def sparse_pdi(
    values: sparse.csc_array, labels: np.ndarray, shuffles: int, rng: np.random.Generator
) -> Tested:
    """`values` is [item, unit], in an order of items that has nothing to do with their `labels`.

    A rare unit ties with many shuffles, and takes a random place among those. One that beats them
    all gets a bound on its chance, if that is lower, so that it can stand out among very many.
    """
    counts, fired = _Counts(labels), np.diff(values.indptr)
    scores, bounds = np.empty((2, len(fired)))
    best, size = np.empty(len(fired), int), at_once(400 * len(counts.totals) + 8 * len(labels), CPU)
    for block in (slice(start, start + size) for start in range(0, len(fired), size)):
        above, ends = _above(values[:, block], labels, len(counts.totals)), _ends(fired[block])
        scores[block] = counts.information(above, ends)
        best[block], bounds[block] = counts.marked(above, ends)
    kinds, of_unit = np.unique(fired, return_inverse=True)
    null, beaten = _null(counts, labels, kinds, shuffles, rng), np.empty(len(fired), int)
    for kind, own in enumerate(null):
        units = np.flatnonzero(of_unit == kind)
        fewest, most = (own.searchsorted(scores[units] + side * _ROUNDING) for side in (-1, 1))
        beaten[units] = rng.integers(fewest, most, endpoint=True)
    p_values = (1 + shuffles - beaten) / (1 + shuffles)
    p_values = np.where(beaten == shuffles, np.minimum(p_values, bounds), p_values)
    return Tested(scores, null.mean(1)[of_unit], p_values, best, bounds)
