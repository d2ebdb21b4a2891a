"""What turns one text into another, in whole words, and where that leaves a place in it."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import accumulate
from os.path import commonprefix
from typing import NamedTuple

from udlens.text.spacing import Span, is_unspaced

#: The Unicode categories of a word's characters.
_IN_WORDS = ("L", "M", "N", "Cf")


class Change(NamedTuple):
    """Some characters of a text, and what another text has in their place."""

    start: int
    end: int
    text: str

    def touches(self, span: Span) -> bool:
        return self.start < span[1] and span[0] < self.end


@cache
def _kind(character: str) -> str:
    """A space, `w` for part of a word, or `x` for a character that stands alone."""
    if character.isspace():
        return " "
    in_word = unicodedata.category(character).startswith(_IN_WORDS)
    return "w" if in_word and not is_unspaced(character) else "x"


def word_spans(text: str, pattern: str = "w+|x") -> list[Span]:
    return [word.span() for word in re.finditer(pattern, "".join(map(_kind, text)))]


def _tokens(text: str) -> list[str]:
    """The words and the white space between them."""
    return [text[start:end] for start, end in word_spans(text, "w+|x| +")]


def changes_between(text: str, other: str, breaks: Sequence[int] = ()) -> list[Change]:
    """What turns one text into the other, in whole words. Neighbours join, but not at `breaks`."""
    if text == other:
        return []
    old, new = _tokens(text), _tokens(other)
    starts = [0, *accumulate(map(len, old))]
    first = len(commonprefix([old, new]))
    last = len(commonprefix([old[first:][::-1], new[first:][::-1]]))
    old, new = old[first : len(old) - last], new[first : len(new) - last]
    if len(old) == len(new):
        blocks = [(i, i + 1, i, i + 1) for i in range(len(old)) if old[i] != new[i]]
    else:
        opcodes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        blocks = [opcode[1:] for opcode in opcodes if opcode[0] != "equal"]
    changes: list[Change] = []
    for i, j, k, m in blocks:
        change = Change(starts[first + i], starts[first + j], "".join(new[k:m]))
        if changes and changes[-1].end == change.start and change.start not in breaks:
            before = changes.pop()
            change = Change(before.start, change.end, before.text + change.text)
        changes.append(change)
    return changes


def around_target(text: str, target: Change, other: str) -> tuple[list[Change], bool]:
    """A counterfactual's changes on either side of the target, and whether it can be found there.

    A user's counterfactual may have either form at the target, or a third.
    """
    span, (start, end, bad) = target[:2], target
    every = changes_between(text, other, span)
    changes = [change for change in every if not change.touches(span)]
    if other in (after_changes(text, changes), after_changes(text, [*changes, target])):
        return changes, True
    # The words do not line up one to one, as those of *A dog barks* and *Dogs bark* do not.
    edges = {edge for word in word_spans(other) for edge in word}
    forms = (
        m.span() for form in (text[start:end], bad) for m in re.finditer(re.escape(form), other)
    )
    options = [
        changes_between(text[:start], other[:first])
        + [Change(end + i, end + j, new) for i, j, new in changes_between(text[end:], other[last:])]
        for first, last in forms
        if edges >= {first, last}
    ]
    touching = [change for change in every if change.touches(span)]
    third = all(change[:2] == span and is_another_form(text, change) for change in touching)
    best = min(options + ([every] if third else []), key=_size, default=every)
    return (changes, third) if best is every else (best, True)


def _size(changes: Sequence[Change]) -> int:
    return sum(end - start + len(new) for start, end, new in changes)


def on_words(text: str, span: Span) -> Span:
    """Without white space at its ends. If it has no word, the one before it, or else the first."""
    start, end = span
    if inside := text[start:end].strip():
        return (start := text.index(inside, start)), start + len(inside)
    words = word_spans(text)
    return max((word for word in words if word[1] <= start), default=words[0])


def after_changes(text: str, changes: Sequence[Change]) -> str:
    for start, end, new in sorted(changes, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def moved(place: int, changes: Sequence[Change]) -> int:
    """Where a place in a text is after the changes. One inside a change goes to its end."""
    for start, end, new in sorted(changes, reverse=True):
        place = place if place <= start else start + len(new) + max(0, place - end)
    return place


def is_another_form(text: str, change: Change) -> bool:
    """Whether it leaves a word there, and adds or removes no space and no punctuation."""
    old, new = (
        [c for c in side if not unicodedata.category(c).startswith(_IN_WORDS)]
        for side in (text[change.start : change.end], change.text)
    )
    return bool(change.text) and old == new
