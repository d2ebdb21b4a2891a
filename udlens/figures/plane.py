"""Charts against the rate, which show what theory allows beside what was measured.

A row has `i_xt`, `i_context`, `i_yt` with `i_yt_low` and `i_yt_high`, `h_y`, and a score on sampled
tags such as `las_sampled`. The same keys after `train_` give a second curve. An `i_yt` with no
interval is from a format-1 run, and too high: it never joins a curve of others.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from udlens._util.tables import Rows, grouped
from udlens.figures.chart import Axis, Chart, Series, Style
from udlens.figures.readings import Reading, plain_rows, series_of
from udlens.figures.style import GREY
from udlens.results.measures import SCORE, measure, score_name
from udlens.results.run import is_number

TRAIN = "train_"
_SAMPLED = "\non sampled tags"
_LIKELIEST = " on the mean or likeliest\ntag (the rate pays for less)"
_HELD_OUT = Style("held out", GREY)
_ON_TRAIN = Style("train (fitted on, so no bound)", GREY, dash=1)
_OLD = Style("format 1: I(Y;T) is too high", GREY, dash=2)


def rate_chart(title: str, x: str, y: str, series: list[Series]) -> Chart:
    """`x` and `y` are logged keys, such as `val/i_xt` and `val/i_yt`."""
    return Chart(title, Axis(measure(x), "rate"), Axis(measure(y)), series)


def add_ceiling(chart: Chart, entropy: float, name: str = "H(Y)") -> None:
    """Shade where I(Y;T) would pass H(Y), or the whole rate if that is what lies across."""
    chart.ceiling, chart.diagonal = entropy, chart.x.measure == measure("val/i_xt")
    chart.levels = {name: entropy} if math.isfinite(entropy) else {}


def plane_chart(curves: Sequence[tuple[Style, Rows]], x: str, y: str) -> Chart:
    """The column `y` against the rate `x`, with a colour for each curve.

    `y` is `i_yt` or a score. The series go unnamed, and `dashes_of` explains them.
    """
    curves = [(style, plain_rows(rows)) for style, rows in curves]
    column = column_of([row for _, rows in curves for row in rows], y)
    series = [s for style, rows in curves for s in _series(rows, x, column, style.colour)]
    chart = rate_chart("", f"val/{x}", f"val/{column}", series)
    if y != "i_yt":
        tags = _LIKELIEST if column == y else _SAMPLED
        chart.y = Axis(replace(SCORE, name=score_name(y) + tags))
        return chart
    entropies = {
        round(row["h_y"], 6): style.name
        for style, rows in curves
        for row in _having(rows, "h_y", "i_yt_low")
    }
    highest = max(entropies, default=math.inf)
    add_ceiling(chart, highest, "H(Y) (upper bound)")
    chart.levels |= {f"H(Y) of {name}": h for h, name in entropies.items() if name and h < highest}
    slacks = [row for _, rows in curves for row in _having(rows, "h_y", "h_y_slack")]
    if len(entropies) == 1 and slacks:
        chart.levels["H(Y) less its slack"] = slacks[0]["h_y"] - slacks[0]["h_y_slack"]
    return chart


def column_of(rows: Rows, y: str) -> str:
    """A score is read from sampled tags, which the rate pays for, if the rows have that."""
    return f"{y}_sampled" if _having(rows, f"{y}_sampled") else y


def dashes_of(charts: Sequence[Chart]) -> list[Style]:
    """What the dashes of some plane charts stand for."""
    used = {style.dash for chart in charts for style in chart.styles}
    kinds = (_HELD_OUT, _ON_TRAIN, _OLD) if _ON_TRAIN.dash in used else (_OLD,)
    return [kind for kind in kinds if kind.dash in used]


def _series(rows: Rows, x: str, y: str, colour: str) -> list[Series]:
    old = [row for row in rows if y == "i_yt" and not is_number(row.get("i_yt_low"))]
    parts = (
        (_HELD_OUT, [row for row in rows if row not in old], x, y),
        (_ON_TRAIN, rows, TRAIN + x, TRAIN + y),
        (_OLD, old, x, y),
    )
    return [
        series_of(_by_beta(_having(part, across, up)), across, up, Style("", colour, kind.dash))
        for kind, part, across, up in parts
    ]


def _having(rows: Rows, *keys: str) -> Rows:
    return [row for row in rows if all(is_number(row.get(key)) for key in keys)]


def _by_beta(rows: Rows) -> list[Reading]:
    """Seeds make one point. If a seed repeats at one beta, something else tells rows apart."""
    seeded = {(row["beta"], row["seed"]) for row in _having(rows, "beta", "seed")}
    if len(seeded) < len(rows):
        return [Reading("", [], [row]) for row in rows]
    return [Reading("", [], seeds) for seeds in grouped(rows, lambda row: row["beta"]).values()]
