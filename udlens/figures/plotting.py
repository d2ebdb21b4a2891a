"""Charts drawn with matplotlib. The artists hold stored values, and only the ticks are scaled."""

import math
from collections.abc import Sequence
from itertools import cycle
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from udlens.figures.chart import Axis, Chart, Mark, Series, Style
from udlens.figures.style import GREY, axis_names, canvas, legend, literal
from udlens.results.measures import PERCENT

#: What a legend has to explain, by name.
Key = dict[str, Artist]

_SHADE = "#e6e6e6"
_BAND_OPACITY = 0.18
#: For each of a style's dashes.
_DASHED: tuple[dict[str, Any], ...] = (
    {"marker": "o"},
    {"marker": "o", "linestyle": "--", "markerfacecolor": "white"},
    {"marker": "x", "linestyle": ":"},
)
_NO_LINE = {"linestyle": "none"}
_MARKED: dict[str, dict[str, Any]] = {
    "trace": {"marker": "None"},
    "dots": _NO_LINE,
    "cloud": _NO_LINE,
    "arrows": _NO_LINE | {"marker": "^", "markersize": 6},
}
_SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}


def plot(
    charts: Sequence[Chart],
    columns: int | None = None,
    size: tuple[float, float] = (4.2, 3.2),
    *,
    bands: bool = False,
    explained: Sequence[Style] = (),
    caption: str = "",
) -> Figure:
    """Draw charts as the panels of one figure, over one legend.

    Args:
        columns: The panels in a row. Unset: all of them.
        size: Of each panel, in inches.
        bands: Draw intervals as bands around a line, and not as bars.
        explained: Styles for the legend to explain, before those of the series.
        caption: Written above the panels, so that the figure can be understood alone.
    """
    columns = columns or len(charts)
    figure, axes = canvas(math.ceil(len(charts) / columns), columns, size)
    key = {style.name: sample(style) for style in explained}
    for axis, chart in zip(axes, charts, strict=False):
        key |= draw(axis, chart, bands)
    for axis in axes[len(charts) :]:
        axis.axis("off")
    add_legend(figure, key)
    if caption:
        text, font = literal(caption, None)
        lines = wrap(text, int(16 * figure.get_figwidth()))
        figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=8, **font)
        figure.set_figheight(figure.get_figheight() + 0.14 * len(lines) + 0.5)
    return figure


def draw(axis: Axes, chart: Chart, bands: bool = False) -> Key:
    """Draw one chart, and give what a legend must explain of it."""
    # An arrow is an exception within a line, and so never stands for it.
    marks = ((s.style, "line" if s.mark == "arrows" else s.mark) for s in chart.series)
    key = {style.name: sample(style, mark) for style, mark in marks if style.name}
    _draw_clouds(axis, [series for series in chart.series if series.mark == "cloud"])
    for series in chart.series:
        if series.mark == "cells":
            _draw_cells(axis, series, chart.colour)
        elif series.mark == "bars":
            bars = axis.barh if chart.y.names else axis.bar
            xs, ys = _places(series)
            places, lengths = (ys, xs) if chart.y.names else (xs, ys)
            bars(places, lengths, chart.bar_width, color=series.style.colour)
        elif series.mark != "cloud":
            key |= _draw_line(axis, series, bands)
    return key | _draw_frame(axis, chart)


def add_legend(figure: Figure, key: Key) -> None:
    """Below the figure, in as many columns as fit."""
    if key:
        inches = 0.6 + 0.06 * max(len(literal(name)[0]) for name in key)
        columns = max(1, int(figure.get_figwidth() / inches))
        legend(figure, list(key.values()), list(key), loc="outside lower center", ncols=columns)


def sample(style: Style, mark: Mark = "line") -> Artist:
    """What stands for a style in a legend."""
    if mark in ("bars", "cells"):
        return Patch(color=style.colour)
    return Line2D([], [], **_look(style, mark))


def _look(style: Style, mark: Mark) -> dict[str, Any]:
    look = {"color": style.colour, "markersize": 4} | _DASHED[style.dash]
    return look | _MARKED.get(mark, {})


def _places(series: Series) -> tuple[np.ndarray, np.ndarray]:
    return np.array([p.x for p in series.points]), np.array([p.y for p in series.points])


