"""Records as pairs, by one set of rules for a file's lines, a DataFrame's rows and mined pairs."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, time
from typing import Any

from udlens._util.errors import FormatError, UdlensError
from udlens._util.tables import Row, grouped
from udlens.pairs import columns
from udlens.pairs.columns import EXPECTED, NAMES, SENTENCES
from udlens.pairs.marks import remove_marks
from udlens.storage.runs import columns_of

log = logging.getLogger(__name__)

_GROUPS = ("language", "category", "phenomenon", "UID")
#: The language of the sets that have two levels, and a script that shows a table to be one.
_RUBLIMP, _SLING_AND_ZHOBLIMP = ("Russian", "[А-я]"), ("Chinese", "^(?!.*[ぁ-ヿ]).*[一-鿿]")
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "-")
#: As #VALUE!, #¡VALOR! and #Н/Д are. Unlike a hashtag, the group must be in capitals.
_ERROR = re.compile(r"#([¡¿]?[\w/.]+ ?[!?]?)|#{3,}|Err:\d+|=\$?[A-Z.]+[($\d].*")
#: A number, a date, a truth value, or a sign that the cell is empty.
_NO_SENTENCE = re.compile(r"-?\d[\d.,:/%-]*|[*?#%–—-]+|TRUE|FALSE|True|False|N/?A|n/a|NaN|nan|NULL")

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

    @property
    def place(self) -> str:
        """Where a user can look it up. A pair that was mined is in no file."""
        if self.source.startswith("<") and (sentence := self.about.get("sent_id")):
            return f"sentence {sentence}"
        return f"{self.source}, line {self.line}"


def pairs_of(records: Iterable[Numbered], source: str, name: str) -> list[Pair]:
    """`name` is the phenomenon of a record that gives none."""
    given = {line: _row(record, source, line) for line, record in records}
    rows = {line: row for line, row in given.items() if SENTENCES[0] in row}
    if not rows:
        raise UdlensError(f"{source} has no pairs; give some, as {EXPECTED}")
    noted = [k for k in given if k not in rows and not all(map(str.isdigit, given[k].values()))]
    warn_of(noted, "have no sentences, and are left out", source)
    if marked := sum(remove_marks(row, source, line) for line, row in rows.items()):
        log.info("%s: a mark such as * is taken off %d pairs.", source, marked)
    if not columns.is_results(columns_of([*rows.values()])):
        _name_groups([*rows.values()])
    for column in ("phenomenon", "category", "language"):
        _check_groups(rows, column, source)
    prefixed = [row for row in rows.values() if "prefix" in row]
    if prefixed and all(r[key].startswith(r["prefix"]) for r in prefixed for key in SENTENCES):
        _move_aside(rows, "prefix", f"{source}: the sentences begin with their prefix")
    for column in columns_of([*rows.values()]):
        if column not in NAMES or column in columns.COUNTS + columns.NUMBERS:
            _read_numbers(rows, column, source)
    return [_pair(row, name, source, line) for line, row in rows.items()]


def _pair(row: Row, name: str, source: str, line: int) -> Pair:
    good, bad, phenomenon = *map(row.pop, SENTENCES), row.pop("phenomenon", name)
    others = (row.pop(key, "") for key in ("language", "prefix", "sentence_counterfactual"))
    return Pair(good, bad, phenomenon, row, source, line, *others)


def warn_of(lines: list[int], what: str, source: str) -> None:
    if lines:
        log.warning("%s, from line %d: %d of the rows %s.", source, lines[0], len(lines), what)


def _row(record: Mapping[str, Any], source: str, line: int) -> Row:
    """Its cells as text, without the empty ones. It has both sentences, or neither."""
    names = columns.names_of((*record,))
    cells = {names[key]: cell for key, cell in record.items()}
    row = {name: text for name, cell in cells.items() if (text := columns.text_of(cell))}
    if not cells.keys() >= {*SENTENCES} or len(row.keys() & {*SENTENCES}) == 1:
        cause = f"a pair needs two texts, as {EXPECTED}"
        raise FormatError(source, line, f"{cause}; fill them in, or remove the row")
    if re.search("[\ud800-\udfff]", "".join([*row, *row.values()])):
        raise FormatError(source, line, "a text has half of a UTF-16 character; remove that")
    for name in (*SENTENCES, "prefix", "sentence_counterfactual", *_GROUPS):
        if name in row and SENTENCES[0] in row and (fault := _fault(name, cells[name], row)):
            cause = f"{name} is {row[name][:40]!r}, which is {fault}"
            raise FormatError(source, line, f"{cause}; put its text there, or remove the row")
    spelled = {key: unicodedata.normalize("NFC", row[key]).split() for key in row.keys() & _GROUPS}
    return row | {key: " ".join(words) for key, words in spelled.items()}


def _fault(name: str, cell: Any, row: Row) -> str:
    if (error := _ERROR.fullmatch(row[name])) and (error[1] or "A").isupper():
        return "a spreadsheet's error or formula"
    if name not in SENTENCES:
        return "a ditto mark" if row[name] in ('"', "''", "〃", "”") else ""
    # After a prefix, a number or True may be what a model should say.
    bare = "prefix" not in row and (not isinstance(cell, str) or _NO_SENTENCE.fullmatch(row[name]))
    return "no sentence" if bare or isinstance(cell, date | time | list | dict) else ""


def _name_groups(rows: list[Row]) -> None:
    """Of two levels the finer is the phenomenon, and the one above it the category."""
    present = {columns.plain(name): name for name in columns_of(rows)}
    finer = present.get("uid") or present.get("paradigm", "")
    levels = [(row[finer], row["phenomenon"]) for row in rows if {finer, "phenomenon"} <= {*row}]
    names = {name for name, _ in levels}
    numbered = len(names) == len(levels) > 1 and all(re.search(r"\d", name) for name in names)
    nested = len(names) == len({*levels}) and not numbered and not all(map(str.isdigit, names))
    language = ""
    if nested := nested and "category" not in present:
        language, script = _RUBLIMP if "source_word" in present else _SLING_AND_ZHOBLIMP
        language = language if all(re.search(script, r[SENTENCES[0]]) for r in rows) else ""
    for row in rows:
        if nested and finer in row and "phenomenon" in row:
            row["category"], row["phenomenon"] = row["phenomenon"], row[finer]
        if "UID" in row and row.setdefault("phenomenon", row["UID"]) == row["UID"]:
            del row["UID"]
        if named := columns.language_name(row.get("language", language)):
            row["language"] = named


def _check_groups(rows: dict[int, Row], column: str, source: str) -> None:
    if len(lacking := [line for line in rows if column not in rows[line]]) < len(rows):
        warn_of(lacking, f"have no {column}, and so form a group of their own", source)
    names = dict.fromkeys(row[column] for row in rows.values() if column in row)
    alike = grouped(names, lambda name: unicodedata.normalize("NFKC", name).casefold().rstrip("."))
    for one, other, *_ in (spellings for spellings in alike.values() if spellings[1:]):
        log.warning(
            "%s: %r and %r are kept apart; if they are one, spell them alike.", source, one, other
        )


def _move_aside(rows: dict[int, Row], name: str, cause: str) -> None:
    other = columns.set_aside(name, columns_of([*rows.values()]))
    log.warning("%s, so that column is only kept as text, under %s.", cause, other)
    for row in (row for row in rows.values() if name in row):
        row[other] = row.pop(name)


def _read_numbers(rows: dict[int, Row], name: str, source: str) -> None:
    """A column becomes numbers if all of it does. Named distances are a column of the user's."""
    cells = {line: row[name] for line, row in rows.items() if name in row}
    values = {t: columns.number_of(name, t) for t in {*cells.values()} if t.lower() not in _MISSING}
    if unread := [line for line, text in cells.items() if values.get(text, 0) is None]:
        if name in NAMES:
            _move_aside(
                rows, name, f"{source}, line {unread[0]}: {name} is {cells[unread[0]][:40]!r}"
            )
    elif values or name in NAMES:
        for line, text in cells.items():
            rows[line][name] = values.get(text)
            if text not in values:
                del rows[line][name]
