"""The one reader: CoNLL-U or pre-tokenised text in, sentences out, faults named by line."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

from udlens.errors import FormatError
from udlens.treebank.decoding import read_lines, source_name
from udlens.treebank.sentence import COLUMNS, FORM, ID, Sentence, check_limits

Format = Literal["auto", "conllu", "text"]

_RANGE = re.compile(r"([1-9][0-9]{0,8})-([1-9][0-9]{0,8})")
_EMPTY_NODE = re.compile(r"[0-9]+\.[0-9]+")
_CONLLU_NAME = re.compile(r"\.conll[ux]?(\.|$)", re.IGNORECASE)
_CONLLU_START = re.compile(
    r"# *(\w+( id)? *=|newdoc|newpar)"  # a metadata comment
    r"| *[0-9.-]+\t"  # a row
    r"|1(-[0-9]+)?([ ,;]+\S+){5}[ ,;]+([0-9]+|_)([ ,;]+\S+){3} *$"  # a row that lost its tabs
)


def read(path: str | Path, format: Format = "conllu") -> Iterator[Sentence]:
    """Stream the sentences of a file, or of standard input for `-`."""
    lines: Iterator[str] = read_lines(path)
    if format == "auto":
        format, lines = _sniff(Path(path).name, lines)
    return (parse_text if format == "text" else parse_conllu)(lines, source_name(path))


def _sniff(name: str, lines: Iterator[str]) -> tuple[Format, Iterator[str]]:
    if _CONLLU_NAME.search(name):
        return "conllu", lines
    seen = []
    for line in lines:
        seen.append(line)
        if _CONLLU_START.match(line) or line.count("\t") == 9:
            return "conllu", chain(seen, lines)
        if line.strip() and not line.startswith("#"):
            break
    return "text", chain(seen, lines)


def parse_text(lines: Iterable[str], source: str = "<text>") -> Iterator[Sentence]:
    """One sentence a line, with spaces or tabs between its words."""
    for number, line in enumerate(lines, 1):
        if words := [word for word in line.replace("\t", " ").split(" ") if word]:
            yield Sentence.from_words(words, source, number)


def parse_conllu(lines: Iterable[str], source: str = "<text>") -> Iterator[Sentence]:
    block = None
    for number, line in enumerate(lines, 1):
        if line and not line.isspace():
            block = block or _Block(source, number)
            block.add(line)
        elif block:
            yield block.finish()
            block = None
    if block:
        yield block.finish()


class _Block:
    """The lines of one sentence, checked as they arrive."""

    def __init__(self, source: str, first_line: int) -> None:
        self.source, self.first_line = source, first_line
        self.lines: list[str] = []
        self.word_lines: list[int] = []
        self.forms: list[str] = []
        self.range_end = self.range_line = self.empty_nodes = 0

    def add(self, line: str) -> None:
        if line[0] == "#":
            self.lines.append(line)
            return
        number = self.first_line + len(self.lines)
        fields = line.split("\t")
        if len(fields) != 10 or "" in fields:
            line = self._without_trailing_tabs(fields, number)
        word = len(self.forms) + 1
        if fields[ID] == str(word):
            check_limits(word, fields[FORM], self.source, number)
            self.word_lines.append(len(self.lines))
            self.forms.append(fields[FORM])
            self.empty_nodes = 0
        elif cause := self._other_id(fields[ID], word, number):
            raise FormatError(self.source, number, cause)
        self.lines.append(line)

    def _without_trailing_tabs(self, fields: list[str], number: int) -> str:
        while len(fields) > 10 and not fields[-1].strip():
            fields.pop()
        if len(fields) == 1:
            cause = (
                "the line has no tabs; separate the 10 columns with tabs, not "
                "spaces, or start a comment with #"
            )
        elif len(fields) != 10:
            cause = f"the row has {len(fields)} columns; CoNLL-U needs 10, separated by tabs"
        elif "" in fields:
            cause = f"the {COLUMNS[fields.index('')]} column is empty; write _ for no value"
        else:
            return "\t".join(fields)
        raise FormatError(self.source, number, cause)

    def _other_id(self, identifier: str, word: int, number: int) -> str | None:
        """Take a multiword token or an empty node, or say what is wrong with the ID."""
        if identifier.partition("-")[0] == "1" and word > 1:
            return (
                f"ID {identifier} starts again inside a sentence; put a blank line "
                f"between sentences"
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

    def finish(self) -> Sentence:
        if not self.forms:
            raise FormatError(
                self.source,
                self.first_line,
                "no word follows; comments must stand directly above a sentence, with no blank "
                "line",
            )
        if self.range_end > len(self.forms):
            raise FormatError(
                self.source, self.range_line, "the multiword range runs past the last word"
            )
        return Sentence(self.lines, self.word_lines, self.forms, self.source, self.first_line)
