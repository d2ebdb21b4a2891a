"""Accuracy and margin of judged pairs, by phenomenon and by whatever else is known of them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from udlens._util.tables import Row, grouped
from udlens.stats.intervals import by_sentence, ratio_interval, share_interval

ALL = "all"
#: The lowest value of each group, and its name.
_GROUPS = {
    "distance": {0: "0", 1: "1", 2: "2", 3: "3 to 4", 5: "5 to 8", 9: "9 or more"},
    "attractors": {0: "0", 1: "1", 2: "2 or more"},
}


def judged(rows: Sequence[Row]) -> list[Row]:
    """The pairs that have a verdict, as all have in a table with no column that says so."""
    return [row for row in rows if row.get("judged", 1)]


def figures_of(given: Sequence[Row]) -> Row:
    """Accuracy and mean margin, with intervals over the good sentences, which pairs may share."""
    rows = judged(given)
    counted = {"pairs": len(rows), "unjudged": len(given) - len(rows)}
    if not rows:
        return counted
    values = np.array([(row["right"], row["margin"]) for row in rows])
    sums, counts = by_sentence([row["sentence_good"] for row in rows], values)
    low, high = share_interval(sums[:, 0], counts)
    margin, half = map(float, ratio_interval(sums[:, 1], counts))
    half = half if math.isfinite(half) else math.nan
    return counted | {
        "accuracy": float(values[:, 0].mean()),
        "accuracy_low": low,
        "accuracy_high": high,
        "margin": margin,
        "margin_low": margin - half,
        "margin_high": margin + half,
    }


def _known_groups(rows: Sequence[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    """Rows whose key is None are left out."""
    return {name: own for name, own in grouped(rows, key).items() if name is not None}


def _is_even(row: Row) -> bool:
    return row["pieces_good"] == row["pieces_bad"]


def overall(rows: Sequence[Row]) -> Row:
    """`figures_of`, and the accuracies that a taste for short sentences or one value cannot win."""
    found, rows = figures_of(rows), judged(rows)
    even = [row["right"] for row in rows if _is_even(row)]
    if rows:
        found["unequal_pieces"] = 1 - len(even) / len(rows)
    if even:
        found["accuracy_equal_pieces"] = fmean(even)
    values = _known_groups(rows, lambda row: row.get("value_good")).values()
    if len(values) > 1 and len({row["phenomenon"] for row in rows}) == 1:
        found["accuracy_balanced"] = fmean(fmean(row["right"] for row in own) for own in values)
    return found


def phenomenon_rows(rows: Sequence[Row]) -> list[Row]:
    groups = grouped(rows, lambda row: row["phenomenon"])
    return [{"phenomenon": name} | overall(own) for name, own in groups.items()]


def mistakes(rows: Sequence[Row]) -> list[Row]:
    """The pairs that were judged wrongly, with the one whose bad sentence won by most first."""
    return sorted((row for row in judged(rows) if not row["right"]), key=lambda row: row["margin"])


def _group_of(row: Row, by: str) -> tuple[int, str] | None:
    """A pair's group, after a number that puts the groups in order."""
    if by in _GROUPS:
        return max((g for g in _GROUPS[by].items() if g[0] <= row.get(by, -1)), default=None)
    if by == "pieces":
        return 0, "equal" if _is_even(row) else "unequal"
    key = "value_good" if by == "value" else by
    return (0, row[key]) if key in row else None


def breakdown_rows(rows: Sequence[Row]) -> list[Row]:
    """All pairs, and each phenomenon's, split by each thing that is known of them."""
    phenomena = grouped(rows, lambda row: row["phenomenon"])
    parts = [(ALL, rows, "category"), *((name, own, "value") for name, own in phenomena.items())]
    return [
        {"phenomenon": name, "by": by, "group": group} | figures_of(members)
        for name, own, first in parts
        for by in (first, *_GROUPS, "pieces")
        for (_, group), members in sorted(_known_groups(own, partial(_group_of, by=by)).items())
        if judged(members)
    ]
