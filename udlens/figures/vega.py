"""A chart as a Vega-Lite specification.

Every axis is quantitative, and names are looked up in parameters by index. So users' text is only
ever data, and never a field name or part of an expression.
"""

import math
import textwrap
from typing import Any

import numpy as np

from udlens._util.measure import NATS, PERCENT
from udlens.figures.chart import DASHES, Axis, Chart, Point, Series
from udlens.figures.levels import clearest_corner
from udlens.stats.intervals import Interval

Spec = dict[str, Any]

FONTS = "Liberation Sans, Helvetica, Arial, Noto Sans Tamil, sans-serif"
WIDTH, HEIGHT, ROW_HEIGHT, CELL_HEIGHT = 340, 230, 16, 34
#: A longer name on an axis goes on over several lines, of this height.
_NAME_WIDTH, _LINE_HEIGHT = 30, 12
_BLUES = ["#f3f8fc", "#08519c"]
_INK, _FAINT = "#222222", "#666666"
_RATE_TICKS = (0, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
_CONFIG = {
    "font": FONTS,
    "aria": False,
    "view": {"stroke": None},
    "axis": {
        "labelFontSize": 11,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "gridColor": "#ececec",
        "domainColor": _FAINT,
        "tickColor": _FAINT,
    },
    "legend": {"labelFontSize": 11, "labelLimit": 0, "symbolLimit": 0, "symbolOpacity": 1},
}


def specification(chart: Chart) -> Spec:
    """`usermeta` has what the page needs to choose runs and to read a point aloud."""
    styles, marks = chart.styles, {series.mark for series in chart.series}
    rows = [
        _row(chart, point) | {"s": number, "c": styles.index(series.style)}
        for number, series in enumerate(chart.series)
        for point in series.points
    ]
    x_limits, y_limits = _limits(chart)
    place = {
        "x": _channel("x", chart.x, x_limits, chart),
        "y": _channel("y", chart.y, y_limits, chart),
    }
    layers = _backdrop(chart, x_limits, y_limits)
    layers += [layer for mark in sorted(marks) for layer in _layers(chart, mark)]
    return {
        "width": WIDTH,
        "height": _height(chart),
        "background": "white",
        "config": _CONFIG | ({"view": {"stroke": "#cccccc"}} if chart.x.hidden else {}),
        "params": [
            {"name": "keys", "value": [style.name for style in styles]},
            {"name": "x_names", "value": list(chart.x.names)},
            {"name": "y_names", "value": list(chart.y.names)},
            {"name": "y_lines", "value": [*map(_lines, chart.y.names)]},
        ],
        "datasets": {"points": rows},
        "data": {"name": "points"},
        "encoding": place,
        "layer": layers,
        "usermeta": {
            "x": _reading(chart.x),
            "y": _reading(chart.y),
            "margin": _margin(chart),
            "kind": _kind(chart),
            "series": [_identity(series) for series in chart.series],
        },
    }


def _kind(chart: Chart) -> str:
    """How the pointer and the arrow keys find its points."""
    marks = {series.mark for series in chart.series}
    if "cells" in marks:
        return "cells"
    return "rows" if chart.y.names else "columns" if "bars" in marks else "lines"


def _lines(name: str) -> list[str]:
    parts = name.replace(": ", ":\n").split("\n") if len(name) > _NAME_WIDTH else [name]
    return [line for part in parts for line in textwrap.wrap(part, _NAME_WIDTH)] or [name]


def _height(chart: Chart) -> int:
    """Rows have room for their names and their dots, and all of them for the axis's title."""
    if not chart.y.names:
        return 300 if chart.y.hidden else HEIGHT
    few_cells = chart.series[0].mark == "cells" and len(chart.y.names) < 9
    least = CELL_HEIGHT if few_cells else ROW_HEIGHT
    text = 4 + _LINE_HEIGHT * max(len(_lines(name)) for name in chart.y.names)
    dots = 8 * min(6, len({round(point.y % 1, 6) for point in chart.points}))
    return max(len(chart.y.names) * max(least, text, dots), 7 * len(chart.y.measure.axis))


def _slanted(axis: Axis) -> bool:
    longest = max(map(len, axis.names), default=0)
    return longest > 2 and len(axis.names) * longest > 40


def _margin(chart: Chart) -> int:
    """The height of all that stands above and below the plot, which a page must leave room for."""
    if chart.x.hidden:
        return 10
    slant = min(100, 4 * max(map(len, chart.x.names))) if _slanted(chart.x) else 0
    colour_key = 52 if chart.colour else 0
    level_names = 14 if chart.y.names and chart.levels else 0
    return 56 + slant + colour_key + level_names


def _rounded(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.6g}")


def _row(chart: Chart, point: Point) -> Spec:
    row: Spec = {}
    for name, axis, value, interval in (
        ("x", chart.x, point.x, point.x_interval),
        ("y", chart.y, point.y, point.y_interval),
    ):
        row[name] = _rounded(axis.measure.scale * value)
        if interval:
            row[f"{name}0"], row[f"{name}1"] = (_rounded(axis.measure.scale * v) for v in interval)
    optional = {
        "label": point.label,
        "runs": list(point.runs),
        "ring": point.ringed,
        "said": point.said,
    }
    row |= {key: value for key, value in optional.items() if value}
    if point.share is None:
        return row
    row |= {"share": _rounded(point.share), "text": f"{point.share:.0%}"}
    if chart.colour and chart.colour.limits:
        (low, high), what = chart.colour.limits, chart.colour.measure
        shown = what.text(low + point.share * (high - low))
        said = row.pop("said", "")
        row |= {"text": point.label, "label": f"{what.name}: {shown}\n{said}".strip()}
    return row


def _identity(series: Series) -> Spec:
    name = series.name or series.style.name
    return {"name": name, "key": series.style.name, "runs": list(series.runs)}


def _reading(axis: Axis) -> Spec | None:
    measure = axis.measure
    if axis.hidden:
        return None
    bits = measure.unit == NATS
    return {"name": measure.name, "unit": measure.unit, "digits": measure.digits, "bits": bits}


def _limits(chart: Chart) -> tuple[Interval | None, Interval | None]:
    """Fixed limits, in the axes' own scales. Without them an axis follows the chosen runs."""

    def own(axis: Axis) -> Interval | None:
        if axis.names:
            return -0.5, len(axis.names) - 0.5
        scale = axis.measure.scale
        return (scale * axis.limits[0], scale * axis.limits[1]) if axis.limits else None

    if chart.ceiling is None:
        return own(chart.x), own(chart.y)
    right = max(max(point.x_interval or (point.x,)) for point in chart.points)
    top = max(max(point.y_interval or (point.y,)) for point in chart.points)
    return (0, 1.08 * max(right, chart.ceiling, 1e-3)), (0, 1.15 * max(top, chart.ceiling, 1e-3))


def _channel(name: str, axis: Axis, limits: Interval | None, chart: Chart) -> Spec:
    values = [getattr(point, name) for point in chart.points]
    low, high = min(values), max(values)
    scale: Spec = {"zero": axis.scale == "rate"}
    guide: Spec = {"title": axis.measure.axis or None, "tickCount": 5, "format": ".4~g"}
    if name == "y" and axis.measure.bound:
        guide["title"] = axis.title_lines
    if axis.scale == "log" and low > 0:
        scale = {"type": "log", "nice": False, "padding": 8}
        guide |= {"grid": False} | ({} if axis.measure.digits else {"format": ",d"})
    elif axis.scale == "rate" and axis.spans_decades(values):
        limits = limits or (0, 1.08 * high)
        scale |= {"type": "symlog", "constant": axis.knee}
        del guide["tickCount"]
        ticks = [tick for tick in _RATE_TICKS if tick != 0.5 or high < 30]
        if axis.knee < 1:
            ticks = [0, *(10.0**power for power in range(round(np.log10(axis.knee)), 6))]
        guide["values"] = [tick for tick in ticks if tick <= limits[1]]
    elif axis.measure.digits == 0:
        guide |= {"tickMinStep": 1, "format": "d", "grid": False}
        if not limits:
            scale |= {"nice": False, "padding": 8}
            guide["tickCount"] = max(1, min(5, int(high - low)))
        else:  # or a short axis would have ticks between whole numbers
            whole = range(math.ceil(limits[0]), math.floor(limits[1]) + 1)
            guide["values"] = [*whole[:: 1 + len(whole) // 14]]
    if axis.names:
        del guide["tickCount"]
        guide |= {
            "values": list(range(len(axis.names))),
            "labelExpr": "y_lines[datum.value]" if name == "y" else "x_names[datum.value]",
            "labelOverlap": False,
            "ticks": False,
            "labelFlush": False,
            "labelLimit": 0,
            "labelLineHeight": _LINE_HEIGHT,
            "labelPadding": 5,
        }
        scale["reverse"] = name == "y"
        if name == "y":  # Vega puts only the first line at the tick
            lines = "length(y_lines[datum.value])"
            guide["labelOffset"] = {"expr": f"{_LINE_HEIGHT / 2} * (1 - {lines})"}
        elif _slanted(axis):
            guide["labelAngle"] = -40
    if limits:
        scale |= {"domain": list(limits), "nice": False, "zero": False}
    return {
        "field": name,
        "type": "quantitative",
        "scale": scale,
        "axis": None if axis.hidden else guide,
    }


def _backdrop(chart: Chart, x_limits: Interval | None, y_limits: Interval | None) -> list[Spec]:
    """The forbidden region and the named levels."""
    layers: list[Spec] = []
    note = {"type": "text", "fontSize": 11, "color": _FAINT, "align": "left"}
    if chart.ceiling is not None and x_limits and y_limits:
        xs = [*np.linspace(0, chart.ceiling, 24).tolist(), x_limits[1]]
        edge = [
            {"x": _rounded(x), "y": _rounded(chart.highest_possible(x)), "top": y_limits[1]}
            for x in xs
        ]
        layers += [
            {
                "data": {"values": edge},
                "mark": {"type": "area", "color": "#888888", "opacity": 0.18},
                "encoding": {"y2": {"field": "top"}},
            },
            {
                "data": {"values": [{"x": 0, "y": y_limits[1]}]},
                "mark": note | {"text": "impossible", "baseline": "top", "dx": 5, "dy": 4},
            },
        ]
    if chart.levels:
        at, along, end = ("x", "y", "height") if chart.y.names else ("y", "x", "width")
        scale = getattr(chart, at).measure.scale
        for name, level in chart.levels.items():
            data = {"values": [{at: _rounded(scale * level), "label": name}]}
            align, side = ("center", 1) if chart.y.names else clearest_corner(chart, level)
            place = {"center": 0, "left": 4, "right": end}[align]
            baseline = "bottom" if side > 0 else "top"
            layers += [
                {
                    "data": data,
                    "mark": {"type": "rule", "color": _FAINT, "strokeDash": [4, 3]},
                    "encoding": {along: {"value": 0}, f"{along}2": {"value": end}},
                },
                {
                    "data": data,
                    "mark": note | {"align": align, "baseline": baseline, "dy": -3 * side},
                    "encoding": {along: {"value": place}, "text": {"field": "label"}},
                },
            ]
    return layers


def _layers(chart: Chart, mark: str) -> list[Spec]:
    """What draws the series of one kind."""
    styles = chart.styles
    named = [number for number, style in enumerate(styles) if style.name]
    legend: Spec = {
        "title": None,
        "values": named,
        "labelExpr": "keys[datum.value]",
        "orient": "bottom",
        "direction": "vertical",
        "columns": max(1, min(5, 50 // (6 + max(len(style.name) for style in styles)))),
    }
    dashed = any(style.dash for style in styles)
    if dashed and mark != "dots":
        legend |= {"symbolType": "stroke", "symbolSize": 500, "symbolStrokeWidth": 2}
    elif dashed:  # whose dots are rings
        filled = {"signal": f"{[int(not style.dash) for style in styles]}[datum.value]"}
        legend["encode"] = {"symbols": {"update": {"fillOpacity": filled}}}

    def by_style(values: list[Any]) -> Spec:
        scale = {"domain": list(range(len(styles))), "range": values}
        return {
            "field": "c",
            "type": "nominal",
            "scale": scale,
            "legend": legend if named else None,
        }

    def layer(drawn: Spec, *tests: Spec | str, **encoding: Spec) -> Spec:
        own = [number for number, series in enumerate(chart.series) if series.mark == mark]
        filters = [{"filter": test} for test in ({"field": "s", "oneOf": own}, *tests)]
        colour = by_style([style.colour for style in styles])
        return {"transform": filters, "mark": drawn, "encoding": {"color": colour} | encoding}

    if mark == "cells":
        return _cells(chart.colour)
    if mark == "cloud":
        return [layer({"type": "circle", "size": 9, "opacity": 1})]
    if mark == "bars":
        across, along = ("y", "x") if chart.y.names else ("x", "y")
        ends: Spec = {
            across: {"field": "a"},
            f"{across}2": {"field": "b"},
            f"{along}2": {"datum": 0},
        }
        bars = layer({"type": "rect"}, **ends)
        bars["transform"] += _sides(across, chart.bar_width / 2, "a", "b")
        return [bars]
    line: Spec = {"detail": {"field": "s"}}
    if dashed:
        line["strokeDash"] = by_style([list(DASHES[style.dash]) or [1, 0] for style in styles])
    crowded = len(chart.series) > 20
    stroke = {"type": "line", "order": False, "strokeWidth": 1 if crowded else 1.6}
    layers = [] if mark in ("dots", "arrows") else [layer(stroke, **line)]
    for name in "xy":
        if any(getattr(point, f"{name}_interval") for point in chart.points):
            ends = {name: {"field": f"{name}0"}, f"{name}2": {"field": f"{name}1"}}
            layers.append(layer({"type": "rule", "clip": True}, f"isValid(datum.{name}0)", **ends))
    if mark in ("line", "dots"):
        solid = {"field": "c", "oneOf": [n for n, style in enumerate(styles) if not style.dash]}
        size = 34 if len(chart.points) < 150 else 16
        layers.append(layer({"type": "circle", "size": size, "opacity": 1}, solid))
        if dashed:
            hollow = {"type": "point", "size": size, "opacity": 1, "strokeWidth": 1.2}
            layers.append(layer(hollow, {"not": solid}))
    if mark == "arrows":
        arrow = {"type": "point", "shape": "triangle-up", "filled": True, "size": 120, "opacity": 1}
        layers.append(layer(arrow))
    if any(point.ringed for point in chart.points):
        ring = {"type": "point", "size": 30 if crowded else 130, "opacity": 1, "strokeWidth": 1.4}
        layers.append(layer(ring, "datum.ring"))
    return layers


def _sides(name: str, half: float, low: str, high: str) -> list[Spec]:
    return [
        {"calculate": f"datum.{name} - {half}", "as": low},
        {"calculate": f"datum.{name} + {half}", "as": high},
    ]


def _cells(colour: Axis | None) -> list[Spec]:
    """A heat map with its numbers written in, and a key to its colours if they have a measure."""
    fill: Spec = {
        "field": "share",
        "type": "quantitative",
        "scale": {"domain": [0, 1], "range": _BLUES, "clamp": True},
        "legend": None,
    }
    if colour and colour.limits:
        low, high = (colour.measure.scale * limit for limit in colour.limits)
        digits = 1 if colour.measure.unit == PERCENT else colour.measure.digits
        fill["legend"] = {
            "type": "symbol",
            "symbolType": "square",
            "orient": "bottom",
            "title": colour.measure.axis,
            "titleFontWeight": "normal",
            "titleLimit": 0,
            "values": [0, 1 / 3, 2 / 3, 1],
            "labelExpr": f"format({low} + datum.value * {high - low}, '.{digits}f')",
        }
    corners = {"x": "left", "x2": "right", "y": "top", "y2": "bottom"}
    return [
        {
            "transform": _sides("x", 0.49, "left", "right") + _sides("y", 0.48, "top", "bottom"),
            "mark": "rect",
            "encoding": {name: {"field": field} for name, field in corners.items()}
            | {"fill": fill},
        },
        {
            "mark": {"type": "text", "fontSize": 11},
            "encoding": {
                "text": {"field": "text"},
                "color": {
                    "condition": {"test": "datum.share > 0.55", "value": "white"},
                    "value": _INK,
                },
            },
        },
    ]
