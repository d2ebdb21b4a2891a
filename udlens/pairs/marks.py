"""A linguist's marks of acceptability, which a model must not see: they would give the answer away.

A sign that both sentences have is part of the text, as it may be in a treebank. One that stands
before the bad sentence alone is removed. Any other leaves it open what was meant, and is refused.
"""

import re

from udlens._util.errors import FormatError
from udlens._util.tables import Row
from udlens.pairs.columns import SEGMENTED, SENTENCES

_STAR, _DOUBT = "[*＊∗⁎✱✗✘]", "[?？#＃%％]"
_SIGN = f"(?:{_STAR}|{_DOUBT}|[✓✔√])"
_MARK = re.compile(rf"(?:(?:{_SIGN}|[(\[]{_SIGN}+[)\]])[/\s]*)*")
_INSIDE = re.compile(rf"{_STAR}+|(?<=[\s(/]){_DOUBT}+(?=[^\W\d])")
#: As in *is/are and *(that), which stand for two sentences.
_CHOICE = re.compile(rf"{_STAR}\w+/\w+|\w+/{_STAR}\w+|{_STAR}\(\w[^()]*\)")


def remove_marks(row: Row, source: str, line: int) -> bool:
    """Whether it had any."""
    good, bad = given = [row[name] for name in SENTENCES]
    if not re.search(_SIGN, good + bad + row.get("sentence_counterfactual", "")):
        return False
    of_good, of_bad = map(_mark_of, given)
    # A form that was mined, here or for MultiBLiMP, may have signs, and words may move with theirs.
    mined = row.get("word_good", "") + row.get("word_bad", "") if "sent_id" in row else ""
    if re.search(_SIGN, forms := mined + row.get("swap_head", "")) and of_bad.strip() in forms:
        return False
    if "?" not in of_bad and _letters(good) == _letters(bad):
        return False
    if of_bad[1:].strip() and "?" not in of_bad and _letters(good) == _letters(bad[1:]):
        row[SENTENCES[1]] = bad[1:].strip()
        return True
    shared = of_good == of_bad or (of_bad.endswith(of_good) and "?" not in of_good)
    if not shared and (re.search(_STAR, of_good) or (re.search(_DOUBT, of_good) and not of_bad)):
        cause = f"the good sentence is marked {of_good.strip()}"
        raise FormatError(source, line, f"{cause}; swap the two sentences, or remove the mark")
    kept = of_good if shared else ""
    for name in row.keys() & {*SENTENCES, *SEGMENTED, "sentence_counterfactual"}:
        if (mark := _mark_of(row[name])) and mark.replace(" ", "") != kept.replace(" ", ""):
            row[name] = kept + row[name].removeprefix(mark)
    left = [row[name] for name in SENTENCES]
    inside = [sorted(_INSIDE.findall(text)) for text in left]
    choice = _CHOICE.findall(good) != _CHOICE.findall(bad) and not left[0][0] == left[1][0] == "("
    if choice or inside[0] != inside[1]:
        cause = "a mark such as * stands inside a sentence, where a model would score it as text"
        raise FormatError(source, line, f"{cause}; write out each sentence, with no marks in it")
    return left != given


def _mark_of(text: str) -> str:
    """Signs with nothing after them, as "?" may be after a prefix, are none."""
    return found[0] if (found := _MARK.match(text)) and found[0] != text else ""


def _letters(text: str) -> list[str]:
    return sorted("".join(text.casefold().split()))
