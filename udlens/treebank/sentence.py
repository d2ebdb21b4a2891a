"""A sentence that remembers its own lines, so that writing it gives every byte back."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from udlens._util.errors import FormatError, UdlensError
from udlens.treebank.columns import COLUMNS, HEADER, STANDARD, Columns

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(len(COLUMNS))

#: The head of a word whose HEAD is `_`.
UNKNOWN_HEAD = -1
MAX_SENTENCE_WORDS = 1000
MAX_WORD_CHARACTERS = 2000
_RANGE = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_SENT_ID = re.compile(r"#\s*sent_id\s*=\s*(.*\S)")


@dataclass(frozen=True, slots=True)
class Sentence:
    """Raw CoNLL-U lines. Words are the rows with whole-number IDs.

    A column is asked for by its usual number (`UPOS`) or by name, wherever the file has it.
    """

    lines: Sequence[str]
    word_lines: Sequence[int]  # where each word is in `lines`
    forms: Sequence[str]
    source: str = "<words>"
    first_line: int = 1
    columns: Columns = STANDARD
    #: Whether a header for `columns` belongs above this sentence, as above a file's first.
    opens: bool = field(default=True, compare=False)
    #: The columns that have been asked for, each as one string, which takes little memory.
    _joined: dict[int, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_words(cls, words: Sequence[str], source: str = "<words>", line: int = 1) -> "Sentence":
        """A sentence with these forms and no annotation."""
        if not words:
            raise FormatError(source, line, "a sentence needs at least one word")
        for number, word in enumerate(words, 1):
            if not isinstance(word, str) or not word or "\t" in word or "\n" in word:
                raise FormatError(
                    source, line, f"word {number} is {word!r}; give text with no tab or line break"
                )
            check_limits(number, word, source, line)
        lines = [f"{number}\t{word}" + "\t_" * 8 for number, word in enumerate(words, 1)]
        return cls(lines, range(len(words)), list(words), source, line)

    def __len__(self) -> int:
        return len(self.forms)

    def column(self, column: int) -> list[str]:
        """One value for each word. A column that the file lacks is `_` throughout."""
        place = self.columns.usual[column]
        if place is None:
            return [str(i) if column == ID else "_" for i in range(1, len(self) + 1)]
        return self._cells(place)

    def has_column(self, name: str) -> bool:
        return self.columns.place(name) is not None

    def named(self, name: str) -> list[str]:
        """One value for each word, from a CoNLL-U Plus column or one past the tenth, as "11"."""
        place = self.columns.place(name)
        if place is None:
            raise UdlensError(
                f"{self.source} has no column {name}, only {' '.join(self.columns.names)}; "
                "name one of those, or name the file's columns in a '# global.columns =' line"
            )
        return [cell.strip(" ") or "_" for cell in self._cells(place)]

    def _cells(self, place: int) -> list[str]:
        if joined := self._joined.get(place):
            return joined.split("\t")
        lines, cuts = self.lines, place + 1
        cells = [lines[i].split("\t", cuts)[place] for i in self.word_lines]
        self._joined[place] = "\t".join(cells)
        return cells

    @property
    def heads(self) -> list[int]:
        return [UNKNOWN_HEAD if head == "_" else int(head) for head in self.column(HEAD)]

    @property
    def sent_id(self) -> str:
        """It is empty if no comment gives one."""
        return next((found[1] for line in self.lines if (found := _SENT_ID.match(line))), "")

    def with_columns(self, columns: Mapping[int, Sequence[str]]) -> "Sentence":
        """A copy with these columns replaced on every word, and all else untouched."""
        places = self.columns.usual
        if missing := [COLUMNS[column] for column in columns if places[column] is None]:
            return self._widened(missing).with_columns(columns)
        return self._with({places[column] or 0: values for column, values in columns.items()})

    def with_named(self, name: str, values: Sequence[str]) -> "Sentence":
        """A copy with this column replaced, or added last and to the header if it is new."""
        sentence = self if self.has_column(name) else self._widened([name])
        return sentence._with({sentence.columns.place(name) or 0: values})

    def _with(self, placed: Mapping[int, Sequence[str]]) -> "Sentence":
        lines, cuts = list(self.lines), max(placed, default=0) + 1
        rows = [lines[position].split("\t", cuts) for position in self.word_lines]
        for place, values in placed.items():
            for cells, value in zip(rows, values, strict=True):
                cells[place] = value
        for position, cells in zip(self.word_lines, rows, strict=True):
            lines[position] = "\t".join(cells)
        return Sentence(
            lines,
            self.word_lines,
            self.forms,
            self.source,
            self.first_line,
            self.columns,
            self.opens,
        )

    def _widened(self, names: Sequence[str]) -> "Sentence":
        columns, words = Columns((*self.columns.names, *names)), set(self.word_lines)
        lines = []
        for position, line in enumerate(self.lines):
            if position in words or not is_comment(line, self.columns):
                line += "\t_" * (len(columns) - 1 - line.count("\t"))
            elif HEADER.match(line):
                line = columns.header()
            lines.append(line)
        if self.opens and columns.header() not in lines:
            lines.insert(0, columns.header())
        return replace(self._with_lines(lines), columns=columns)

    def _with_lines(self, lines: Sequence[str]) -> "Sentence":
        """Lines may have come or gone above the rows. Errors still name the input's lines."""
        added = len(lines) - len(self.lines)
        word_lines = [position + added for position in self.word_lines]
        return replace(self, lines=lines, word_lines=word_lines, first_line=self.first_line - added)

    def with_misc(self, key: str, values: Iterable[object]) -> "Sentence":
        """A copy with `key=value` last in each word's MISC, in place of any earlier such entry."""
        cells, start = [], key + "="
        for cell, value in zip(self.column(MISC), values, strict=True):
            kept = [] if cell.strip() == "_" else [cell]
            if start in cell:
                kept = [entry for entry in cell.split("|") if not entry.startswith(start)]
            kept.append(f"{start}{value}")
            cells.append("|".join(kept))
        return self.with_columns({MISC: cells})

    def with_comments(self, values: Mapping[str, object]) -> "Sentence":
        """A copy with `# key = value` last above its rows, in place of any earlier such line.

        A value of None only takes the earlier line away.
        """
        above = list(takewhile(lambda line: is_comment(line, self.columns), self.lines))
        kept = [line for line in above if line[1:].partition("=")[0].strip() not in values]
        kept += [f"# {key} = {value}" for key, value in values.items() if value is not None]
        return self._with_lines([*kept, *self.lines[len(above) :]])

    def rows(self) -> list[str]:
        """The words as plain CoNLL-U rows, whatever columns their file has."""
        if self.columns == STANDARD:
            return [self.lines[i] for i in self.word_lines]
        cells = zip(*map(self.column, range(len(COLUMNS))), strict=True)
        return ["\t".join(row) for row in cells]

    def to_conllu(self) -> str:
        """Its lines, with the blank line that ends a sentence."""
        return "\n".join(self.lines) + "\n\n"

    def error(self, word: int, cause: str) -> FormatError:
        """An error that points at the line of a word (counted from 0)."""
        return FormatError(self.source, self.first_line + self.word_lines[word], cause)


