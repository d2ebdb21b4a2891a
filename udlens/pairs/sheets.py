"""A file's records: JSON lines, CLAMS's lines, or the rows under a header in text or a workbook.

The first lines say which it is, so nothing more is read of a file that is none of them.
"""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from udlens._util.errors import FormatError, UdlensError
from udlens.pairs.columns import EXPECTED, NAMES, is_header, plain, text_of
from udlens.pairs.records import Numbered
from udlens.pairs.tables import WORKBOOKS, Cells, find_header, open_workbook, text_rows
from udlens.treebank.archive import ARCHIVE
from udlens.treebank.decoding import read_lines

log = logging.getLogger(__name__)

_FIRST_LINES = 30
_CLAMS_LINE = re.compile(r"(true|false)\t([^\t]+)\s*", re.IGNORECASE)
_CLAMS_FOLDER = re.compile(r"([a-z]{2})_(\w+_)?evalset")


def holds_pairs(file: Path) -> bool:
    """By its first lines. A fault further down is for the reader to refuse."""
    with suppress(UdlensError):
        if file.suffix.lower() in WORKBOOKS:
            heads = (islice(sheet.rows, _FIRST_LINES) for sheet in open_workbook(file))
            return any(is_header(cells) for head in heads for _, cells in head)
        head = list(islice(read_lines(file), _FIRST_LINES))
        first = next(filter(None, map(str.strip, head)), "")
        if first.startswith("{"):
            return any(is_header([*record]) for _, record in _json_records([first], str(file)))
        return bool(find_header(head) or _CLAMS_LINE.fullmatch(first))
    return False


def _not_pairs(file: Path) -> UdlensError:
    return UdlensError(
        f"{file} is not a file of pairs; give JSON lines, or a table with a header, that have "
        f"{EXPECTED}. Unpack an archive, and for a treebank, run udlens pairs first"
    )


def source_of(file: Path, sheet: str) -> str:
    return f"{file}, sheet {sheet}" if sheet else str(file)


def read_sheets(file: Path) -> dict[str, Iterable[Numbered]]:
    """The records of each sheet that has pairs. A text file is one sheet, with no name."""
    if file.suffix.lower() in WORKBOOKS:
        return _workbook_sheets(file)
    if ARCHIVE.search(file.name):
        raise _not_pairs(file)
    rest, source = read_lines(file), str(file)
    head = list(islice(rest, _FIRST_LINES))
    first, lines = next(filter(None, map(str.strip, head)), "{"), chain(head, rest)
    if first.startswith("{"):
        return {"": _json_records(lines, source)}
    if header := find_header(head):
        return {"": table_records(text_rows(list(lines), *header, source), source)}
    if _CLAMS_LINE.fullmatch(first):
        return {"": _clams_records(lines, file)}
    raise _not_pairs(file)


def _workbook_sheets(file: Path) -> dict[str, Iterable[Numbered]]:
    sheets: dict[str, Iterable[Numbered]] = {}
    unread = []
    for sheet in open_workbook(file):
        head = list(islice(sheet.rows, _FIRST_LINES))
        above = next((line - 1 for line, cells in head if is_header(cells)), None)
        if above is not None and sheet.shown:
            source = source_of(file, sheet.name)
            if sheet.unsaved_row:
                cure = "open the workbook in a spreadsheet program, and save it"
                raise FormatError(source, sheet.unsaved_row, f"a formula has no value yet; {cure}")
            sheets[sheet.name] = table_records(chain(head[above:], sheet.rows), source)
        elif head:
            unread.append(f"{sheet.name} ({'no header' if sheet.shown else 'hidden'})")
    if not sheets:
        raise _not_pairs(file)
    if unread:
        log.warning("%s: these sheets are not read: %s.", file, ", ".join(unread))
    return sheets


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
    folder = _CLAMS_FOLDER.fullmatch(file.absolute().parent.name)
    language, good, unpaired = folder[1] if folder else "", "", 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not (found := _CLAMS_LINE.fullmatch(line)):
            raise FormatError(str(file), number, "give True or False, a tab, and a sentence")
        if found[1].lower() == "true":
            if unpaired:
                break
            good, unpaired = found[2], number
        elif not good:
            raise FormatError(
                str(file), number, "a False line comes first; put its True line above"
            )
        else:
            unpaired = 0
            yield number, {"good": good, "bad": found[2], "language": language}
    if unpaired:
        raise FormatError(str(file), unpaired, "a True line has no False line after it; add one")


def table_records(rows: Iterable[Cells], source: str) -> Iterator[Numbered]:
    """The first row is a header. A later one that is a header serves for the rows below it."""
    header, names = dict[int, str](), dict[int, str]()
    for line, cells in rows:
        # One stray cell makes each row of a sheet as wide as the place that it lies in.
        filled = {k: cell for k, cell in enumerate(cells) if not isinstance(cell, str) or cell}
        words = {k: plain(cell) for k, cell in filled.items()}
        # After a prefix, "good" and "bad" may well be the two texts.
        may_head = "prefix" not in names.values() or "prefix" in words.values()
        if not header or (may_head and is_header([*words.values()])):
            header, names = _header(filled, source, line), words
        elif may_head and any(word in NAMES for _, word in words.items() & names.items()):
            raise FormatError(source, line, f"this second header lacks {EXPECTED}; remove it")
        else:
            named = {header.get(k, f"column {k + 1}"): cell for k, cell in filled.items()}
            yield line, dict.fromkeys(header.values()) | named


def _header(cells: dict[int, Any], source: str, line: int) -> dict[int, str]:
    """A column with an earlier one's name gets its number after it."""
    header, taken = {}, set()
    for column, name in ((k, text) for k, cell in cells.items() if (text := text_of(cell))):
        again = plain(name) in taken
        if again and plain(name) in chain(*NAMES.values()):
            raise FormatError(source, line, f"two columns are called {name}; rename one")
        header[column] = f"{name} {column + 1}" if again else name
        taken.add(plain(name))
    return header
