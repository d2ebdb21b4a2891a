"""The top nodes patched one by one, and how well the estimates foretold that."""

import math
from collections.abc import Mapping

import numpy as np

from udlens._util.tables import Row
from udlens.circuits.patching import NOTHING, Patch, Patcher
from udlens.stats.intervals import amount_columns, by_sentence

#: A node by number, and a role by number or None for all.
Cell = tuple[int, int | None]
ESTIMATES = ("integrated", "plain")

#: A role is measured too if it has this share of what its node's roles have together.
_NOTABLE = 0.1
#: Effects that differ by less than this share of their size are equal but for rounding.
_ROUNDING = 1e-4


def exact_effects(
    patcher: Patcher, scores: np.ndarray, count: int
) -> tuple[dict[Cell, Row], np.ndarray]:
    """For the nodes that either estimate puts highest. With them, the pairs' margins.

    `scores` is [estimate, role, node]. The margins are [sentence or counterfactual, pair].
    """
    order = np.argsort(-np.abs(scores.sum(1)).max(0), kind="stable")
    if patcher.among is not None:  # the rest would agree with their estimates by being 0
        order = order[np.isin(order, patcher.among)]
    # Of each kind, or a deep model's feed-forward blocks would leave no place for its heads.
    kinds = patcher.level.labels.get("kind", np.zeros_like(order))[order]
    top = np.concatenate([order[kinds == kind][:count] for kind in np.unique(kinds)]).tolist()
    cells: list[Cell] = [(node, None) for node in top]
    for node in top if patcher.level.by_role else ():
        sizes = np.abs(scores[:, :, node]).max(0)
        cells += [(node, role) for role in np.flatnonzero(sizes > _NOTABLE * sizes.sum()).tolist()]
    margins = patcher.margins([NOTHING, *(Patch([node], role=role) for node, role in cells)])
    sums, counts = by_sentence(patcher.contrasts.clusters, (margins[0] - margins[1:-1]).T)
    columns = amount_columns("exact", sums, counts, least=-np.inf)
    found = {c: {key: float(own[i]) for key, own in columns.items()} for i, c in enumerate(cells)}
    return found, margins[[0, -1]]


def agreement_rows(scores: np.ndarray, effects: Mapping[Cell, Row]) -> list[Row]:
    """For each estimate, over the nodes that were measured at all positions."""
    from scipy import stats

    nodes, rows = [node for node, role in effects if role is None], []
    exact = np.array([effects[node, None]["exact"] for node in nodes])
    for name, own in zip(ESTIMATES, scores.sum(1)[:, nodes], strict=True) if nodes else ():
        row: Row = {"estimate": name, "measured": len(nodes)}
        varied = nodes[2:] and all(np.ptp(x) > _ROUNDING * np.abs(x).max() for x in (own, exact))
        for key, correlation in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr)):
            row[key] = float(correlation(own, exact).statistic) if varied else math.nan
        rows.append(row | {"same_sign": float((np.sign(own) == np.sign(exact)).mean())})
    return rows