def is_comment(line: str, columns: Columns) -> bool:
    """Where ID does not come first, a row too may start with #. Its tabs tell it apart."""
    if not line.startswith("#"):
        return False
    could_be_row = "\t" in line and line.count("\t") == len(columns) - 1
    return columns.usual[ID] == 0 or not could_be_row


def multiword_tokens(sentence: Sentence) -> Iterator[tuple[int, int, str, str]]:
    """Each one's first and last word, counted from 0, and its own FORM and MISC."""
    if len(sentence.lines) == len(sentence):
        return
    id_place, form_place, misc_place = (sentence.columns.usual[c] for c in (ID, FORM, MISC))
    for line in sentence.lines:
        cells: dict[int | None, str] = dict(enumerate(line.split("\t")))
        if span := _RANGE.fullmatch(cells.get(id_place, "")):
            first, last = int(span[1]) - 1, int(span[2]) - 1
            if 0 <= first < last < len(sentence):
                yield first, last, cells.get(form_place, "_"), cells.get(misc_place, "_")


def check_limits(number: int, form: str, source: str, line: int) -> None:
    if number > MAX_SENTENCE_WORDS:
        raise FormatError(
            source, line, f"the sentence passes the limit of {MAX_SENTENCE_WORDS} words; split it"
        )
    if len(form) > MAX_WORD_CHARACTERS:
        raise FormatError(
            source,
            line,
            f"a word of {len(form)} characters passes the limit of {MAX_WORD_CHARACTERS}; "
            "shorten or split it",
        )


def fingerprint(
    sentences: Iterable[Sentence], annotation: bool = False, named: Sequence[str] = ()
) -> str:
    """A hash of the words in order, or with `annotation` of their ten usual columns.

    Other columns count only if they are `named`, as those that a run learns should be.
    """
    digest = hashlib.sha256()
    for s in sentences:
        parts = s.rows() if annotation else list(s.forms)
        for name in named:
            parts += s.named(name)
        digest.update("\t".join(parts).encode() + b"\n")
    return digest.hexdigest()[:32]
