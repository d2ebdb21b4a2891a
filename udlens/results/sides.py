"""Which of the folders that a user gave are seeds of one setting, and which are to be compared."""

import logging
from collections.abc import Sequence
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens.results.collection import read_results
from udlens.results.comparison import is_copy, seed_of
from udlens.results.run import SEED, Run
from udlens.results.scored import Scored, Side

log = logging.getLogger(__name__)


def runs_under(folder: str | Path) -> list[Run]:
    """Named by their paths, as the user would type them. None may be missing from a test."""
    results = read_results([folder], correct=False)
    if results.skipped:
        raise UdlensError(f"{results.skipped[0]} Mend it, or move it away")
    for run in results.runs:
        run.name = str(run.folders[0].path)
    return results.runs


def settings_among(runs: Sequence[Run]) -> list[list[Run]]:
    """Seeds of one setting together. A copy counts once, and a seed's other result stays apart."""
    groups: list[list[Run]] = []
    for run in runs:
        alike = [group for group in groups if group[0].signature() == run.signature()]
        copied = (other for group in alike for other in group if is_copy(run, other))
        if run.finished and (original := next(copied, None)):
            log.info("%s repeats the result of %s, so they count as one.", run.name, original.name)
        elif free := [group for group in alike if seed_of(run) not in map(seed_of, group)]:
            free[0].append(run)
        else:
            groups.append([run])
    return groups


def side_of(runs: Sequence[Run]) -> Side:
    name = runs[0].name + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")
    return Side(name, [Scored.of_run(run) for run in runs])


def declared_side(given: Sequence[Scored]) -> Side:
    """Results that a user says are seeds of one setting. A copy counts once."""
    seeds: list[Scored] = []
    for own in given:
        if difference := next(filter(None, (_no_seeds(own, seed) for seed in seeds)), None):
            raise UdlensError(
                f"a list holds the seeds of one setting, but two results in that of "
                f"{given[0].name} {difference}; give each setting as an argument of its own"
            )
        if not any(own.splits == seed.splits for seed in seeds):
            seeds.append(own)
    return Side(seeds[0].name, seeds)


def _no_seeds(first: Scored, second: Scored) -> str | None:
    """Why two results are not of one setting, if they are not."""
    one, other = first.settings, second.settings
    if keys := [key for key in {**one, **other} if key != SEED and one.get(key) != other.get(key)]:
        return f"differ in {keys[0]}"
    if SEED in one and one[SEED] == other[SEED] and first.splits != second.splits:
        return "differ, and not by their seed"
    return None


def sides_of(folders: Sequence[str | Path]) -> list[Side]:
    """Runs that differ only in seed are one side, unless they lie in different folders of runs.

    If that leaves nothing to compare, the runs are compared one by one.
    """
    found = [runs_under(folder) for folder in folders]
    single = [runs[0] for runs in found if len(runs) == 1]
    several = [runs for runs in found if len(runs) > 1]
    groups = [group for runs in (single, *several) for group in settings_among(runs)]
    order = [run for runs in found for run in runs]
    groups.sort(key=lambda group: order.index(group[0]))
    return [*map(side_of, groups if len(groups) > 1 else ([run] for run in order))]
