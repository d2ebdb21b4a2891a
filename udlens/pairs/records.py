"""Records as pairs, by one set of rules for a file's lines, a DataFrame's rows and mined pairs."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, time
from itertools import pairwise
from typing import Any

from udlens._util.errors import FormatError, UdlensError
from udlens._util.tables import Row
from udlens.pairs import columns
from udlens.pairs.columns import EXPECTED, NAMES, SENTENCES, Lines, columns_in, plain
from udlens.pairs.marks import remove_marks

log = logging.getLogger(__name__)

#: Columns that name a group of rows, so that an empty cell in them means nothing of its own.
_GROUPS = ("language", "category", "phenomenon", "uid", "paradigm", "condition", "pair_id")
_MAY_BE_MERGED = (*_GROUPS, "prefix", "distance", "attractors")
_DITTO = ('"', "''", "〃", "”", "„", "ditto")
_READ_BY_A_MODEL = (*SENTENCES, "prefix", "sentence_counterfactual")
#: As #VALUE!, #¡VALOR!, #Н/Д and Err:502 are. It must also be in capitals.
_ERROR = re.compile(r"#[¡¿]?[\w/.]+( ?[!?])?|#{3,}|Err:\d+|=[A-Z.]+\(.*|=\$?[A-Z]+\$?\d.*")
#: A number, a date, a truth value, or a sign that the cell is empty.
_NO_SENTENCE = re.compile(
    r"[\d.,:/%#()*?+−–—-]+([ T][\d:]+( [AP]M)?|E[-+]\d+)?|\d+-\w{3}(-\d+)?|True|False|TRUE|FALSE"
    r"|WAHR|FALSCH|VRAI|FAUX|VERDADERO|VERO|FALSO|ИСТИНА|ЛОЖЬ|NA|N/A|n/a|NaN|nan|NULL|null|None"
)
#: Two sets' columns, and the script that shows a table with no others to be that set.
_PUBLISHED = {
    "Russian": (
        {"source_word", "target_word", "level", "subtype", "domain", "tree_depth"},
        "[а-я]",
    ),
    "Chinese": ({"paradigm", "field"}, "^[^ぁ-ヿ]*[一-鿿][^ぁ-ヿ]*$"),
}

#: A record of a file, with the line that it starts on.
Numbered = tuple[int, Mapping[str, Any]]


@dataclass(frozen=True)
class Pair:
    good: str
    bad: str
    phenomenon: str
    #: Every other column. One that is called like a result has `given_` before its name.
    about: Mapping[str, Any]
    #: Where it stands, for messages.
    source: str
    line: int
    #: These three are empty if it has none.
    language: str = ""
    #: What a model reads before either sentence, and is not scored on.
    prefix: str = ""
    #: The good sentence with its controller changed, so that the bad form would be right.
    counterfactual: str = ""


def pairs_of(records: Iterable[Numbered], source: str, name: str) -> list[Pair]:
    """`name` is the phenomenon of a record that gives none."""
    given = {line: row for line, record in records if (row := _row(record, source, line))}
    if not any("given_judged" in row for row in given.values()):  # a run's table has no merges
        _fill_down(given, source)
    rows = {line: row for line, row in given.items() if SENTENCES[0] in row}
    if not rows:
        raise UdlensError(f"{source} has no pairs; give some, as {EXPECTED}")
    noted = [line for line in given if line not in rows and _has_notes(given[line])]
    _warn_of(noted, "have no sentences, and are left out", source)
    remove_marks(rows, source)
    _check_prefixes(rows, source)
    for column in ("phenomenon", "category", "language"):
        _spell_alike(rows, column)
    _choose_phenomena(rows)
    for column in ("phenomenon", "language"):
        if len(lacking := [line for line in rows if column not in rows[line]]) < len(rows):
            _warn_of(lacking, f"have no {column}, and so form a group of their own", source)
    columns.read_numbers(rows, source)
    return [_pair(row, name, source, line) for line, row in rows.items()]


def _pair(row: Row, name: str, source: str, line: int) -> Pair:
    good, bad = map(row.pop, SENTENCES)
    phenomenon = row.pop("phenomenon", name)
    language = row.pop("language", "")
    # In a run's own table a file's name may serve, and "new" is also the code of Newari.
    language = language if language == row.get("file") else columns.language_name(language)
    prefix, counterfactual = row.pop("prefix", ""), row.pop("sentence_counterfactual", "")
    return Pair(good, bad, phenomenon, row, source, line, language, prefix, counterfactual)


def _warn_of(lines: list[int], what: str, source: str) -> None:
    if lines:
        log.warning("%s, from line %d: %d of the rows %s.", source, lines[0], len(lines), what)


def _row(record: Mapping[str, Any], source: str, line: int) -> Row:
    """Its cells as text, without the empty ones. It has both sentences, or neither."""
    names = columns.names_of(tuple(record))
    cells = {names[key]: cell for key, cell in record.items()}
    row = {name: text for name, cell in cells.items() if (text := columns.text_of(cell))}
    good, bad = (name in row for name in SENTENCES)
    if not cells.keys() >= {*SENTENCES}:
        raise FormatError(source, line, f"a pair needs two texts, as {EXPECTED}")
    if good != bad:
        cause = f"a pair needs two texts, and the {'bad' if good else 'good'} sentence is empty"
        raise FormatError(source, line, f"{cause}; fill it in, or remove the row")
    if re.search("[\ud800-\udfff]", "".join([*row, *row.values()])):
        raise FormatError(source, line, "a text has half of a UTF-16 character; remove that")
    for name in (*_READ_BY_A_MODEL, "phenomenon", "category", "language") if good else ():
        if name in row and (fault := _fault(name, cells[name], row)):
            cause = f"{name} is {row[name][:40]!r}, which is {fault}"
            raise FormatError(source, line, f"{cause}; put its text there, or remove the row")
    return row


def _fault(name: str, cell: Any, row: Row) -> str:
    text = row[name]
    if _ERROR.fullmatch(text):
        letters = [*filter(str.isalpha, text)]
        if text[0] != "#" or text[1] == "#" or (letters and all(map(str.isupper, letters))):
            return "a spreadsheet's error or formula"
    if name in SENTENCES:
        # After a prefix, a number or True may be what a model should say.
        bare = "prefix" not in row and (not isinstance(cell, str) or _NO_SENTENCE.fullmatch(text))
        if bare or isinstance(cell, date | time | list | dict):
            return "no sentence"
    return ""


def _has_notes(row: Row) -> bool:
    """Whether a row with no sentences is more than a numbered line or a heading."""
    return any(plain(name) not in _GROUPS and not text.isdigit() for name, text in row.items())


def _fill_down(rows: Lines, source: str) -> None:
    """Merged cells are saved as a value and then blanks, as is a name that is written only once.

    Elsewhere than in the name of a group a blank may mean "none", as in a prefix or a note. So a
    user's column is filled only if it has the very blanks that such a name has.
    """
    present = [name for name in columns_in(rows) if name in _MAY_BE_MERGED or name not in NAMES]
    blanks = {name: _merged_lines(rows, name) for name in present}
    of_groups = [blanks[name] for name in present if plain(name) in _GROUPS]
    for name, merged in blanks.items():
        if plain(name) in _GROUPS or (name not in NAMES and merged and merged in of_groups):
            above = None
            for row in rows.values():
                if above and (row.get(name) in _DITTO or (merged and name not in row)):
                    row[name] = above
                above = row.get(name, above)
            _warn_of(merged, f"take their {name} from above, as under a merged cell", source)
        elif len(merged) >= len(rows) / 2:
            _warn_of(merged, f"have no {name}; if its cells were merged, fill them in", source)


def _merged_lines(rows: Lines, name: str) -> list[int]:
    """Those with a blank, unless the column begins with one or has a value twice running."""
    cells = [row.get(name) for row in rows.values()]
    running = [(cell, below) for cell, below in pairwise(cells) if cell and below]
    # Where each row has its own number, a blank is no part of the item above.
    if not cells[0] or any(cell == below or name == "pair_id" for cell, below in running):
        return []
    return [line for line, row in rows.items() if name not in row and SENTENCES[0] in row]


def _check_prefixes(rows: Lines, source: str) -> None:
    """A column that only repeats the start of the sentences would have a model read it twice."""
    given = [row for row in rows.values() if "prefix" in row]
    if given and all(row[name].startswith(row["prefix"]) for row in given for name in SENTENCES):
        notice = "%s: the sentences begin with their prefix, so that column is only kept, as %s."
        log.warning(notice, source, columns.move_aside(rows, "prefix"))


def _spell_alike(rows: Lines, name: str) -> None:
    """Names that differ by spacing, a last stop or a long word's capital are the first of them."""
    spellings: dict[str, str] = {}
    for row in (row for row in rows.values() if name in row):
        key = " ".join(unicodedata.normalize("NFKC", row[name]).rstrip(".").split())
        key = key[0].lower() + key[1:] if len(key) > 3 else key
        row[name] = spellings.setdefault(key, row[name])


