"""The table that ends a local sweep."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from udlens.storage.runs import write_table
from udlens_cli.sweeps.search import Search

_UNLIMITED_WIDTH = 100_000  # a trial keeps to one line, for grep and for `less -S`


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
    table = Table(*(Column(Text(name)) for name in rows[0]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(_cell(row.get(name)) for name in rows[0]))
    Console(width=_UNLIMITED_WIDTH).print(table)


def _cell(value: object) -> Text:
    if value is None:
        return Text("-")
    return Text(f"{value:.4g}" if isinstance(value, float) else str(value))
