"""The rows of a workbook's sheets, as calamine reads them."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import python_calamine as calamine

from udlens._util.errors import UdlensError, first_line
from udlens._util.tables import grouped
from udlens.pairs.tables import Cells
from udlens.treebank.archive import DAMAGE

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: A formula as a program writes it, for a spreadsheet to compute. calamine takes it for empty.
_UNSAVED = re.compile(rb'<c r="[A-Z]+(\d+)"(?: s="\d+")?><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')


def read_sheets(file: Path) -> Iterator[tuple[str, Iterator[Cells], int]]:
    """Each sheet's name, its rows, and the first row with a formula that has no value, or else 0.

    An empty sheet is left out, and a hidden one has no rows.
    """
    try:
        parts, merges = _parts(file), file.suffix.lower() != ".ods"  # calamine knows none there
        with calamine.load_workbook(file) as book:
            for index, about in enumerate(book.sheets_metadata):
                if about.visible != calamine.SheetVisibleEnum.Visible:
                    yield about.name, iter(()), 0
                elif about.typ == calamine.SheetTypeEnum.WorkSheet:
                    sheet = book.get_sheet_by_index(index, load_merged_cells=merges)
                    cell = _UNSAVED.search(parts.get(f"xl/worksheets/sheet{index + 1}.xml", b""))
                    if sheet.start:
                        yield about.name, _rows(sheet, merges), int(cell[1]) if cell else 0
    except (calamine.CalamineError, *DAMAGE) as error:
        cause = f"cannot read {file} as a workbook ({first_line(error)})"
        raise UdlensError(f"{cause}; save its pairs as CSV") from None


def _parts(file: Path) -> dict[str, bytes]:
    """Those of a zipped workbook. A sheet can only be read whole, so the size is checked first."""
    book = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
    parts = [p for p in book.infolist() if p.filename.endswith((".xml", ".bin"))] if book else []
    if (size := (sum(part.file_size for part in parts) or file.stat().st_size) / 1e6) > 50:
        cause = f"{file} holds {size:,.0f} MB, and a workbook of pairs may hold 50"
        raise UdlensError(f"{cause}; if it has pairs, save them as CSV")
    return {part.filename: book.read(part) for part in parts} if book else {}


def _rows(sheet: Any, merges: bool) -> Iterator[Cells]:
    """Cells that are merged downward have their value in each row."""
    merged_at = grouped(sheet.merged_cell_ranges if merges else [], lambda merge: merge[0][0])
    carried, left = dict[int, tuple[int, Any]](), sheet.start[1]
    for row, given in enumerate(sheet.iter_rows(preserve_errors=True)):
        cells = [cell.value if isinstance(cell, calamine.CellError) else cell for cell in given]
        for (_, column), (last, _) in merged_at.get(row, []):
            if 0 <= column - left < len(cells):
                carried[column - left] = last, cells[column - left]
        for column, (last, value) in carried.items():
            cells[column] = value if row <= last else cells[column]
        yield row + 1, cells
