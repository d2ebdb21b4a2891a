"""How much of a level's effect a set of nodes carries, alone and by its absence.

With m the margin, and all outside a set C patched, its faithfulness is
(m(C) − m(∅)) / (m(all) − m(∅)). That is a ratio of means over sentences. It says nothing unless
the divisor is clearly other than 0, and so it has an interval only then.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from udlens._util.tables import Row
from udlens.circuits.patching import EVERYTHING, NOTHING, Patch, Patcher
from udlens.stats.intervals import by_sentence, half_widths, share_ends

#: So many sizes are tried between two of the usual ones.
_FINER = 7
#: A circuit's size is exact up to this. Above it, one node more or less is lost in the noise.
_EXACT = 32
#: What rounding may take from a faithfulness of 1.
_ROUNDING = 1e-4


class Span(NamedTuple):
    """Each pair's margin with all of a level's nodes and with none, and its sentence."""

    full: np.ndarray
    empty: np.ndarray
    clusters: Sequence[int]

    @property
    def is_clear(self) -> bool:
        sums, counts = by_sentence(self.clusters, self.full - self.empty)
        mean, half = sums.sum() / counts.sum(), half_widths(sums, counts)
        # If all pairs happen to agree, as a planted model's may, there is no spread to go by.
        return bool(abs(mean) > (half if np.isfinite(half) else 0))

    def shares(self, amounts: np.ndarray) -> np.ndarray:
        """Of the whole effect, for [..., pair]."""
        return amounts.sum(-1) / ((self.full - self.empty).sum() or math.nan)

    def columns(self, name: str, amounts: np.ndarray, drawn: bool = False) -> Row:
        """`drawn`: each pair had a random set, and a rare one may carry all or nothing."""
        parts, whole = by_sentence(self.clusters, np.c_[amounts, self.full - self.empty])[0].T
        share, half = float(self.shares(amounts)), math.nan
        if self.is_clear:
            # Shares agree in all sentences only by construction, as those of a whole level do.
            half = float(np.nan_to_num(half_widths(parts, whole), posinf=0))
        low, high = share - half, share + half
        if drawn and self.is_clear:
            # The sets that came up cannot show those that did not. So it is a share of draws too.
            draws = whole.sum() ** 2 / np.square(whole).sum()
            lowest, highest = share_ends(np.clip(share, 0, 1), 0, len(whole), max(1, draws))
            low, high = min(low, float(lowest)), max(high, float(highest))
        return {name: share, f"{name}_low": low, f"{name}_high": high}


def _usual_sizes(patcher: Patcher) -> list[int]:
    return [size for size in patcher.level.sizes if size < len(patcher.level)]


def circuit_size(patcher: Patcher, order: np.ndarray, enough: float) -> int:
    """The fewest of the top nodes that are faithful enough, or 0 if there is no effect to carry.

    To pass 1 is as unfaithful as to fall short: such a set lacks what works against the margin.
    """
    #: For each size that was tried: -1 if it falls short, 1 if it goes too far, and else 0.
    misses, sizes = {0: -1, len(order): 0}, _usual_sizes(patcher)
    usual = {*misses, *sizes}
    while True:
        patches = [NOTHING, EVERYTHING, *(Patch(order[:size], kept=True) for size in sizes)]
        found = patcher.margins(patches)
        span = Span(found[0], found[1], patcher.contrasts.clusters)
        if not span.is_clear:
            return 0
        errors = span.shares(found[2:-1] - span.full)
        sides = np.sign(errors) * (np.abs(errors) > 1 - enough + _ROUNDING)
        misses.update(zip(sizes, sides.tolist(), strict=True))
        best = min(size for size, miss in misses.items() if not miss)
        finer = {
            size
            for low, high in pairwise(sorted(size for size in misses if size <= best))
            if misses[low] != misses[high] and (high <= _EXACT or {low, high} <= usual)
            for size in np.linspace(low, high, _FINER + 2).round().astype(int).tolist()
        }
        if not (sizes := sorted(finer - misses.keys())):
            return best


def curve_rows(patcher: Patcher, order: np.ndarray, chosen: int) -> tuple[list[Row], np.ndarray]:
    """A row for each size, and the pairs' margins: [sentence or counterfactual, pair]."""
    sizes = sorted({*_usual_sizes(patcher), chosen} - {0, len(order)})
    patches = [Patch(own, kept) for n in sizes for own in (order[:n], n) for kept in (True, False)]
    full, empty, *found, counterfactual = patcher.margins([NOTHING, EVERYTHING, *patches])
    by_size = np.reshape([*found, full, empty, full, empty], (-1, 4, len(full)))
    span, rows = Span(full, empty, patcher.contrasts.clusters), []
    context = {
        "pairs": len(full),
        "unedited_accuracy": float((full > 0).mean()),
        "margin": float(full.mean()),
        "margin_empty": float(empty.mean()),
        "margin_counterfactual": float(counterfactual.mean()),
        "same_position": patcher.contrasts.same_position,
    }
    for size, (kept, removed, random, random_removed) in zip(
        [*sizes, len(order)], by_size, strict=True
    ):
        row: Row = {"level": patcher.level.name, "size": size, "total": len(order)}
        row |= {"chosen": int(size == chosen)} | span.columns("faithfulness", kept - empty)
        drawn = size < len(order)
        row |= span.columns("random", random - empty, drawn) | span.columns("lost", full - removed)
        row |= span.columns("lost_random", full - random_removed, drawn)
        rows.append(row | {"accuracy": float((kept > 0).mean())} | context)
    return rows, np.stack([full, counterfactual])
