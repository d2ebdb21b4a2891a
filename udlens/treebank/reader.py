"""The one reader: CoNLL-U or pre-tokenised text in, sentences out, faults named by line."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Literal

from udlens._util.errors import FormatError
from udlens.treebank.block import Block
from udlens.treebank.columns import HEADER, STANDARD, Columns
from udlens.treebank.decoding import read_lines, source_name
from udlens.treebank.prose import ProseWatch
from udlens.treebank.sentence import Sentence, is_comment

Format = Literal["auto", "conllu", "text"]

#: The most rows that are held unchecked, since a wrong file may have no blank line.
_RUN_ROWS = 256
_CONLLU_NAME = re.compile(r"\.conll(u|x|up)?(\.|$)", re.IGNORECASE)
_CONLLU_START = re.compile(
    r"# *(\w+( id)? *=|newdoc|newpar|global\.columns *=)"  # a metadata comment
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
    watch, opens = ProseWatch(source), True
    for number, line in enumerate(lines, 1):
        if words := [word for word in line.replace("\t", " ").split(" ") if word]:
            watch.see(words, number)
            yield replace(Sentence.from_words(words, source, number), opens=opens)
            opens = False
    watch.finish()


def parse_conllu(
    lines: Iterable[str],
    source: str = "<text>",
    on_fault: Callable[[FormatError], None] | None = None,
) -> Iterator[Sentence]:
    """CoNLL-U, CoNLL-X or CoNLL-U Plus. A faulty sentence is skipped if `on_fault` returns."""
    header = _Header(source)
    block: Block | None = None
    previous: Columns | None = None
    skipping = False
    for number, run in _runs(chain(lines, [""])):
        line = run[0]
        blank = not line or line.isspace()
        if not blank and line[0] == "#":
            header.take(line, number)
        try:
            if blank and block and block.is_only_header():
                block.first_line += 1  # it waits for its sentence, as if it stood just above
            elif blank:
                finished, block, skipping = block, None, False
                if finished:
                    sentence = finished.finish(previous)
                    previous = sentence.columns
                    yield sentence
            elif not skipping:
                block = block or Block(source, number, header.declared)
                if line[0] == "#" and is_comment(line, header.declared or STANDARD):
                    block.lines.append(line)
                    continue
                if header.untried_line and not block.forms:
                    header.try_on(line)
                    block.declared = header.declared
                block.add_rows(run)
        except FormatError as fault:
            if on_fault is None:
                raise
            on_fault(fault)
            block, skipping = None, not blank


def _runs(lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    """Rows that follow one another together, and any other line alone, with the first's number."""
    number = 1
    for line in lines:
        run, fault = [line], None
        if not line.strip() or line[0] == "#":
            yield number, run
            number += 1
            continue
        try:
            run.extend(islice(takewhile(str.strip, lines), _RUN_ROWS - 1))
        except FormatError as error:  # the rows above it may have an earlier one
            fault = error
        if min(run)[0] > "#":  # so none is a comment
            yield number, run
        else:
            yield from enumerate(([row] for row in run), number)
        number += len(run)
        if fault:
            raise fault
        if len(run) < _RUN_ROWS:  # `takewhile` has used up a blank line
            yield number, [""]
            number += 1


@dataclass
class _Header:
    """The columns that a file's last header named."""

    source: str
    declared: Columns | None = None
    #: The header's line, until a row has shown whether it is true of the file.
    untried_line: int = 0

    def take(self, line: str, number: int) -> None:
        if match := HEADER.match(line):
            self.declared, self.untried_line = Columns(tuple(match[1].split())), number

    def try_on(self, row: str) -> None:
        """A file that was cut back to CoNLL-U often keeps a header that is no longer true."""
        assert self.declared is not None
        usual = row.startswith(("1\t", "1-", "0.1\t")) and row.rstrip().count("\t") == 9
        fits = row.count("\t") + 1 == len(self.declared) or len(self.declared) == len(STANDARD)
        if self.declared == STANDARD or (usual and not fits):
            self.declared = None
        elif cause := self.declared.fault():
            raise FormatError(self.source, self.untried_line, cause)
        self.untried_line = 0
