"""Runs sorted into what may share a chart or a column, and the points that stand for seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from udlens.figures.chart import MAX_LEGEND, Interval, Point, Style, styles_for
from udlens.results import Run
from udlens.results.comparison import data_names, grouped, seed_groups
from udlens.results.run import is_number
from udlens.stats.intervals import mean_interval

Group = list[Run]


@dataclass
class Contest:
    """Seed groups that were scored on the same words, for the same first target."""

    name: str
    groups: list[Group]

    @property
    def score(self) -> str:
        return self.groups[0][0].score


def contests(runs: Sequence[Run], everyone: Sequence[Run]) -> list[Contest]:
    """The finished `runs`, the largest contest first. Data is named as it is among `everyone`."""
    names, found = data_names(everyone), []
    alike = grouped(seed_groups(runs), lambda group: (group[0].data, group[0].targets[0]))
    for (data, target), groups in alike.items():
        usual = target == "tree" or groups[0][0].task == "tagger"
        found.append(Contest(names[data] if usual else f"{names[data]} (for {target})", groups))
    return sorted(found, key=lambda contest: (-len(contest.groups), contest.name))


def legend_styles(*namings: Sequence[str]) -> list[Style]:
    """A style for each series, by the first of ever coarser namings that a legend has room for."""
    keys = next((names for names in namings if len(set(names)) <= MAX_LEGEND), namings[-1])
    styles = styles_for(keys)
    return [styles[key] for key in keys]


@dataclass
class Reading:
    """One setting's figures, with a row for each seed."""

    label: str
    runs: Group
    rows: Sequence[Mapping[str, object]]

    def values(self, key: str) -> list[float]:
        return [value for row in self.rows if is_number(value := row.get(key))]

    def mean(self, key: str) -> float | None:
        return fmean(values) if (values := self.values(key)) else None

    def interval(self, key: str) -> Interval | None:
        """Over seeds if there are several, and otherwise the run's own over sentences."""
        if len(values := self.values(key)) > 1:
            mean, half = mean_interval(values)
            return mean - (half or 0), mean + (half or 0)
        low, high = self.mean(f"{key}_low"), self.mean(f"{key}_high")
        return None if low is None or high is None else (low, high)

    def point(self, x: str, y: str) -> Point | None:
        across, up = self.mean(x), self.mean(y)
        if across is None or up is None:
            return None
        names = [run.name for run in self.runs]
        who = names[0] if len(names) == 1 else f"mean of {len(names)} seeds: {', '.join(names)}"
        spread = self.interval(x) if len(set(self.values(x))) > 1 else None
        if spread:  # nothing drawn across is ever negative
            spread = max(0.0, spread[0]), spread[1]
        label = ", ".join(filter(None, (self.label, who)))
        return Point(across, up, label, names, spread, self.interval(y))


def points(readings: Iterable[Reading], x: str, y: str) -> list[Point]:
    return [point for reading in readings if (point := reading.point(x, y))]
