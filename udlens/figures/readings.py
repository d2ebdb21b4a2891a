"""From rows of results to a chart's points, where the seeds of one setting make one point."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from udlens._util.measure import PERCENT
from udlens._util.tables import Row, Rows, grouped
from udlens.figures.chart import INTERVAL_OVER, Axis, Chart, Point, Series, Style
from udlens.results.comparison import ends_of, setting_text, values_of
from udlens.results.measures import measure
from udlens.results.run import Run, is_number
from udlens.stats.intervals import Interval, interval_of, spanned
from udlens.stats.limits import ceiling, is_information, kin_key

#: A row with the run that gave it, if that is known.
SeedRow = tuple[Run | None, Row]
#: How much of a row its dots take between them.
_DOTS_SPREAD = 0.7
_SIGNED = (
    "difference", "effect", "margin", "exact", "faithfulness", "random", "lost", "features_alone",
    "error_share",
)  # fmt: skip


@dataclass
class Reading:
    """One setting's figures, with a row for each seed. Rows from a notebook have no `runs`."""

    label: str
    runs: list[Run]
    rows: Sequence[Mapping[str, object]]

    @property
    def names(self) -> list[str]:
        return [run.name for run in self.runs]

    @property
    def described(self) -> str:
        who = ", ".join(self.names)
        if len(self.runs) > 1:
            who = f"mean of {len(self.runs)} seeds: {who}"
        return ", ".join(filter(None, (self.label, who)))

    def values(self, key: str) -> list[float]:
        return [value for row in self.rows if is_number(value := row.get(key))]

    def mean(self, key: str) -> float | None:
        return fmean(values) if (values := self.values(key)) else None

    def ends(self, key: str) -> tuple[list[float], list[float]]:
        """Each seed's interval over sentences: the lows, and the highs."""
        lows, highs = self.values(kin_key(key, "low")), self.values(kin_key(key, "high"))
        if lows or len(self.runs) < 2 or values_of(self.runs, key) != self.values(key):
            return lows, highs
        return ends_of(self.runs, key)

    def interval(self, key: str) -> Interval | None:
        """A score or an amount of information stays within what is possible."""
        if (found := interval_of(values := self.values(key), *self.ends(key))) is None:
            return None
        share = key.endswith(("score", "accuracy")) or measure(key).unit == PERCENT
        least = -math.inf if key.endswith(_SIGNED) else min(0, *values)
        rows = (row for row in self.rows if is_number(row.get(key)))
        most = 1 if share else fmean(ceiling(row, key) for row in rows)
        return max(found[0], least), min(found[1], most)

    def over(self, key: str) -> str:
        slack = is_information(key) and self.values(key.replace("i_yt", "h_y_slack", 1))
        over = spanned(len(self.values(key)), bool(self.ends(key)[0]))
        return f"{over}, with the slack of H(Y)" if slack else over

    def point(self, x: str, y: str) -> Point | None:
        across, up = self.mean(x), self.mean(y)
        if across is None or up is None:
            return None
        spread = self.interval(x) if len(set(self.values(x))) > 1 else None
        return Point(across, up, self.described, self.names, spread, self.interval(y))


def readings_by(rows: Iterable[SeedRow], key: str) -> dict[Any, Reading]:
    """A reading for each value of a column, from rows with the seed that gave each."""
    return {
        value: Reading("", [run for run, _ in seeds if run], [row for _, row in seeds])
        for value, seeds in grouped(rows, lambda pair: pair[1][key]).items()
    }


def series_of(readings: Sequence[Reading], x: str, y: str, style: Style, name: str = "") -> Series:
    """A line through the readings that have both keys."""
    points = [point for reading in readings if (point := reading.point(x, y))]
    return Series(points, style, name=name, spread=_spread(readings, y))


@dataclass
class Curve:
    """One model's readings along a line, such as by layer or by rate."""

    name: str
    style: Style
    readings: list[Reading]

    def series(self, x: str, y: str, variant: str = "", dash: int = 0) -> Series:
        if not variant:
            return series_of(self.readings, x, y, self.style, self.name)
        style = replace(self.style, name=f"{self.style.name}: {variant}", dash=dash)
        return series_of(self.readings, x, y, style, f"{self.name}: {variant}")


def _spread(readings: Iterable[Reading], key: str) -> str:
    spans = dict.fromkeys(reading.over(key) for reading in readings if reading.interval(key))
    return INTERVAL_OVER + (", or ".join(spans) or "sentences")


def dots_chart(
    title: str, x: Axis, key: str, readings: Mapping[Style, Mapping[str, Reading]]
) -> Chart:
    """A row for each name, and in it a dot with its interval for each style that has that name."""
    names = list(dict.fromkeys(name for own in readings.values() for name in own))
    series = []
    for number, (style, own) in enumerate(readings.items()):
        shift = _DOTS_SPREAD * ((number + 0.5) / len(readings) - 0.5)  # so that none hides another
        dots = [
            Point(mean, names.index(name) + shift, r.described, r.names, r.interval(key))
            for name, r in own.items()
            if (mean := r.mean(key)) is not None
        ]
        series.append(Series(dots, style, "dots", spread=_spread(own.values(), key)))
    return Chart(title, x, Axis.counting("", names), series)


def text_in(row: Row, key: str) -> str:
    """An empty cell is NaN in a notebook, and a run folder may give a label as a number."""
    cell = row.get(key)
    return cell if isinstance(cell, str) else setting_text(cell) if is_number(cell) else ""


def plain_rows(rows: Rows) -> list[Row]:
    """Rows from a notebook, with Python's numbers in place of NumPy's."""
    return [
        {key: cell.item() if isinstance(cell, np.generic) else cell for key, cell in row.items()}
        for row in rows
    ]
