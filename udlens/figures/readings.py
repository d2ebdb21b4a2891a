"""From rows of results to a chart's points, where the seeds of one setting make one point."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from udlens.figures.chart import Point, Series, Style
from udlens.results import Run
from udlens.results.run import is_number
from udlens.stats.intervals import Interval, interval_of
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

    def interval(self, key: str) -> Interval | None:
        return interval_of(self.values(key), self.values(f"{key}_low"), self.values(f"{key}_high"))

    def point(self, x: str, y: str) -> Point | None:
        across, up = self.mean(x), self.mean(y)
        if across is None or up is None:
            return None
        names = [run.name for run in self.runs]
        who = f"mean of {len(names)} seeds: " * (len(names) > 1) + ", ".join(names)
        spread = self.interval(x) if len(set(self.values(x))) > 1 else None
        if spread:  # nothing drawn across is ever negative
            spread = max(0.0, spread[0]), spread[1]
        label = ", ".join(filter(None, (self.label, who)))
        return Point(across, up, label, names, spread, self.interval(y))


def points(readings: Iterable[Reading], x: str, y: str) -> list[Point]:
    return [point for reading in readings if (point := reading.point(x, y))]


def series_of(readings: Sequence[Reading], x: str, y: str, style: Style, name: str = "") -> Series:
    """A line through the readings that have both keys."""
    over = "seeds" if any(len(reading.values(y)) > 1 for reading in readings) else "sentences"
    return Series(points(readings, x, y), style, name=name, spread=f"95% interval over {over}")


def plain_rows(rows: Rows) -> list[Row]:
    """Rows from a notebook, with Python's numbers in place of NumPy's."""
    return [
        {key: cell.item() if isinstance(cell, np.generic) else cell for key, cell in row.items()}
        for row in rows
    ]
