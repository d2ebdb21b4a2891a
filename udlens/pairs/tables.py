"""A table's rows of cells, from delimited text by `csv`, or from a workbook by calamine."""

import csv
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path
from typing import Any, NamedTuple

import python_calamine as calamine

from udlens._util.errors import FormatError, UdlensError, first_line
from udlens._util.tables import grouped
from udlens.pairs.columns import SENTENCES, is_header, names_of
from udlens.storage.runs import unguarded
from udlens.treebank.archive import DAMAGE
from udlens.treebank.decoding import MAX_LINE_CHARACTERS

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: A sheet can only be read whole, so the size is checked first.
_MAX_WORKBOOK_BYTES = 50 * 10**6
_HEADER_CHARACTERS = 20_000
#: A formula as a program writes it, for a spreadsheet to compute. calamine takes it for empty.
_UNSAVED = re.compile(rb'<c r="[A-Z]+(\d+)"(?: s="\d+")?><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')

#: A row, with the line that it starts on.
Cells = tuple[int, Sequence[Any]]


class Sheet(NamedTuple):
    name: str
    shown: bool
    #: From the first row on. Cells that are merged downward have their value in each row.
    rows: Iterator[Cells]
    #: The first row with a formula whose value was never saved, or else 0.
    unsaved_row: int


def open_workbook(file: Path) -> Iterator[Sheet]:
    try:
        unsaved = _unsaved_rows(file)
        with calamine.load_workbook(file) as book:
            merges = file.suffix.lower() != ".ods"  # of which calamine knows none
            for index, about in enumerate(book.sheets_metadata):
                if about.typ == calamine.SheetTypeEnum.WorkSheet:
                    sheet = book.get_sheet_by_index(index, load_merged_cells=merges)
                    rows = _sheet_rows(sheet, sheet.merged_cell_ranges if merges else [])
                    shown = about.visible == calamine.SheetVisibleEnum.Visible
                    part = f"xl/worksheets/sheet{index + 1}.xml"
                    yield Sheet(about.name, shown, rows, unsaved.get(part, 0))
    except (calamine.CalamineError, *DAMAGE) as error:
        raise UdlensError(
            f"cannot read {file} as a workbook ({first_line(error)}); save its pairs as CSV"
        ) from None


def _unsaved_rows(file: Path) -> dict[str, int]:
    """By the name of each part of a zipped workbook, once that is known to be small enough."""
    if not zipfile.is_zipfile(file):
        _check_size(file, file.stat().st_size)
        return {}
    with zipfile.ZipFile(file) as book:
        parts = [part for part in book.infolist() if part.filename.endswith((".xml", ".bin"))]
        _check_size(file, sum(part.file_size for part in parts))
        found = {part.filename: _UNSAVED.search(book.read(part)) for part in parts}
    return {name: int(cell[1]) for name, cell in found.items() if cell}


def _check_size(file: Path, size: int) -> None:
    if size > _MAX_WORKBOOK_BYTES:
        raise UdlensError(
            f"{file} holds {size / 1e6:,.0f} MB, and a workbook of pairs may hold "
            f"{_MAX_WORKBOOK_BYTES / 1e6:g}; if it has pairs, save them as CSV"
        )


def _sheet_rows(sheet: calamine.CalamineSheet, merges: Sequence[Any]) -> Iterator[Cells]:
    if sheet.start is None:
        return
    left = sheet.start[1]
    merged_at = grouped(merges, lambda merge: merge[0][0])
    #: For each column that is being merged, the last row of the merge, and its value.
    carried: dict[int, tuple[int, Any]] = {}
    rows: Iterator[Any] = sheet.iter_rows(preserve_errors=True)
    for row, given in enumerate(rows):
        cells = [cell.value if isinstance(cell, calamine.CellError) else cell for cell in given]
        for (_, column), (last, _) in merged_at.get(row, []):
            if 0 <= column - left < len(cells):
                carried[column - left] = last, cells[column - left]
        for column, (last, value) in carried.items():
            if row <= last:
                cells[column] = value
        yield row + 1, cells


def find_header(lines: Sequence[str]) -> tuple[int, str] | None:
    """Its place among the lines, and the delimiter that makes it one."""
    for place, line in enumerate(lines):
        for delimiter in "\t,;|":
            if is_header(_cells(line[:_HEADER_CHARACTERS], delimiter)):
                return place, delimiter
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return []


def text_rows(lines: Sequence[str], above: int, delimiter: str, source: str) -> list[Cells]:
    """The header, which has so many lines `above` it, and the rows below it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    header = _cells(lines[above], delimiter)
    names = names_of(tuple(header))
    texts = [column for column, key in enumerate(header) if names[key] in SENTENCES][:2]
    # Where each line is a row by its tabs, a quote that joined two lines would swallow pairs.
    widths = {line.count("\t") for line in lines[above:] if line.strip()}
    unbroken = range(len(header)) if delimiter == "\t" and len(widths) == 1 else texts

    def read(quoting: Any) -> list[Cells]:
        text = (line + "\n" for line in lines[above:])
        reader = csv.reader(
            text, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True
        )
        rows, start = list[Cells](), above
        try:
            for cells in reader:
                if "".join(cells[len(header) :]).strip():
                    raise csv.Error(f"a row has {len(cells)} cells, and the header {len(header)}")
                if any("\n" in cells[column].strip() for column in unbroken if column < len(cells)):
                    raise csv.Error("a quote makes a cell run over a line's end")
                if delimiter != "\t" and _is_split(header, texts, cells, lines[start], delimiter):
                    raise csv.Error("a sentence seems to run on into the next cell")
                rows.append((start + 1, [*map(unguarded, cells)]))
                start = above + reader.line_num
        except csv.Error as error:
            cure = f"put quotes around a cell that has {delimiter!r}, and double any inside it"
            raise FormatError(source, start + 1, f"the table is faulty ({error}); {cure}") from None
        return rows

    try:
        return read(csv.QUOTE_MINIMAL)
    except FormatError:
        if delimiter != "\t" or '"' in lines[above]:
            raise
        return read(csv.QUOTE_NONE)  # TSV is as often written with its quotes as plain text


def _is_split(
    header: Sequence[str], texts: Sequence[int], cells: Sequence[str], line: str, delimiter: str
) -> bool:
    """Whether an unquoted delimiter has cut a sentence, in a row that has room for the pieces.

    It has if a piece lies under no name, or if the pieces put together are more like a minimal
    pair than the two cells are.
    """
    first, second = texts
    if len(cells) <= second:
        return False
    whole = _cells(line.replace(f"{delimiter} ", " "), delimiter)  # in prose, a space follows
    cut_at_a_space = len(whole) < len(cells)
    after = zip(header[second:], cells[second:], strict=False)
    if cut_at_a_space and any(cell and not name for name, cell in after):
        return True
    as_read = _likeness(cells[first], cells[second])
    others = [(whole[first], whole[second])] if cut_at_a_space and second < len(whole) else []
    if as_read < 0.3 and second == first + 1 and " " in line and '"' not in line:
        pieces = cells[first:]
        sizes = range(2, min(len(pieces) // 2, 8) + 1)
        others += [(" ".join(pieces[:size]), " ".join(pieces[size : 2 * size])) for size in sizes]
    return any(max(as_read, 0.5) < _likeness(*other) < 1 for other in others)


def _likeness(one: str, other: str) -> float:
    """The share of the longer text that lies in a common beginning or end."""
    start = len(commonprefix([one, other]))
    end = len(commonprefix([one[start:][::-1], other[start:][::-1]]))
    return (start + end) / max(len(one), len(other), 1)