def _draw_line(axis: Axes, series: Series, bands: bool) -> Key:
    colour, (xs, ys) = series.style.colour, _places(series)
    axis.plot(xs, ys, **_look(series.style, series.mark))
    if any(ringed := [point.ringed for point in series.points]):
        axis.scatter(xs[ringed], ys[ringed], s=110, facecolors="none", edgecolors=colour)
    left, right = np.transpose([p.x_interval or (p.x, p.x) for p in series.points])
    low, high = np.transpose([p.y_interval or (p.y, p.y) for p in series.points])
    if (left == right).all() and (low == high).all():
        return {}
    shown: Artist
    if bands:
        shown = axis.fill_between(xs, low, high, color=colour, alpha=_BAND_OPACITY, linewidth=0)
    else:
        across, up = np.maximum([[xs - left, right - xs], [ys - low, high - ys]], 0)
        axis.errorbar(xs, ys, up, across, fmt="none", ecolor=colour, elinewidth=0.8)
        shown = Line2D([], [], color=GREY, marker="|", markersize=9, linestyle="none")
    return {series.spread: shown} if series.spread else {}


def _draw_clouds(axis: Axes, clouds: Sequence[Series]) -> None:
    """In a shuffled order, so that no colour hides the others."""
    dots = [(p.x, p.y, cloud.style.colour) for cloud in clouds for p in cloud.points]
    if dots:
        order = np.random.default_rng(0).permutation(len(dots))
        xs, ys, colours = zip(*(dots[number] for number in order), strict=True)
        axis.scatter(xs, ys, c=colours, s=5, linewidths=0)


def _draw_cells(axis: Axes, series: Series, colour: Axis | None) -> None:
    for point in series.points:
        share = float(point.share or 0)
        axis.bar(point.x, 0.96, 0.98, point.y - 0.48, color=colormaps["Blues"](share))
        ink = "white" if share > 0.55 else "black"
        text, size = (point.label, 8) if colour else (f"{share:.0%}", None)
        axis.text(point.x, point.y, text, ha="center", va="center", color=ink, fontsize=size)
    if colour and colour.limits:
        low, high = (colour.measure.scale * limit for limit in colour.limits)
        bar = axis.figure.colorbar(ScalarMappable(Normalize(low, high), "Blues"), ax=axis)
        axis_names(bar.ax, "", colour.measure.axis)


def _draw_frame(axis: Axes, chart: Chart) -> Key:
    """All but the series, which come first: the titles, the scales, the levels and the ceiling."""
    key: Key = {}
    rule = axis.axvline if chart.y.names else axis.axhline
    for (name, value), dashes in zip(chart.levels.items(), cycle(("-.", ":", "--"))):
        key[name] = rule(value, color="black", linewidth=0.8, linestyle=dashes)
    title, font = literal(chart.title)
    axis.set_title(title, fontsize=11, **font)
    axis_names(axis, chart.x.measure.axis, "\n".join(chart.y.title_lines))
    _scale(axis, "x", chart.x, [point.x for point in chart.points])
    _scale(axis, "y", chart.y, [point.y for point in chart.points])
    if chart.x.hidden:
        axis.spines[:].set(visible=True, color="#cccccc")
    if chart.ceiling is not None:
        bottom = min([0, *(point.y for point in chart.points)])
        top = max(axis.get_ylim()[1], 1.12 * max(chart.levels.values(), default=0))
        axis.set_ylim(bottom, top)
        xs = np.append(np.linspace(0, top, 200), max(top, axis.get_xlim()[1]))
        edge = [min(chart.highest_possible(x), top) for x in xs]
        region = axis.fill_between(xs, edge, top, color=_SHADE, linewidth=0, zorder=0)
        key["impossible: above H(Y) or I(X;T)"] = region
    return key


def _scale(axis: Axes, side: str, shown: Axis, values: Sequence[float]) -> None:
    ticks, limits = axis.xaxis if side == "x" else axis.yaxis, shown.limits
    if shown.hidden:
        ticks.set_ticks([])
    elif shown.names:
        names = [literal(name) for name in shown.names]
        ticks.set_ticks(range(len(names)), [text for text, _ in names])
        room = 6 if len(names) < 11 else 2
        slanted = side == "x" and any(len(text) > room for text, _ in names)
        for label, (_, font) in zip(ticks.get_ticklabels(), names, strict=True):
            label.set(**font, **(_SLANTED if slanted else {}))
        limits = (-0.5, len(names) - 0.5) if side == "x" else (len(names) - 0.5, -0.5)
    elif shown.scale == "log":
        axis.set(**{f"{side}scale": "log"})
        if shown.measure.digits == 0:
            ticks.set_major_formatter("{x:,.0f}")
            ticks.set_minor_formatter("")
    elif shown.scale == "rate":
        if shown.spans_decades(values):  # logarithmic, but still able to show zero
            getattr(axis, f"set_{side}scale")("symlog", linthresh=shown.knee, linscale=0.4)
            ticks.set_major_formatter("{x:g}")
        limits = limits or (0, 1.1 * max([*values, 1e-3]))
    elif shown.measure.unit == PERCENT:
        ticks.set_major_formatter(PercentFormatter(1, symbol=""))
    elif shown.measure.digits == 0:
        ticks.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    if limits:
        axis.set(**{f"{side}lim": limits})
