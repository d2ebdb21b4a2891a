"""Tables of figures for the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table


def table_of(label: str, figures: Sequence[str], note: bool = False) -> Table:
    numbers = [Column(heading, justify="right") for heading in figures]
    return Table(label, *numbers, *([""] if note else []), box=None, pad_edge=False)


def show(table: Table) -> None:
    """Print a table as plain text, with labels as they are and no figure cut to fit."""
    console = Console(width=10_000, markup=False, emoji=False, highlight=False, color_system=None)
    with console.capture() as capture:
        console.print(table)
    text = "\n".join(line.rstrip() for line in capture.get().splitlines())
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))
