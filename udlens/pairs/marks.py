"""A linguist's marks of acceptability, which a model must not see: they would give the answer away.

A sign that both sentences have is part of the text, as it may be in a treebank. One that stands
before the bad sentence alone is removed. Any other leaves it open what was meant, and is refused.
"""

import logging
import re

from udlens._util.errors import FormatError
from udlens._util.tables import Row
from udlens.pairs.columns import SEGMENTED, SENTENCES, Lines

log = logging.getLogger(__name__)

_STARS, _DOUBTS, _TICKS = "*＊∗⁎✱✗✘", "?？#＃%％", "✓✔√"
_SIGNS = f"[{_STARS}{_DOUBTS}{_TICKS}]"
_MARK = re.compile(rf"(?:(?:{_SIGNS}|\({_SIGNS}+\)|\[{_SIGNS}+\])[/\s]*)*")
#: A star anywhere, or a doubt before a word.
_INSIDE = re.compile(rf"[{_STARS}]+|(?<=[\s(/])[{_DOUBTS}]+(?=[^\W\d])")
#: As in *is/are, is/*are and *(that), which stand for two sentences.
_CHOICE = re.compile(rf"[{_STARS}]\w+/\w+|\w+/[{_STARS}]\w+|[{_STARS}]\(\w[^()]*\)")


def remove_marks(rows: Lines, source: str) -> None:
    if marked := sum(_remove_marks(row, source, line) for line, row in rows.items()):
        log.info("%s: a mark such as * is taken off %d pairs.", source, marked)


def _mark_of(text: str) -> str:
    """A sign with nothing after it, as "?" may be after a prefix, is none."""
    found = _MARK.match(text)
    return found[0] if found and found[0] != text else ""


def _remove_marks(row: Row, source: str, line: int) -> bool:
    """Whether it had any."""
    good, bad = (row[name] for name in SENTENCES)
    if not re.search(_SIGNS, good + bad + row.get("sentence_counterfactual", "")):
        return False
    mark_good, mark_bad = _mark_of(good), _mark_of(bad)
    if _is_reordered(good, bad) or _is_in_a_word(row, mark_bad):
        return False
    if len(mark_bad) > 1 and _is_reordered(good, bad[1:]):
        for name in {"sentence_bad", "segmented_bad"} & row.keys():
            row[name] = row[name].removeprefix(bad[0]).strip()
        return True
    shared = mark_good == mark_bad or (mark_bad.endswith(mark_good) and "?" not in mark_good)
    kept = mark_good if shared else ""
    outranked = mark_bad or mark_good.strip() in _TICKS
    if not shared and (not outranked or re.search(f"[{_STARS}]", mark_good)):
        cause = f"the good sentence is marked {mark_good.strip()}"
        raise FormatError(source, line, f"{cause}; swap the two sentences, or remove the mark")
    for name in (*SENTENCES, *SEGMENTED, "sentence_counterfactual"):
        mark = _mark_of(row.get(name, ""))
        if mark and "".join(mark.split()) != "".join(kept.split()):
            row[name] = kept + row[name].removeprefix(mark)
    inside = [sorted(_INSIDE.findall(row[name])) for name in SENTENCES]
    choices = [_CHOICE.findall(text) for text in (good, bad)]
    both_in_brackets = all(row[name].startswith("(") for name in SENTENCES)
    if inside[0] != inside[1] or (choices[0] != choices[1] and not both_in_brackets):
        cause = "a mark such as * stands inside a sentence, where a model would score it as text"
        raise FormatError(source, line, f"{cause}; write out each sentence, with no marks in it")
    return (good, bad) != tuple(row[name] for name in SENTENCES)


def _is_reordered(good: str, bad: str) -> bool:
    """Then a sign may have come to the front with the words that were moved."""
    return sorted("".join(good.casefold().split())) == sorted("".join(bad.casefold().split()))


def _is_in_a_word(row: Row, mark: str) -> bool:
    """Whether the signs are those of a form that was mined, here or for MultiBLiMP."""
    mined = row.get("word_good", "") + row.get("word_bad", "") if "sent_id" in row else ""
    words = mined + row.get("swap_head", "")
    return bool(re.search(_SIGNS, words)) and mark.strip() in words
