"""Released figures, and parts of figures, that udlens itself no longer draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from udlens.figures.chart import Axis, Chart, Series, Style, styles_for
from udlens.figures.plane import column_of, dashes_of, plane_chart, rate_chart
from udlens.figures.plotting import Key, add_legend, draw_frame, draw_line, plot, sample
from udlens.figures.probes import reading_keys
from udlens.figures.readings import Reading, Rows, plain_rows, series_of
from udlens.figures.style import GREY
from udlens.results.measures import PROBES, measure

AXIS_NAMES = {
    key: measure(f"val/{key}").stored_axis for key in ("i_xt", "i_context", "i_yt", "las")
}
PROBE_NAMES = {key.removeprefix("probe/"): probe.name for key, probe in PROBES.items()}

_NAMED_RUNS = 12


def _line(rows: Rows, x: str, y: str, style: Style) -> Series:
    return series_of([Reading("", [], [row]) for row in plain_rows(rows)], x, y, style)


def learning_curves(curves: Mapping[str, Rows], keys: Sequence[str]) -> Figure:
    """Each run's history. Past a dozen runs the lines go unnamed."""
    styles = styles_for(curves)
    if len(curves) > _NAMED_RUNS:
        styles = {name: Style("", style.colour) for name, style in styles.items()}
    charts = []
    for key in keys:
        series = [_line(rows, "epoch", key, styles[name]) for name, rows in curves.items()]
        charts.append(Chart(key, Axis.counting("Epoch"), Axis(measure(key)), series))
    return plot(charts, size=(3.6, 3.6))


def probes_against_compression(curves: Mapping[str, Rows]) -> Figure:
    charts = []
    for name in PROBE_NAMES:
        series = []
        for label, style in styles_for(curves).items():
            rows = curves[label]
            discrete = any(f"{name}_sampled" in row for row in rows)
            keys = (*reading_keys(f"probe/{name}", discrete), f"{name}_baseline")
            styles = (
                Style(f"{label}: sampled tags", style.colour),
                Style(f"{label}: mean or likeliest tag", style.colour, dash=1),
                Style("majority class", GREY, dash=2),
            )
            for key, own in zip(keys, styles, strict=True):
                series.append(_line(rows, "i_xt", key.removeprefix("probe/"), own))
        charts.append(rate_chart("", "val/i_xt", f"probe/{name}", series))
    return plot([chart for chart in charts if chart.series] or charts[:1], 3, (3.8, 3.0))


class Panel:
    """`y` against the rate `x`. `rows` are all that will be drawn, and `y` is `i_yt` or a score."""

    def __init__(self, axis: Axes, x: str, y: str, rows: Rows) -> None:
        self.axis, self.x, self.y = axis, x, column_of(rows, y)
        self.key: Key = {}
        self._whole = plane_chart([(Style(), rows)], x, y)

    def coordinates(self, rows: Rows) -> tuple[list[float], list[float]]:
        xs, ys = np.array([[row.get(key) for row in rows] for key in (self.x, self.y)], dtype=float)
        return xs.tolist(), ys.tolist()

    def curve(self, rows: Rows, colour: str, **style: Any) -> None:
        chart = plane_chart([(Style("", colour), rows)], self.x, self.y)
        for series in chart.series:
            self.key |= draw_line(self.axis, series)
            if not series.style.dash:
                self.axis.lines[-1].set(**style)
        self.key |= {kind.name: sample(kind) for kind in dashes_of([chart])}

    def finish(self) -> None:
        self.key |= draw_frame(self.axis, self._whole)


def add_key(figure: Figure, panels: Sequence[Panel], colours: Mapping[str, str] = {}) -> None:
    """One legend below the figure: the curves by name, then the marks that the panels used."""
    curves = {name: sample(Style(name, colour)) for name, colour in colours.items()}
    add_legend(figure, curves | {name: mark for p in panels for name, mark in p.key.items()})
