"""The table that ends a local sweep."""

from rich.table import Table

from udlens.storage.runs import write_table
from udlens_cli.sweeps.search import Search
from udlens_cli.terminal import show


def print_ranking(search: Search) -> None:
    """Print the trials, best first, and keep the same table as `ranking.csv`."""
    sign, metric = -1 if search.sweep.maximise else 1, search.sweep.metric
    scored = [(trial, search.score(trial)) for trial in search.trials]
    scored.sort(key=lambda pair: (pair[1] is None, sign * (pair[1] or 0)))
    rows = [
        {"trial": trial.name, "status": "finished" if search.finished(trial) else "failed"}
        | ({metric: score} if metric else {})
        | trial.values
        for trial, score in scored
    ]
    write_table(search.folder / "ranking.csv", rows)
    table = Table(*rows[0], box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(_cell(row.get(name)) for name in rows[0]))
    show(table)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
