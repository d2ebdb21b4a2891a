"""Runs sorted into what may share a chart or a column, and what they are called there."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from udlens._util.tables import grouped
from udlens.figures.chart import MAX_LEGEND, Style, styles_for
from udlens.results.across import matrices_among, model_names, series_among
from udlens.results.comparison import contrasts, data_names, labels, seed_groups
from udlens.results.run import SEED, Run

Group = list[Run]
#: The most characters of an entry that a phone shows on one line.
_LEGEND_LINE = 44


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
        usual = target == "tree" or groups[0][0].task != "parser"
        found.append(Benchmark(names[data] if usual else f"{names[data]} (for {target})", groups))
    return sorted(found, key=lambda benchmark: (-len(benchmark.groups), benchmark.name))


def outside_batches(runs: Sequence[Run]) -> list[Run]:
    """Without the runs of a series or a matrix, which have sections of their own."""
    batches = [*series_among(runs).values(), *matrices_among(runs).values()]
    inside = {run for batch in batches for run in batch}
    return [run for run in runs if run not in inside]


def named_groups(groups: Sequence[Group], everyone: Sequence[Run]) -> dict[str, Group]:
    """For seed groups of one task. A study goes by its model, and what trains by its method."""
    firsts, data, names = [group[0] for group in groups], data_names(everyone), {}
    if any(run.task in ("parser", "tagger") for run in firsts):
        return dict(zip(labels(firsts, SEED, with_method=True), groups, strict=True))
    several, models = len({run.data for run in firsts}) > 1, model_names(everyone)
    for alike in grouped(firsts, lambda run: (models[run], run.data, run.method)).values():
        for run, settings in contrasts(alike, SEED).items():
            model = f"{models[run]} on {data[run.data]}" if several else models[run]
            origin = run.method.partition(", ")[2].replace("trained_on", "with probes from")
            names[run] = ", ".join(filter(None, [model, origin, settings]))
    uses, runs = Counter(names.values()), {run.name: run for run in everyone}
    unique = []
    for run, group in zip(firsts, groups, strict=True):
        name = names[run]
        namesake = runs.get(name, run) not in group  # as when it read another run's model
        unique.append(f"{name} (run {run.name})" if uses[name] > 1 or namesake else name)
    return dict(zip(unique, groups, strict=True))


def group_styles(named: dict[str, Group], *coarser: Sequence[str]) -> dict[str, Style]:
    return dict(zip(named, legend_styles([*named], *coarser), strict=True))


def legend_styles(*namings: Sequence[str]) -> list[Style]:
    """A style for each series, by the first of ever coarser namings that a legend has room for.

    Names that would not fit on a line keep only what tells them apart.
    """
    keys = next((names for names in namings if len(set(names)) <= MAX_LEGEND), namings[-1])
    if max(map(len, keys), default=0) > _LEGEND_LINE:
        keys = _telling_parts(keys)
    styles = styles_for(keys)
    return [styles[key] for key in keys]


def _telling_parts(names: Sequence[str]) -> Sequence[str]:
    """Without a model that all share, a path's folders, and settings that tell no more apart."""
    models = {name.partition(" on ")[0] for name in names}
    if len(models) == 1 and len({*names}) > 1 and all(" on " in name for name in names):
        names = [name.partition(" on ")[2] for name in names]
    parts = [[re.sub("=.*/", "=", part) for part in name.split(", ")] for name in names]

    def without(*dropped: str) -> list[str]:
        kept = [[p for p in own[1:] if p.partition("=")[0] not in dropped] for own in parts]
        return [", ".join([own[0], *rest]) for own, rest in zip(parts, kept, strict=True)]

    dropped: list[str] = []
    for key in dict.fromkeys(part.partition("=")[0] for own in parts for part in own[:0:-1]):
        if not key.startswith("with ") and len({*without(*dropped, key)}) == len({*names}):
            dropped.append(key)
    return shorter if len({*(shorter := without(*dropped))}) == len({*names}) else names
