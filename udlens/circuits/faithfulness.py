"""How much of a level's effect a set of nodes carries, alone and by its absence.

With m the margin, and all outside a set C patched, its faithfulness is
(m(C) − m(∅)) / (m(all) − m(∅)).
"""

from itertools import pairwise

import numpy as np

from udlens._util.tables import Row
from udlens.circuits.patching import EVERYTHING, NOTHING, Patch, Patcher
from udlens.stats.spans import Span

#: So many sizes are tried between two of the usual ones.
_FINER = 7
#: A circuit's size is exact up to this. Above it, one node more or less is lost in the noise.
_EXACT = 32
#: What rounding may take from a faithfulness of 1.
_ROUNDING = 1e-4


def _usual_sizes(patcher: Patcher) -> list[int]:
    sizes = [*(size for size in patcher.level.sizes if size < patcher.live), patcher.live]
    return [size for size in sizes if size < len(patcher.level)]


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
    if patcher.level.errors:
        _add_features_alone(rows, patcher, order, span)
    return rows, np.stack([full, counterfactual])


def _add_features_alone(rows: list[Row], patcher: Patcher, order: np.ndarray, span: Span) -> None:
    """An error is one node and yet a whole vector, so each set is also measured without it."""
    sets = [np.setdiff1d(order[: row["size"]], patcher.level.errors) for row in rows]
    found = patcher.margins([Patch(own, kept=True) for own in sets])[:-1]
    for row, own, margins in zip(rows, sets, found, strict=True):
        row["errors"] = row["size"] - len(own)
        row |= span.columns("features_alone", margins - span.empty)
