"""Any text as LaTeX that every engine sets with no package, and how wide it then is.

A character that pdfLaTeX lacks shows as its code point there, and as itself under XeLaTeX and
LuaLaTeX, which also set a right-to-left script in its own direction.
"""

import re
import unicodedata
from functools import cache

from PIL import ImageFont

from udlens._util.direction import is_right_to_left, letter_direction
from udlens.figures.vector import FONT_FOLDER

#: Where a line may break within a name if it must, and a space at which it may not.
BREAK, TIE = "\u200b", "\ue000"
_LETTERS = {
    **{character: f"\\{character}" for character in "#$%&_"},
    **{character: f"{{{character}}}" for character in "[]*"},  # a row's end would read them
    "\\": r"\textbackslash{}", "{": r"\{", "}": r"\}", "^": r"\^{}", "~": r"\~{}",
    "<": "$<$", ">": "$>$", "|": "$|$", '"': r"\texttt{\char34}", "`": r"\`{}",
    "±": r"$\pm$", "≥": r"$\geq$", "≤": r"$\leq$", "𝛽": r"$\beta$", "𝛾": r"$\gamma$",
    "−": "$-$", "·": r"$\cdot$", "…": r"\dots{}", "–": "--", "—": "---", "‘": "`{}", "’": "'{}",
    "“": "``{}", "”": "''{}", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}",
    "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}", "ł": r"\l{}", "Ł": r"\L{}", "ı": r"\i{}",
    BREAK: r"\penalty99{}", TIE: "~",
}  # fmt: skip
#: Combining marks, and the accents that every font encoding has.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
#: Over each character's `_kind`: what runs in one direction, with its marks and all between.
_SPANS = [re.compile(f"{kind}(?:[{kind}m ]*{kind})?m*") for kind in "LR"]
MACROS = r"""\providecommand{\udlenschar}[2]{\ifdefined\Umathcode#1\else{[U+#2]}\allowbreak\fi}%
\ifdefined\XeTeXversion\TeXXeTstate=1
\providecommand{\udlensdir}[2]{\leavevmode\ifcase#1 \beginL#2\endL\else\beginR#2\endR\fi}\fi
\ifdefined\textdirection\providecommand{\udlensdir}[2]{\leavevmode{\textdirection=#1 #2}}\fi
\providecommand{\udlensdir}[2]{#2}%"""
#: Latin, Greek and Cyrillic without combining marks, between any two of which a line may break.
_UNJOINED = "[!-~\u00a1-\u02ff\u0370-\u0482\u048a-\u052f]"
#: In ems: the widths that differ from the font's at the same place, and that of a code point.
_WIDTHS = {BREAK: 0, TIE: 0.34, " ": 0.34, "_": 0.78, "[": 0.28, "]": 0.28, "−": 0.78, "…": 1.4}
_CODE_POINT = 5.5
#: For kerning, and because the small sizes of XeLaTeX's font are wider for their em.
_SLACK = 1.07
#: A longer word, in ems, may break anywhere.
_LONGEST_WORD = 7


def _with_symbols(text: str) -> str:
    """β and γ are symbols where they stand alone, and letters in a Greek word."""
    alone = rf"(?<![\w{BREAK}])[βγ](?![\w{BREAK}])"
    return re.sub(alone, lambda letter: "𝛽𝛾"["βγ".index(letter[0])], text)


def escaped(text: str) -> str:
    text = _with_symbols(unicodedata.normalize("NFC", " ".join(text.split())))
    parts, backwards = [*map(_letter, text)], is_right_to_left(text)
    for span in () if text.isascii() else _SPANS[not backwards].finditer("".join(map(_kind, text))):
        parts[span.start()] = rf"\udlensdir{{{not backwards:d}}}{{{parts[span.start()]}"
        parts[span.end() - 1] += "}"
    letters = rf"\udlensdir{{1}}{{{''.join(parts)}}}" if backwards else "".join(parts)
    return letters.replace("--", "-{}-").replace("--", "-{}-") if "--" in text else letters


def _kind(character: str) -> str:
    """R or L by its direction, in which any digit is L; m for a mark, and otherwise a space."""
    if letter_direction(character) and not character.isdigit():
        return "R"
    return "L" if character.isalnum() else "m" if unicodedata.combining(character) else " "


def _letter(character: str) -> str:
    if character in _LETTERS:
        return _LETTERS[character]
    if character.isascii() and character.isprintable():
        return character
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{_ACCENTS[mark]}{{{base}}}"
        return base
    return (
        rf"\udlenschar{{{character if character.isprintable() else '?'}}}{{{ord(character):04X}}}"
    )


@cache
def _letter_width(character: str) -> float:
    if character in _WIDTHS:
        return _WIDTHS[character]
    if character in _LETTERS:
        return 0.85 if character in "%±𝛽&" else 1.05
    if "udlenschar" in _letter(character):
        return _CODE_POINT
    font = ImageFont.truetype(str(FONT_FOLDER / "cmr10.ttf"), 1000)
    return font.getlength(unicodedata.normalize("NFD", character)[0]) / 1000


def width(text: str) -> float:
    """In ems of an article's font, at most."""
    return _SLACK * sum(map(_letter_width, _with_symbols(text)))


def _is_long(word: str) -> bool:
    """As letters. A line may break after each code point anyway."""
    widths = (0.6 if own == _CODE_POINT else _SLACK * own for own in map(_letter_width, word))
    return sum(widths) > _LONGEST_WORD


def breakable(text: str) -> str:
    """On one line, with a `BREAK` between the parts of a long name, or else anywhere in it."""

    def spelled(part: str) -> str:
        joined = f"({_UNJOINED})(?={_UNJOINED})"
        return re.sub(joined, rf"\1{BREAK}", part) if _is_long(part) else part

    def broken(word: str) -> str:
        parts = re.split(r"(?<=[-_/:=+,.])(?=.)", word) if _is_long(word) else [word]
        return BREAK.join(map(spelled, parts))

    return " ".join(map(broken, unicodedata.normalize("NFC", text).replace(TIE, "\ufffd").split()))


def least_width(text: str) -> float:
    """Of the widest part of a `breakable` text that must stay on one line."""
    return min(_LONGEST_WORD, max(map(width, re.split(f"[ {BREAK}]", text))))
