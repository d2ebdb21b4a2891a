"""A sentence that remembers its own lines, so that writing it gives every byte back."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from udlens.errors import FormatError

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)

MAX_SENTENCE_WORDS = 1000
MAX_WORD_CHARACTERS = 2000


@dataclass(frozen=True, slots=True)
class Sentence:
    """Raw CoNLL-U lines. Words are the rows with whole-number IDs."""

    lines: Sequence[str]
    word_lines: Sequence[int]  # where each word is in `lines`
    forms: Sequence[str]
    source: str = "<words>"
    first_line: int = 1

    @classmethod
    def from_words(cls, words: Sequence[str], source: str = "<words>", line: int = 1) -> "Sentence":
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
        """One value for each word."""
        return [self.lines[i].split("\t", column + 1)[column] for i in self.word_lines]

    @property
    def heads(self) -> list[int]:
        return [int(head) for head in self.column(HEAD)]

    def with_columns(self, columns: Mapping[int, Sequence[str]]) -> "Sentence":
        """A copy with these columns replaced on every word, and all else untouched."""
        lines = list(self.lines)
        for word, position in enumerate(self.word_lines):
            fields = lines[position].split("\t")
            for column, values in columns.items():
                fields[column] = values[word]
            lines[position] = "\t".join(fields)
        return replace(self, lines=lines)

    def with_misc(self, key: str, values: Iterable[object]) -> "Sentence":
        """A copy with `key=value` last in each word's MISC, in place of any earlier such entry."""
        cells = []
        for cell, value in zip(self.column(MISC), values, strict=True):
            entries = [] if cell.strip() == "_" else cell.split("|")
            kept = [entry for entry in entries if not entry.startswith(key + "=")]
            cells.append("|".join([*kept, f"{key}={value}"]))
        return self.with_columns({MISC: cells})

    def to_conllu(self) -> str:
        return "\n".join(self.lines) + "\n\n"

    def error(self, word: int, cause: str) -> FormatError:
        """An error that points at the line of a word (counted from 0)."""
        return FormatError(self.source, self.first_line + self.word_lines[word], cause)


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


def fingerprint(sentences: Iterable[Sentence], annotation: bool = False) -> str:
    """A hash of the words in order, or with `annotation` of their whole rows."""
    digest = hashlib.sha256()
    for s in sentences:
        parts = [s.lines[i] for i in s.word_lines] if annotation else s.forms
        digest.update("\t".join(parts).encode() + b"\n")
    return digest.hexdigest()[:32]
