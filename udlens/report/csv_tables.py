"""Tables as CSV, column by column, so that the page can join just those that it shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from udlens.report.blocks import Table
from udlens.report.cells import Cell, Column
from udlens.report.sources import HEADINGS, values_in
from udlens.storage.runs import csv_field


def _fields(column: Column, cells: Sequence[Cell]) -> dict[str, list[Any]]:
    """Unrounded numbers. An interval, and bits, have columns of their own."""
    name = f"{column.name} ({column.unit})" if column.unit else column.name
    extras: dict[str, list[Any]] = {
        f"{name} ±": [_digits(cell.half) for cell in cells],
        f"{name} low": [cell.ends and _digits(cell.ends[0]) for cell in cells],
        f"{name} high": [cell.ends and _digits(cell.ends[1]) for cell in cells],
        f"{column.name} (bits a word)": [_digits(column.in_bits(cell)) for cell in cells],
        f"{column.name}: interval over": [cell.over or None for cell in cells],
    }
    values = [cell.text if cell.number is None else _digits(cell.number) for cell in cells]
    return {name: values} | {k: own for k, own in extras.items() if {*own} != {None}}


def _origins(table: Table) -> dict[str, list[Any]]:
    """What each row is of, since rows of several files are often put together."""
    sources = [table.sources_for(table.behind(row)) for row in table.rows]
    origins = {
        f"Source {heading.lower()}": ["; ".join(values_in(own, heading)) for own in sources]
        for heading in HEADINGS
    }
    return origins | {"Source table": [table.full_title] * len(sources)}


def csv_columns(table: Table) -> list[list[str]]:
    """Each column's heading, its cells and a blank. A last column says where the rows are from."""
    taken = set[str]()

    def lines(fields: Mapping[str, list[Any]]) -> list[str]:
        names = []
        for name in fields:
            while name in taken:
                name += "'"
            taken.add(name)
            names.append(name)
        rows = [names, *zip(*fields.values(), strict=True)]
        return [*(",".join(map(csv_field, row)) for row in rows), "," * (len(names) - 1)]

    own = [
        _fields(column, [row[n] for row in table.rows]) for n, column in enumerate(table.columns)
    ]
    return [*map(lines, [*own, _origins(table)])]


def csv_text(table: Table) -> str:
    *rows, _ = zip(*csv_columns(table), strict=True)
    return "".join(",".join(row) + "\n" for row in rows)


def _digits(number: float | None) -> float | None:
    """Without the noise that scaling adds to the last digits."""
    if number is None:
        return None
    return int(number) if float(number).is_integer() else float(f"{number:.12g}")
