"""A table's rows as records, and delimited text as rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any

from udlens._util.errors import FormatError
from udlens._util.tables import Row
from udlens.pairs.columns import KNOWN, SENTENCES, is_header, is_results, names_of, plain, text_of
from udlens.pairs.records import Numbered, warn_of
from udlens.storage.runs import unguarded
from udlens.treebank.decoding import MAX_LINE_CHARACTERS

#: The columns that name a group of rows. Every pair is in a group of the first kind.
_NEEDED = ("language", "phenomenon", "uid", "paradigm")
_GROUPS = (*_NEEDED, "category", "condition")

#: A row, with the line that it starts on.
Cells = tuple[int, Sequence[Any]]


def cells_of(line: str, delimiter: str) -> list[str]:
    line = re.sub("[\r\n]", " ", line[:100_000])  # csv refuses a longer cell, and a bare line end
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def text_rows(text: Iterable[str], above: int, delimiter: str, source: str) -> Iterator[Cells]:
    """The header has so many lines `above` it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines = list(text)
    yield from enumerate((cells_of(line, delimiter) for line in lines[:above]), 1)
    try:
        yield from list(_split(lines, above, delimiter, source, csv.QUOTE_MINIMAL))
    except FormatError:
        if delimiter != "\t" or '"' in lines[above] or any('""' in line for line in lines):
            raise
        # TSV is as often written with its quotes as plain text.
        yield from _split(lines, above, delimiter, source, csv.QUOTE_NONE)


def _split(lines: list[str], start: int, sign: str, source: str, quoting: Any) -> Iterator[Cells]:
    header, above = cells_of(lines[start], sign), start
    texts = [k for k, key in enumerate(header) if names_of((*header,))[key] in SENTENCES][:2]
    text = (line + "\n" for line in lines[start:])
    reader = csv.reader(text, delimiter=sign, quoting=quoting, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            if "".join(cells[len(header) :]).strip():
                raise csv.Error(f"a row has {len(cells)} cells, and the header {len(header)}")
            # A note or a prefix may have several lines, unless it has swallowed a row.
            for k, cell in ((k, cell) for k, cell in enumerate(cells) if "\n" in cell.strip()):
                if k in texts or cell.count(sign) - cell.count(f"{sign} ") >= len(header) - 1:
                    raise csv.Error("a quote makes a cell run over a line's end")
            if sign != "\t" and _is_cut(lines[start], sign, cells, texts):
                raise csv.Error("a sentence seems to run on into the next cell")
            yield start + 1, [*map(unguarded, cells)]
            start = above + reader.line_num
    except csv.Error as error:
        cure = f"put quotes around a cell that has {sign!r}, and double any inside it"
        raise FormatError(source, start + 1, f"the table is faulty ({error}); {cure}") from None


def _is_cut(line: str, sign: str, cells: list[str], texts: list[int]) -> bool:
    """Whether the sentences are more alike if commas as in "Well, he" and "1,000" cut nothing."""
    whole = cells_of(re.sub(rf"(?<![.!?])[{sign}](?= )|(?<=\d),(?=\d\d\d )", "", line), sign)
    if not texts[1] < len(whole) < len(cells) or line.count('"') % 2:
        return False
    both = ([row[k].replace(sign, "")[:1000] for k in texts] for row in (whole, cells))
    joined, as_read = (SequenceMatcher(None, one, other, False).ratio() for one, other in both)
    return joined > max(as_read, 0.5)


def table_records(rows: Iterable[Cells], source: str) -> Iterator[Numbered]:
    """The rows below the header. It may come again, with its columns in any order."""
    header, keys, records, titles = dict[int, str](), dict[str, str](), dict[int, Row](), []
    for line, cells in rows:
        filled = {k: text for k, cell in enumerate(cells) if (text := text_of(cell))}
        if not header:
            header = _header(filled, source, line) if is_header(filled.values()) else {}
            keys = {plain(key): key for key in header.values()}
            titles += [line] * (not header and len(filled) > 1)
        elif sorted(map(plain, filled.values())) == sorted(keys):
            header = {k: keys[plain(text)] for k, text in filled.items()}
        elif filled:
            named = {header.get(k, f"column {k + 1}"): cells[k] for k in filled}
            records[line] = dict.fromkeys(header.values()) | named
            if _is_another_header(records[line]):
                raise FormatError(source, line, "this second header is unlike the first; remove it")
    warn_of(titles, "stand above the header, and are left out", source)
    if not is_results((names := names_of((*keys.values(),))).values()):
        for key, name in names.items():
            _fill_down(records, key, plain(name), source)
    yield from records.items()


def _header(cells: dict[int, str], source: str, line: int) -> dict[int, str]:
    """A column with an earlier one's name gets its number after it."""
    header, taken = {}, set()
    for column, name in cells.items():
        if plain(name) in taken and plain(name) in KNOWN:
            raise FormatError(source, line, f"two columns are called {name}; rename one")
        header[column] = f"{name} {column + 1}" if plain(name) in taken else name
        taken.add(plain(name))
    return header


def _is_another_header(record: Row) -> bool:
    """After a prefix, "good" and "bad" may well be the two texts."""
    words = {name: plain(record[key]) for key, name in names_of((*record,)).items()}
    named = "prefix" not in words and all(words[name] in KNOWN for name in SENTENCES)
    return named or words.get("phenomenon") == "phenomenon"


def _fill_down(records: dict[int, Row], key: str, name: str, source: str) -> None:
    """Merged cells are saved as a value and then blanks, so they never give it twice running.

    Elsewhere than in the name of a group a blank may mean "none", as in a prefix or a note.
    """
    cells = [text_of(record[key]) for record in records.values()]
    running = pairwise(cells if name in _NEEDED else filter(None, cells))
    if not any(cells[:1]) or any(cell and cell == below for cell, below in running):
        return
    blanks = [line for line, record in records.items() if record[key] is None]
    if name in _GROUPS:
        for above, record in pairwise(records.values()):
            record[key] = above[key] if record[key] is None else record[key]
        warn_of(blanks, f"take their {key} from above, as under a merged cell", source)
    elif len(blanks) >= len(cells) / 2 and name != "sentence_counterfactual":
        warn_of(blanks, f"have no {key}; if its cells were merged, fill them in", source)
