"""A chart as plain data: axes, and series of points that remember which runs they stand for.

A figure's data is prepared once, as charts, and two renderers draw them: `plotting`
with matplotlib, for run folders and notebooks, and `vega` for the report.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from udlens._util.measure import Measure
from udlens.figures.style import PALETTE
from udlens.stats.intervals import Interval

#: A `line` has markers, a `trace` has none, and `dots` have no line. A `cloud` is many small dots.
#: `arrows` stand for values that lie somewhere above them.
Mark = Literal["line", "trace", "dots", "arrows", "cloud", "bars", "cells"]

#: How the `spread` of a series with 95% intervals begins.
INTERVAL_OVER = "95% interval over "
DASHES = ((), (6, 3), (2, 2))
#: Past this many entries, a legend no longer tells series apart.
MAX_LEGEND = 2 * len(PALETTE)


@dataclass(frozen=True)
class Axis:
    """What one direction of a chart shows.

    Values are stored ones, which the measure scales. With `names`, they index that list.
    """

    measure: Measure
    #: `rate` turns logarithmic where values span decades, and still shows zero.
    scale: Literal["linear", "rate", "log"] = "linear"
    limits: Interval | None = None
    names: Sequence[str] = ()
    hidden: bool = False
    #: The power of ten below which a `rate` axis is always linear.
    knee: float = 1

    @classmethod
    def counting(cls, name: str, names: Sequence[str] = ()) -> "Axis":
        """An axis of whole numbers, such as layers."""
        return cls(Measure(name, digits=0), names=names)

    def spans_decades(self, values: Sequence[float]) -> bool:
        """Whether a `rate` axis turns logarithmic, for its limits or else for these values."""
        values = self.limits or values
        return bool(values) and max(values) > 8 * max(self.knee, min(values))

    @property
    def title_lines(self) -> list[str]:
        """The title, with a line of its own for a bound, since an upright axis is short."""
        bound = self.measure.bound
        return [replace(self.measure, bound="").axis, *([f"({bound})"] if bound else [])]


@dataclass(frozen=True)
class Point:
    """One marker, bar or cell."""

    x: float
    y: float
    label: str = ""
    #: The names of the runs behind it. It is hidden when none of them is chosen.
    runs: Sequence[str] = ()
    x_interval: Interval | None = None
    y_interval: Interval | None = None
    ringed: bool = False
    #: What colours a cell, from 0 to 1.
    share: float | None = None
    #: What a reading says of its height, where the numbers would mislead, or adds to a cell's.
    said: str = ""


@dataclass(frozen=True)
class Style:
    """How a series looks, and its entry in the legend. With no name it stays out of the legend."""

    name: str = ""
    colour: str = PALETTE[0]
    dash: int = 0


@dataclass
class Series:
    """Points that are drawn alike, such as one line."""

    points: Sequence[Point]
    style: Style = Style()
    mark: Mark = "line"
    #: What a reading calls it, if not the style's name.
    name: str = ""
    #: The runs behind all of its points.
    runs: Sequence[str] = ()
    #: What its points' intervals span, such as `95% interval over seeds`.
    spread: str = ""


@dataclass
class Chart:
    """One panel of a figure. Series with no points are left out."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]
    #: Named values, each drawn as a line across the chart, or down it if its rows have names.
    levels: dict[str, float] = field(default_factory=dict)
    #: Shade all that lies above this height, as impossible.
    ceiling: float | None = None
    #: Whether a ceiling also shades all that lies above y = x.
    diagonal: bool = True
    #: How much of a step along its axis one bar covers.
    bar_width: float = 0.8
    #: What the colours of cells show, between its limits. With it, cells show their labels.
    colour: Axis | None = None

    def __post_init__(self) -> None:
        self.series = [series for series in self.series if series.points]

    @property
    def points(self) -> list[Point]:
        return [point for series in self.series for point in series.points]

    @property
    def styles(self) -> list[Style]:
        return list(dict.fromkeys(series.style for series in self.series))

    def highest_possible(self, x: float) -> float:
        """The lower edge of the shaded region."""
        ceiling = math.inf if self.ceiling is None else self.ceiling
        return min(x, ceiling) if self.diagonal else ceiling


def styles_for(names: Iterable[str]) -> dict[str, Style]:
    """A colour for each name, and a dash too once the colours run out."""
    return {
        name: Style(name, PALETTE[number % len(PALETTE)], number // len(PALETTE) % len(DASHES))
        for number, name in enumerate(dict.fromkeys(names))
    }
