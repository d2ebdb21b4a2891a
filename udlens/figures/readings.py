"""From rows of results to a chart's points, where the seeds of one setting make one point."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from udlens.figures.chart import INTERVAL_OVER, Point, Series, Style
from udlens.results import Run
from udlens.results.comparison import ends_of, values_of
from udlens.results.measures import PERCENT, measure
from udlens.results.run import is_number
from udlens.stats.intervals import Interval, interval_of, spanned
from udlens.storage.runs import Row

Rows = Sequence[Row]


@dataclass
class Reading:
    """One setting's figures, with a row for each seed. Rows from a notebook have no `runs`."""

    label: str
    runs: list[Run]
    rows: Sequence[Mapping[str, object]]

    def values(self, key: str) -> list[float]:
        return [value for row in self.rows if is_number(value := row.get(key))]

    def mean(self, key: str) -> float | None:
        return fmean(values) if (values := self.values(key)) else None

    def ends(self, key: str) -> tuple[list[float], list[float]]:
        """Each seed's interval over sentences: the lows, and the highs."""
        lows, highs = self.values(f"{key}_low"), self.values(f"{key}_high")
        if lows or len(self.runs) < 2 or values_of(self.runs, key) != self.values(key):
            return lows, highs
        return ends_of(self.runs, key)

    def interval(self, key: str) -> Interval | None:
        """A score or an amount of information stays within what is possible."""
        if (found := interval_of(values := self.values(key), *self.ends(key))) is None:
            return None
        share = key.endswith("score") or measure(key).unit == PERCENT
        return max(found[0], min(0, *values)), min(found[1], 1 if share else math.inf)

    def over(self, key: str) -> str:
        return spanned(len(self.values(key)), bool(self.ends(key)[0]))

    def point(self, x: str, y: str) -> Point | None:
        across, up = self.mean(x), self.mean(y)
        if across is None or up is None:
            return None
        names = [run.name for run in self.runs]
        who = f"mean of {len(names)} seeds: " * (len(names) > 1) + ", ".join(names)
        spread = self.interval(x) if len(set(self.values(x))) > 1 else None
        label = ", ".join(filter(None, (self.label, who)))
        return Point(across, up, label, names, spread, self.interval(y))


def points(readings: Iterable[Reading], x: str, y: str) -> list[Point]:
    return [point for reading in readings if (point := reading.point(x, y))]


def series_of(readings: Sequence[Reading], x: str, y: str, style: Style, name: str = "") -> Series:
    """A line through the readings that have both keys."""
    spans = dict.fromkeys(reading.over(y) for reading in readings if reading.interval(y))
    over = ", or ".join(spans) or "sentences"
    return Series(points(readings, x, y), style, name=name, spread=INTERVAL_OVER + over)


def plain_rows(rows: Rows) -> list[Row]:
    """Rows from a notebook, with Python's numbers in place of NumPy's."""
    return [
        {key: cell.item() if isinstance(cell, np.generic) else cell for key, cell in row.items()}
        for row in rows
    ]
