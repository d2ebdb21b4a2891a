"""Noticing that text given as one tokenised sentence a line is really raw prose."""

import logging
import re
import unicodedata
from collections.abc import Sequence

log = logging.getLogger(__name__)

#: Tokenised text has the odd `etc.` too, so a verdict waits for this many words or the end.
SAMPLE_WORDS = 200
#: Of the marks that end a clause, the fraction that must cling to a word.
CLINGING = 0.5
#: Prose has a mark every ten words or so. Fewer than this are abbreviations, as in Thai.
MARKS_A_WORD = 0.02
_CLAUSE_MARKS = frozenset(",;:!?.…،؛؟۔।॥։።፣")
_WIDE_MARK = re.compile(r"\w[，。、！？；]")
_OTHER_SPACE = re.compile(r"[^\W\d]\S*[^\S\x1c-\x1f\x85\u2028\u2029]+\S")
_CLOSERS = "\"')]»”’"


class ProseWatch:
    """Warns once, judging the text in samples of some hundred words."""

    def __init__(self, source: str) -> None:
        self.source, self.warned = source, False
        self.words = self.free_marks = 0
        self.clinging: list[tuple[int, str]] = []

    def see(self, words: Sequence[str], line: int) -> None:
        if self.warned:
            return
        if len(words) == 1 and _OTHER_SPACE.search(words[0][:200]):
            space = next(character for character in words[0] if character.isspace())
            self._warn(
                f"line {line}: the line is read as one word, since it has "
                f"{unicodedata.name(space, 'another space')} and no plain space. Replace those "
                "with plain spaces, or pipe in a tokeniser's CoNLL-U (see docs/files.md)."
            )
        self.words += len(words)
        for place, word in enumerate(words, 1):
            if _CLAUSE_MARKS.issuperset(word) or word in "，。、！？；":
                self.free_marks += 1
            elif _has_clinging_mark(word, last=place == len(words)):
                self.clinging.append((line, word))
        if self.words >= SAMPLE_WORDS:
            self.finish()

    def finish(self) -> None:
        marks = len(self.clinging) + self.free_marks
        if len(self.clinging) > max(CLINGING * marks, MARKS_A_WORD * self.words):
            line, word = self.clinging[0]
            self._warn(
                f"line {line}: the text does not look tokenised, so {word[:40]!r} is read as one "
                "word and each line as one sentence. Give one sentence a line, with a space around "
                "each word and punctuation mark, or pipe in a tokeniser's CoNLL-U (see "
                "docs/files.md)."
            )
        self.words, self.free_marks, self.clinging = 0, 0, []

    def _warn(self, message: str) -> None:
        if not self.warned:
            log.warning("%s, %s", self.source, message)
        self.warned = True


def _has_clinging_mark(word: str, last: bool) -> bool:
    if _WIDE_MARK.search(word):
        return True
    word = word.rstrip(_CLOSERS)
    if len(word) < 2 or word[-1] not in _CLAUSE_MARKS or not any(map(str.isalpha, word)):
        return False
    abbreviation = word[-1] == "." and not last and (len(word) <= 5 or "." in word[:-1])
    return not abbreviation
