"""Words that know how their text was written, and are a plain list to whoever does not care."""

import copy
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from udlens.text.languages import language_of_file
from udlens.treebank.sentence import MISC, Sentence, multiword_tokens

Words = Sequence[str]
#: Where something starts and ends in a text, in characters.
Span = tuple[int, int]

#: How Unicode's names begin, for the scripts that put no spaces between words and for their marks.
_UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "FULLWIDTH", "BOPOMOFO", "YI ", "HIRAGANA", "KATAKANA"),
    *("HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI"),
    *("JAVANESE", "BALINESE", "BUGINESE", "ETHIOPIC WORDSPACE"),
)


class SpacedWords(list[str]):
    """`spaces[i]` says whether a space follows word i."""

    #: The first and last word and the form of each multiword token that its words do not spell.
    contractions: Sequence[tuple[int, int, str]] = ()
    #: The language that the name of the sentence's file gives.
    language: str | None = None
    #: If it is `remembering`: its pieces, by what cut it.
    cuts: dict[object, Any] | None = None

    def __init__(self, words: Iterable[str], spaces: Iterable[bool]) -> None:
        super().__init__(words)
        self.spaces = list(spaces)

    @classmethod
    def of(cls, sentence: Sentence) -> "SpacedWords":
        """The words of a multiword token are joined if they spell it: do + n't, but not de + el."""
        spaces, contractions = [_space_after(cell) for cell in sentence.column(MISC)], []
        for first, last, form, misc in multiword_tokens(sentence):
            spelled = "".join(sentence.forms[first : last + 1]) == form
            spaces[first:last] = [not spelled] * (last - first)
            spaces[last] &= _space_after(misc)
            if not spelled and form.strip() not in ("", "_"):
                contractions.append((first, last, form))
        words = cls(sentence.forms, spaces)
        words.contractions, words.language = contractions, language_of_file(sentence.source)
        return words


def remembering(words: SpacedWords) -> SpacedWords:
    """A copy that a transformer cuts only once, and that must therefore not be changed."""
    other = copy.copy(words)
    other.cuts = {}
    return other


def _space_after(misc: str) -> bool:
    return "SpaceAfter=No" not in misc.strip().split("|")


def joined_to_previous(words: Sequence[str]) -> list[bool]:
    """For each word, whether it follows the one before with no space. In a plain list none does."""
    if not isinstance(words, SpacedWords):
        return [False] * len(words)
    return [False, *(not space for space in words.spaces[:-1])]


def written(words: Sequence[str]) -> tuple[str, list[Span]]:
    """The sentence's text, and each word's span. The words of a contraction all span all of it."""
    contractions = words.contractions if isinstance(words, SpacedWords) else ()
    tokens = {first: (last, form) for first, last, form in contractions}
    joined, text = joined_to_previous(words), ""
    spans: list[Span] = []
    while (first := len(spans)) < len(words):
        last, form = tokens.get(first, (first, words[first]))
        text += form if joined[first] or not first else " " + form
        spans += [(len(text) - len(form), len(text))] * (last + 1 - first)
    return text, spans


@lru_cache(1 << 14)
def is_unspaced(character: str) -> bool:
    """Whether its script, like Chinese or Thai, does not show where a word ends."""
    return unicodedata.name(character, "").startswith(_UNSPACED)


def apparent_words(text: str) -> list[Span]:
    """What lies between spaces, with each character of an unspaced script on its own."""
    marked = "".join("\0" if is_unspaced(character) else character for character in text)
    return [word.span() for word in re.finditer(r"\0|[^\s\0]+", marked)]


def spans_of(words: Iterable[str], text: str) -> list[Span] | None:
    """Where each word is in the text, or None if they and white space do not spell it."""
    spans, end = [], 0
    for word in words:
        start = len(text) - len(text[end:].lstrip())
        if not text.startswith(word, start):
            return None
        end = start + len(word)
        spans.append((start, end))
    return None if text[end:].strip() else spans
