"""PDI for units that are mostly 0, with a permutation test that is exact however rarely they fire.

Silence is one bin. The items on which a unit fires fill up to four more, of equal size, from the
strongest down. So the null depends only on how many those are, and one shuffle of the labels serves
all units: the first so many items of it stand for those that fire.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from udlens._util.devices import CPU, at_once

#: For the items that fire: the most bins, and the fewest items for which one more is made.
_BINS, _ITEMS_A_BIN = 4, 50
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

    def information(self, above: np.ndarray, ends: np.ndarray) -> np.ndarray:
        terms, every = self._n_log_n, np.broadcast_to(self.totals, above[:, :1].shape)
        joint = terms[np.diff(above, axis=1, prepend=0, append=every)].sum((1, 2))
        bins = terms[np.diff(ends, prepend=0, append=self.items)].sum(1)
        return (joint - bins - terms[self.totals].sum() + terms[-1]).clip(min=0) / self.items

    def evidence(self, above: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """[unit, label]: minus the logarithm of a bound on the chance of so many at the top.

        The bound is Hoeffding's, which holds for draws without replacement, from either margin.
        """

        def bound(draws: np.ndarray, others: np.ndarray) -> np.ndarray:
            share, usual = above / draws.clip(min=1), others / self.items
            gap = rel_entr(share, usual) + rel_entr(1 - share, 1 - usual)
            return np.where(share > usual, draws * gap, 0)

        top = ends[..., None]
        return np.maximum(bound(top, self.totals), bound(self.totals, top)).max(1)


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
    scores, evidence = np.empty((2, len(fired)))
    best, size = np.empty(len(fired), int), at_once(400 * len(counts.totals) + 8 * len(labels), CPU)
    for block in (slice(start, start + size) for start in range(0, len(fired), size)):
        above, ends = _above(values[:, block], labels, len(counts.totals)), _ends(fired[block])
        by_label, scores[block] = counts.evidence(above, ends), counts.information(above, ends)
        best[block], evidence[block] = by_label.argmax(1), by_label.max(1)
    kinds, of_unit = np.unique(fired, return_inverse=True)
    null, beaten = _null(counts, labels, kinds, shuffles, rng), np.empty(len(fired), int)
    for kind, own in enumerate(null):
        units = np.flatnonzero(of_unit == kind)
        fewest, most = (own.searchsorted(scores[units] + side * _ROUNDING) for side in (-1, 1))
        beaten[units] = rng.integers(fewest, most, endpoint=True)
    p_values = (1 + shuffles - beaten) / (1 + shuffles)
    bounds = (_BINS * len(counts.totals) * np.exp(-evidence)).clip(_SMALLEST_P, 1)
    p_values = np.where(beaten == shuffles, np.minimum(p_values, bounds), p_values)
    return Tested(scores, null.mean(1)[of_unit], p_values, best, bounds)
