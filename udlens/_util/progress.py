"""How far some long work has come: a bar in a terminal, and a line now and then anywhere else."""

import sys
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 10


class _Lines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # or else it is to be wiped
            print(self, file=self.fp, flush=True)


def progress(total: int, title: str, unit: str, hidden: bool = False) -> tqdm:
    """Work that takes a few seconds leaves no trace."""
    options: dict[str, Any] = {"desc": title, "unit": unit, "disable": hidden, "leave": False}
    if sys.stderr.isatty():
        return tqdm(total=total, **options)
    line, pause = "{desc}: {n:,} of {total:,} {unit}, {remaining} left", SECONDS_BETWEEN_LINES
    options |= {"bar_format": line, "delay": pause, "mininterval": pause, "miniters": 1}
    return _Lines(total=total, **options)