def _choose_phenomena(rows: Lines) -> None:
    """Of two levels the finer is the phenomenon, and the one above it the category."""
    present = columns_in(rows)
    finer = next((name for name in present if plain(name) in ("uid", "paradigm")), "")
    if not finer or (finer != "UID" and "phenomenon" not in present):
        return
    levels = [(row[finer], row.get("phenomenon")) for row in rows.values() if finer in row]
    names = {name for name, _ in levels}
    numbered = len(names) == len(levels) > 1 and all(re.search(r"\d", name) for name in names)
    is_id = (numbered or all(map(str.isdigit, names))) and "category" not in present
    if is_id or len(names) < len({*levels}):
        return
    language = _published_language(rows, present) if "phenomenon" in present else ""
    for row in rows.values():
        if finer in row and not ("phenomenon" in row and "category" in row):
            if "phenomenon" in row:
                row["category"] = row["phenomenon"]
            row["phenomenon"] = row.pop(finer) if finer == "UID" else row[finer]
        if language:
            row["language"] = language


def _published_language(rows: Lines, present: list[str]) -> str:
    others = {*map(plain, present)} - {*SENTENCES, "phenomenon", "uid", "pair_id"}
    text = next(iter(rows.values()))[SENTENCES[0]]
    for language, (known, script) in _PUBLISHED.items():
        if others <= known and re.search(script, text) and (others or language == "Chinese"):
            return language
    return ""
