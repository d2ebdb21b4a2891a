"""Heat maps over many runs: layer against training step, and source against target language."""

import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from udlens._util.measure import PERCENT, Measure
from udlens._util.tables import Row, Rows, grouped
from udlens.figures.chart import Axis, Chart, Point, Series
from udlens.figures.plotting import plot
from udlens.figures.readings import plain_rows
from udlens.pairs.scores import result_name
from udlens.results.measures import measure, score_of
from udlens.results.run import is_number

#: With more cells than this in a row, their figures would not fit.
_MOST_LABELLED = 10
_MOST_PHENOMENA = 8


def _name(value: str | float | tuple[float, ...]) -> str:
    if isinstance(value, tuple):
        return ": ".join(map(_name, value))
    return value if isinstance(value, str) else f"{value:,.0f}"


def grid_chart(
    title: str, rows: Rows, keys: Mapping[str, str], value: str, what: Measure, among: Rows = ()
) -> Chart:
    """`keys` titles the columns that go across and down. A cell is the mean of its rows.

    Charts that are drawn `among` the same rows share one scale of colours.
    """
    (x, across), (y, down) = ((key, sorted({row[key] for row in rows})) for key in keys)
    down = down[::-1] if y == "layer" else down
    cells = grouped(rows, lambda row: (across.index(row[x]), down.index(row[y])))
    means = {place: fmean(row[value] for row in own) for place, own in cells.items()}
    shown = [row[value] for row in among] or means.values()
    low, high = min(shown), max(shown)
    high = max(high, low + 0.01)
    if what.unit != PERCENT:  # enough digits to tell the shades apart
        what = replace(what, digits=max(what.digits, 1 - math.floor(math.log10(high - low + 1e-9))))

    def label(mean: float) -> str:
        return what.text(mean).split()[0].rstrip("%") if len(across) <= _MOST_LABELLED else ""

    def said(row: Row, *seeds: Row) -> str:
        """A cell has no room for these."""
        ends = [row.get(f"{value}_{end}") for end in ("low", "high")]
        if seeds or not all(map(is_number, ends)):
            return ""
        pairs = f", on {row['pairs']:,.0f} pairs" if "pairs" in row else ""
        return f"95% interval {' to '.join(what.text(end or 0) for end in ends)}{pairs}"

    def axis(key: str, values: list[Any]) -> Axis:
        return Axis.counting(keys[key], [*map(_name, values)])

    runs = {place: [row["run"] for row in own if "run" in row] for place, own in cells.items()}
    points = [
        Point(*at, label(mean), runs[at], share=(mean - low) / (high - low), said=said(*cells[at]))
        for at, mean in means.items()
    ]
    series, colour = [Series(points, mark="cells")], Axis(what, limits=(low, high))
    return Chart(title, axis(x, across), axis(y, down), series, colour=colour)


def _plot(charts: list[Chart], margins: tuple[float, float] = (1.9, 1.5)) -> Figure:
    across, down = (max(len(getattr(chart, side).names) for chart in charts) for side in "xy")
    size = margins[0] + min(0.5 * across, 5), margins[1] + min(0.3 * down, 6)
    return plot(charts, min(2, len(charts)), size)


def _by_step(title: str, rows: Rows, value: str, what: Measure, among: Rows = ()) -> Chart:
    """Stages come in their order, since each may count its steps anew."""
    if "stage" not in rows[0]:
        return grid_chart(
            title, rows, {"step": "Training step", "layer": "Layer"}, value, what, among
        )
    staged = [{**row, "step": (row["stage"], row["step"])} for row in rows]
    return grid_chart(
        title, staged, {"step": "Stage and step", "layer": "Layer"}, value, what, among
    )


def series_charts(rows: Rows) -> list[Chart]:
    return [
        _by_step(f"{target}{more}, on {own[0]['split']}", own, column, measure(f"val/{key}"))
        for target, own in grouped(rows, lambda row: row["target"]).items()
        for column, key, more in (
            ("score", score_of(target), ""),
            ("beyond_word", "beyond_word", " beyond the word"),
        )
        if all(column in row for row in own)
    ]


def series_figure(rows: Rows) -> Figure:
    """Show when and where probes find each target, from the rows of `tables/series.csv`."""
    return _plot(series_charts(plain_rows(rows)))


def series_pairs_charts(rows: Rows) -> list[Chart]:
    groups = grouped(rows, result_name).items()
    largest = sorted(groups, key=lambda group: -group[1][0]["pairs"])
    return [
        _by_step(name, own, "accuracy", measure("judge/accuracy"), rows)
        for name, own in largest[: 1 if len(largest) == 2 else _MOST_PHENOMENA]
    ]


def series_pairs_figure(rows: Rows) -> Figure:
    """The same for all pairs and the largest phenomena, from `tables/series_pairs.csv`."""
    return _plot(series_pairs_charts(plain_rows(rows)))


def matrix_charts(rows: Rows) -> list[Chart]:
    keys = {"tested_on": "Tested on", "trained_on": "Trained on"}
    return [
        grid_chart(f"{model}: {target}", own, keys, "score", measure(f"test/{score_of(target)}"))
        for (model, target), own in grouped(rows, lambda row: (row["model"], row["target"])).items()
    ]


def matrix_figure(rows: Rows) -> Figure:
    """Show how each treebank's probes do on the others, from the rows of `tables/matrix.csv`."""
    return _plot(matrix_charts(plain_rows(rows)), (3.8, 2.3))
