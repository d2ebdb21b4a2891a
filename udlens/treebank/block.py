"""The lines between two blank lines, checked many at a time, and made into one sentence."""

import re

from udlens._util.errors import FormatError
from udlens.treebank.columns import HEADER, STANDARD, Columns
from udlens.treebank.sentence import (
    DEPREL,
    DEPS,
    FORM,
    HEAD,
    ID,
    MAX_SENTENCE_WORDS,
    MAX_WORD_CHARACTERS,
    Sentence,
    check_limits,
)

_RANGE = re.compile(r"([1-9][0-9]{0,8})-([1-9][0-9]{0,8})")
_EMPTY_NODE = re.compile(r"[0-9]+\.[0-9]+")
_WORD_IDS = [str(word) for word in range(1, MAX_SENTENCE_WORDS + 1)]
#: A cell that no file can have, since its text is refused for a NUL.
_ROW_END = "\0"
_NEVER_EMPTY = ("ID", "FORM", "UPOS", "HEAD", "DEPREL")
_EMPTY_MEANS_NONE = ("LEMMA", "XPOS", "FEATS", "DEPS", "MISC")
_NAME_THEM = "name other columns in a first line such as '# global.columns = ID FORM UPOS'"


class Block:
    """`declared` is what the file's header names, or None for CoNLL-U's ten and any extra."""

    def __init__(self, source: str, first_line: int, declared: Columns | None) -> None:
        self.source, self.first_line, self.declared = source, first_line, declared
        self.lines: list[str] = []
        self.word_lines: list[int] = []
        self.forms: list[str] = []
        self.range_end = self.range_line = self.empty_nodes = 0
        #: The rows that go on past their last column, by their place in `lines`.
        self.long_rows: list[int] = []

    def is_only_header(self) -> bool:
        return not self.forms and len(self.lines) == 1 and bool(HEADER.match(self.lines[0]))

    def add_rows(self, rows: list[str]) -> None:
        """Each check is made on all rows at once, and on one at a time only if some row fails."""
        columns, done = self.declared or STANDARD, len(self.forms)
        id_place, form_place = columns.usual[ID], columns.usual[FORM] or 0
        cells, step = f"\t{_ROW_END}\t".join(rows).split("\t"), len(columns) + 1
        cells.append(_ROW_END)
        if cells[step - 1 :: step] != [_ROW_END] * len(rows) or not all(cells):
            for row in rows:
                fields = row.split("\t")
                if len(fields) != step - 1 or "" in fields:
                    row = self._mended(fields, columns)
                self._add(row, None if id_place is None else fields[id_place], fields[form_place])
            return
        ids = [None] * len(rows) if id_place is None else cells[id_place::step]
        forms = cells[form_place::step]
        if ids != _WORD_IDS[done : done + len(rows)] or max(map(len, forms)) > MAX_WORD_CHARACTERS:
            for row, identifier, form in zip(rows, ids, forms, strict=True):
                self._add(row, identifier, form)
            return
        self.word_lines += range(len(self.lines), len(self.lines) + len(rows))
        self.lines += rows
        self.forms += forms
        self.empty_nodes = 0

    def _add(self, row: str, identifier: str | None, form: str) -> None:
        number, word = self.first_line + len(self.lines), len(self.forms) + 1
        if identifier is None or identifier == str(word):
            check_limits(word, form, self.source, number)
            self.word_lines.append(len(self.lines))
            self.forms.append(form)
            self.empty_nodes = 0
        elif cause := self._other_id(identifier, word, number):
            raise FormatError(self.source, number, cause)
        self.lines.append(row)

    def _mended(self, fields: list[str], columns: Columns) -> str:
        """A row of another width or with empty cells, refused unless its meaning is plain."""
        if cause := self._row_fault(fields, columns):
            raise FormatError(self.source, self.first_line + len(self.lines), cause)
        for name in _EMPTY_MEANS_NONE:
            if (place := columns.place(name)) is not None and not fields[place].strip():
                fields[place] = "_"
        if len(fields) > len(columns):
            self.long_rows.append(len(self.lines))
        return "\t".join(fields)

    def _row_fault(self, fields: list[str], columns: Columns) -> str | None:
        if len(fields) == 1:
            return (
                f"the line has no tabs; separate the {len(columns)} columns with tabs, not "
                "spaces, or start a comment with #"
            )
        extra = any(cell.strip() for cell in fields[len(columns) :])
        if self.declared and (extra or len(fields) < len(columns)):
            return (
                f"the row has {len(fields)} columns, but global.columns names {len(columns)}; "
                "make them agree, with one tab between columns"
            )
        if len(fields) < len(columns):
            return (
                f"the row has {len(fields)} columns; CoNLL-U needs 10, separated by tabs "
                f"(or {_NAME_THEM})"
            )
        for name in _NEVER_EMPTY:
            if (place := columns.place(name)) is not None and not fields[place]:
                return f"the {name} column is empty; write _ for no value"
        if not self.declared and (extra or "" in fields[: len(columns)]) and _is_shifted(fields):
            return (
                f"the row has {len(fields)} columns, and HEAD is not the seventh; look for a stray "
                f"or missing tab, or {_NAME_THEM}"
            )
        return None

    def _other_id(self, identifier: str, word: int, number: int) -> str | None:
        """Take a multiword token or an empty node, or say what is wrong with the ID."""
        if identifier.partition("-")[0] == "1" and word > 1:
            return (
                f"ID {identifier} starts again inside a sentence; put a blank line "
                "between sentences"
            )
        if match := _RANGE.fullmatch(identifier):
            first, last = int(match[1]), int(match[2])
            if last < first:
                return f"the multiword range {identifier} runs backwards"
            if first != word:
                return f"the multiword range {identifier} must stand just before word {first}"
            if first <= self.range_end:
                return f"the multiword range {identifier} overlaps the one before it"
            self.range_end, self.range_line = last, number
            return None
        if _EMPTY_NODE.fullmatch(identifier):
            self.empty_nodes += 1
            expected = f"{word - 1}.{self.empty_nodes}"
            if identifier != expected:
                return f"the empty node {identifier} is out of order; here it must be {expected}"
            return None
        return (
            f"the ID is {identifier[:40]!r}, but word {word} comes next; number words 1, 2, 3, ..."
        )

    def finish(self, previous: Columns | None) -> Sentence:
        """The sentence. `previous` are the columns of the one before it in the file."""
        if not self.forms:
            cure = "comments must stand directly above a sentence, with no blank line"
            raise FormatError(self.source, self.first_line, f"no word follows; {cure}")
        if self.range_end > len(self.forms):
            cause = "the multiword range runs past the last word"
            raise FormatError(self.source, self.range_line, cause)
        columns = self.declared or (self._extra_columns(previous) if self.long_rows else STANDARD)
        for position in self.long_rows:
            self.lines[position] = "\t".join(self.lines[position].split("\t")[: len(columns)])
        opens = columns is not previous and columns != previous
        return Sentence(
            self.lines, self.word_lines, self.forms, self.source, self.first_line, columns, opens
        )

    def _extra_columns(self, previous: Columns | None) -> Columns:
        """Tell columns past the tenth, which every word must have, from tabs that trail a row."""
        width = min(self.lines[position].count("\t") for position in self.word_lines) + 1
        filled = {i: self.lines[i].rstrip().count("\t") + 1 for i in self.long_rows}
        widest = max(filled, key=filled.__getitem__)
        if filled[widest] > width:
            raise FormatError(
                self.source,
                self.first_line + widest,
                f"the row has {filled[widest]} columns, and another in its sentence has {width}; "
                "remove the stray tab, or give every word the same columns",
            )
        columns = Columns.numbered(width)
        if previous and columns == previous:  # the file has them, though here they may be empty
            return previous
        if filled[widest] <= len(STANDARD):
            return STANDARD
        if cause := columns.fault():
            raise FormatError(self.source, self.first_line + widest, cause)
        return columns


def _is_shifted(fields: list[str]) -> bool:
    """Whether a row shows that its first ten columns are not CoNLL-U's, as in CoNLL-2009."""
    if fields[HEAD] == "_":
        return fields[DEPREL].isdigit() or fields[DEPS].isdigit()
    return not fields[HEAD].isdigit()
