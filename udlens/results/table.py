"""One tidy table: a row for each run, a column for each setting and each result."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udlens._util.errors import UdlensError
from udlens.results.collection import read_results
from udlens.results.comparison import data_names
from udlens.results.run import Run

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)


def tidy_rows(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """The rows of `load_runs`, without pandas.

    Each says what a run is, then gives its options and its summary under their own keys and scales.
    """
    names = data_names(runs, across_tasks=True)
    return [
        {
            "run": run.name,
            "path": str(run.folders[0].path),
            "task": run.task,
            "method": run.method,
            "treebank": run.treebank,
            "data": names[run.data],
            "targets": "+".join(run.targets),
            "score": run.score,
            "finished": run.finished,
            "bounds": run.bounds,
        }
        | {key: value for key, value in run.options.items() if key != "task"}
        | run.summary
        for run in runs
    ]


def load_runs(*folders: str | Path, correct: bool = True) -> "DataFrame":
    """The runs under some folders, at any depth: one row a run, with its settings and results.

    Runs are comparable where `data` is equal. `bounds` says whether `val/i_yt` is `current` or was
    `corrected` from a format-1 run. If it is `old`, the figure is in `val/i_yt_old` instead.
    `correct=False` saves fitting H(Y) for such runs.
    """
    import pandas

    if not folders:
        raise UdlensError("load_runs needs a folder; give one that udlens fit wrote")
    results = read_results(folders, correct)
    rows = tidy_rows(results.runs)
    for notice in results.notices:
        log.warning("%s", notice)
    return pandas.DataFrame(rows)
