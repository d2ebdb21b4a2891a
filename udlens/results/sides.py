"""Which of the folders that a user gave are seeds of one setting, and which are to be compared."""

from collections.abc import Sequence
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.grouping import grouped
from udlens.results.collection import read_results
from udlens.results.run import SEED, Run
from udlens.results.scored import Scored, Side


def runs_under(folder: str | Path) -> list[Run]:
    """Named by their paths, as the user would type them. None may be missing from a test."""
    results = read_results([folder], correct=False)
    if results.skipped:
        raise UdlensError(f"{results.skipped[0]} Mend it, or move it away")
    for run in results.runs:
        run.name = str(run.folders[0].path)
    return results.runs


def settings_among(runs: Sequence[Run]) -> list[list[Run]]:
    """Seeds of one setting together. A repeated seed is no new evidence, and stays apart."""
    seen: list[tuple[str, object]] = []

    def key(run: Run) -> tuple[str, int]:
        seen.append(own := (run.signature(), run.settings.get(SEED)))
        return own[0], seen.count(own)

    return list(grouped(runs, key).values())


def side_of(runs: Sequence[Run]) -> Side:
    name = runs[0].name + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")
    return Side(name, [Scored.of_run(run) for run in runs])


def sides_of(folders: Sequence[str | Path]) -> list[Side]:
    """Runs that differ only in seed are one side, unless they lie in different folders of runs.

    If that leaves nothing to compare, the runs are compared one by one.
    """
    found = [runs_under(folder) for folder in folders]
    single = [runs[0] for runs in found if len(runs) == 1]
    groups = settings_among(single) + [
        g for runs in found if len(runs) > 1 for g in settings_among(runs)
    ]
    order = [run for runs in found for run in runs]
    groups.sort(key=lambda group: order.index(group[0]))
    return [*map(side_of, groups if len(groups) > 1 else ([run] for run in order))]
