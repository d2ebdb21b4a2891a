"""Every table and figure as a file. The page's downloads come from the same functions."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from udlens._util.files import atomic_write, write_text
from udlens.figures.vector import chart_svg, to_pdf
from udlens.report import latex
from udlens.report.blocks import (
    Block,
    Drawing,
    Explorer,
    Figure,
    Section,
    Table,
    TagTree,
)
from udlens.results import Run, tidy_rows
from udlens.results.measures import BITS_IN_A_NAT
from udlens.storage.runs import table_text, write_table

_LONGEST_NAME = 80


@dataclass
class Names:
    """Gives each title a name that is safe for a file or a link, and that no other title has."""

    taken: set[str] = field(default_factory=set)

    def __call__(self, title: str) -> str:
        letters = unicodedata.normalize("NFKD", title.replace("β", "beta")).encode(
            "ascii", "ignore"
        )
        stem = "-".join(re.findall("[a-z0-9]+", letters.decode().lower()))[:_LONGEST_NAME] or "item"
        name, number = stem, 1
        while name in self.taken:
            number += 1
            name = f"{stem}--{number}"
        self.taken.add(name)
        return name


def csv_text(table: Table) -> str:
    """Unrounded numbers. An interval, and bits, have columns of their own."""
    rows: list[dict[str, Any]] = [{} for _ in table.rows]
    for number, column in enumerate(table.columns):
        name = f"{column.name} ({column.unit})" if column.unit else column.name
        while name in rows[0]:
            name += "'"
        cells = [row[number] for row in table.rows]
        spread = any(cell.half is not None for cell in cells)
        for row, cell in zip(rows, cells, strict=True):
            row[name] = cell.text if cell.number is None else _digits(cell.number)
            if spread:
                row[f"{name} ±"] = _digits(cell.half)
            if column.with_bits:
                bits = None if cell.number is None else cell.number * BITS_IN_A_NAT
                row[f"{column.name} (bits a word)"] = _digits(bits)
    return table_text(rows)


def _digits(number: float | None) -> float | None:
    """Without the noise that scaling adds to the last digits."""
    if number is None or number == int(number):
        return None if number is None else int(number)
    return float(f"{number:.12g}")


def images(block: Block) -> list[tuple[str, Callable[[], str]]]:
    """Each of a block's images: its title, and what draws it as SVG."""
    if isinstance(block, Figure):
        return [(f"{block.title}: {c.title}", partial(chart_svg, c)) for c in block.charts]
    if isinstance(block, Explorer):
        return [(block.chart.title, partial(chart_svg, block.chart))]
    if isinstance(block, TagTree):
        return [(block.title, block.draw)]
    return [(block.title, lambda: block.svg)] if isinstance(block, Drawing) else []


def _placed(sections: Sequence[Section], folder: Path) -> Iterator[tuple[Path, Names, Block]]:
    """Comparisons lie at the top, and what describes one run lies in a folder of its own."""
    top = Names({"runs", "tables"})
    for section in sections:
        for block in section.blocks:
            yield folder, top, block
        parent, panes = folder / Names()(section.title), Names()
        for pane in section.panes:
            home, names = parent / panes(pane.name), Names()
            for block in pane.blocks:
                yield home, names, block


def export(sections: Sequence[Section], runs: Sequence[Run], folder: Path) -> None:
    write_table(folder / "runs.csv", tidy_rows(runs))
    comparisons: dict[str, Table] = {}
    for home, names, block in tqdm(list(_placed(sections, folder)), "Exporting", disable=None):
        if isinstance(block, Table):
            name = names(block.title)
            write_text(home / f"{name}.csv", csv_text(block))
            write_text(home / f"{name}.tex", latex.tabular(block))
            comparisons |= {name: block} if home == folder else {}
        for title, draw in images(block):
            name, svg = names(title), draw()
            write_text(home / f"{name}.svg", svg)
            with atomic_write(home / f"{name}.pdf") as file:
                file.write(to_pdf(svg))
    write_text(folder / "tables.tex", latex.document(comparisons))
