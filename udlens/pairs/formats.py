"""A file's records: JSON lines, CLAMS's lines, or the rows under a header in text or a workbook.

The first lines say which it is, so nothing more is read of a file that is none of them.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise, product
from pathlib import Path

from udlens._util.errors import FormatError, UdlensError
from udlens.pairs.columns import EXPECTED, is_header
from udlens.pairs.records import Numbered
from udlens.pairs.sheets import WORKBOOKS, read_sheets
from udlens.pairs.tables import Cells, cells_of, table_records, text_rows
from udlens.treebank.archive import ARCHIVE
from udlens.treebank.decoding import read_lines

_FIRST_LINES = 30
_CLAMS_LINE = re.compile(r"(true|false)\t([^\t]+)\s*", re.IGNORECASE)


def records_in(file: Path) -> dict[str, Iterator[Numbered] | None]:
    """By sheet, with None for one that has no pairs. A text file is one sheet, with no name."""
    found: dict[str, Iterator[Numbered] | None] = {}
    if file.suffix.lower() in WORKBOOKS:
        for name, rows, unsaved in read_sheets(file):
            head = list(islice(rows, _FIRST_LINES))
            records = _sheet_records(chain(head, rows), unsaved, f"{file}, sheet {name}")
            found[name] = records if any(is_header(cells) for _, cells in head) else None
    elif not ARCHIVE.search(file.name):
        found[""] = _text_records(file)
    if not any(found.values()):
        raise UdlensError(
            f"{file} is not a file of pairs; give JSON lines, or a table with a header, that have "
            f"{EXPECTED}. Unpack an archive, and for a treebank, run udlens pairs first"
        )
    return found


def _sheet_records(rows: Iterable[Cells], unsaved: int, source: str) -> Iterator[Numbered]:
    if unsaved:
        cure = "open the workbook in a spreadsheet program, and save it"
        raise FormatError(source, unsaved, f"a formula has no value yet; {cure}")
    yield from table_records(rows, source)


def _text_records(file: Path) -> Iterator[Numbered] | None:
    rest, source = read_lines(file), str(file)
    head = list(islice(rest, _FIRST_LINES))
    first, lines = next(filter(None, map(str.strip, head)), ""), chain(head, rest)
    if not first:
        raise UdlensError(f"{file} has no pairs; give some, as {EXPECTED}")
    if first.startswith("{") and is_header(re.findall(r'"([^"]{1,30})"\s*:', "".join(head))):
        return _json_records(lines, source)
    # csv.Sniffer is no help: it takes an apostrophe for a quote, and "1,5" for two cells.
    for (above, line), delimiter in product(enumerate(head), "\t,;|"):
        if is_header(cells_of(line, delimiter)):
            return table_records(text_rows(lines, above, delimiter, source), source)
    return _clams_records(lines, file) if _CLAMS_LINE.fullmatch(first) else None


def _json_records(lines: Iterable[str], source: str) -> Iterator[Numbered]:
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.strip() else None
        except (ValueError, RecursionError):
            record = line
        if isinstance(record, dict):
            yield number, record
        elif record is not None:
            raise FormatError(source, number, "this is not one JSON object; put one on each line")


def _clams_records(lines: Iterable[str], file: Path) -> Iterator[Numbered]:
    """A true sentence makes a pair with each of the false ones that follow it."""
    folder = re.fullmatch(r"([a-z]{2})_(\w+_)?evalset", file.absolute().parent.name)
    good, filled = "", ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for (number, line), (_, below) in pairwise([*filled, (0, "True")]):
        if not (found := _CLAMS_LINE.fullmatch(line)):
            raise FormatError(str(file), number, "give True or False, a tab, and a sentence")
        if found[1].lower() == "true":
            if below.lower().startswith("true"):
                raise FormatError(str(file), number, "a True line has no False after it; add one")
            good = found[2]
        elif not good:
            raise FormatError(str(file), number, "a False line comes first; put a True one above")
        else:
            yield number, {"good": good, "bad": found[2], "language": folder and folder[1]}
