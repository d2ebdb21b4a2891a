"""Runs sorted into what may share a chart or a column."""

from collections.abc import Sequence
from dataclasses import dataclass

from udlens._util.grouping import grouped
from udlens.figures.chart import MAX_LEGEND, Style, styles_for
from udlens.results import Run
from udlens.results.comparison import data_names, seed_groups

Group = list[Run]


@dataclass
class Benchmark:
    """Seed groups that were scored on the same words, for the same first target."""

    name: str
    groups: list[Group]

    @property
    def score(self) -> str:
        return self.groups[0][0].score


def benchmarks(runs: Sequence[Run], everyone: Sequence[Run]) -> list[Benchmark]:
    """The finished `runs`, the largest benchmark first. Data is named as it is among `everyone`."""
    names, found = data_names(everyone), []
    alike = grouped(seed_groups(runs), lambda group: (group[0].data, group[0].targets[0]))
    for (data, target), groups in alike.items():
        usual = target == "tree" or groups[0][0].task == "tagger"
        found.append(Benchmark(names[data] if usual else f"{names[data]} (for {target})", groups))
    return sorted(found, key=lambda benchmark: (-len(benchmark.groups), benchmark.name))


def legend_styles(*namings: Sequence[str]) -> list[Style]:
    """A style for each series, by the first of ever coarser namings that a legend has room for."""
    keys = next((names for names in namings if len(set(names)) <= MAX_LEGEND), namings[-1])
    styles = styles_for(keys)
    return [styles[key] for key in keys]
