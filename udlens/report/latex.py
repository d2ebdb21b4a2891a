"""Tables as LaTeX that any engine compiles with no package, whatever their text holds.

A file is one `tabular`, to `\\input` in a paper's own `table`. It uses booktabs' rules if they
are loaded. A character that pdfLaTeX lacks shows as its code point there, and as itself under
XeLaTeX and LuaLaTeX, which also set a right-to-left script in its own direction.
"""

import re
import unicodedata
from collections.abc import Mapping

from udlens._util.direction import is_right_to_left, letter_direction
from udlens.report.blocks import Table
from udlens.report.cells import Cell, Column
from udlens.report.layout import Layout

_LETTERS = {
    **{character: f"\\{character}" for character in "#$%&_"},
    **{character: f"{{{character}}}" for character in "[]*"},  # a row's end would read them
    "\\": r"\textbackslash{}", "{": r"\{", "}": r"\}", "^": r"\^{}", "~": r"\~{}",
    "<": "$<$", ">": "$>$", "|": "$|$", '"': r"\texttt{\char34}", "`": r"\`{}",
    "±": r"$\pm$", "≥": r"$\geq$", "≤": r"$\leq$", "β": r"$\beta$", "γ": r"$\gamma$",
    "·": r"$\cdot$", "…": r"\dots{}", "–": "--", "—": "---", "‘": "`{}", "’": "'{}",
    "“": "``{}", "”": "''{}", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}",
    "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}", "ł": r"\l{}", "Ł": r"\L{}", "ı": r"\i{}",
    "\u200b": r"\allowbreak{}",
}  # fmt: skip
#: Combining marks, and the accents that every font encoding has.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
_RULES = "".join(rf"\providecommand{{\{name}rule}}{{\hline}}" for name in ("top", "mid", "bottom"))
_MACROS = r"""\providecommand{\udlenschar}[2]{\ifdefined\Umathcode#1\else{[U+#2]}\allowbreak\fi}%
\ifdefined\XeTeXversion\TeXXeTstate=1
\providecommand{\udlensdir}[2]{\mbox{\ifcase#1 \beginL#2\endL\else\beginR#2\endR\fi}}\fi
\ifdefined\textdirection\providecommand{\udlensdir}[2]{\mbox{\textdirection=#1 #2}}\fi
\providecommand{\udlensdir}[2]{#2}%"""
#: A wrapped cell has at most four lines, so that a table of them stays on its page.
_WRAPPED = r"""\providecommand{\udlenscell}[2]{\parbox[t]{#1}{\raggedright\vbadness=10000
\setbox0\vbox{\strut#2\strut}\ifdim\ht0>4\baselineskip
\setbox2\vsplit0 to3\baselineskip\unvbox2\hbox{\strut\dots}\else\unvbox0\fi}}%"""
#: Latin, Greek and Cyrillic without combining marks, between any two of which a line may break.
_UNJOINED = "[!-~\u00a1-\u02ff\u0370-\u0482\u048a-\u052f]"
#: Over each character's `_kind`: what runs in one direction, with its marks and all between.
_SPANS = [re.compile(f"{kind}(?:[{kind}m ]*{kind})?m*") for kind in "LR"]
_DOCUMENT = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{graphicx}
\setlength{\parindent}{0pt}
\newsavebox{\tablebox}
\newcommand{\fitted}[1]{%
  \sbox{\tablebox}{\input{#1}}%
  \ifdim\wd\tablebox>\linewidth\sbox{\tablebox}{\resizebox{\linewidth}{!}{\usebox{\tablebox}}}\fi
  \ifdim\ht\tablebox>.42\textheight
    \sbox{\tablebox}{\resizebox{!}{.42\textheight}{\usebox{\tablebox}}}\fi
  \par\medskip\usebox{\tablebox}\par}
"""


def escaped(text: str) -> str:
    text = unicodedata.normalize("NFC", " ".join(text.split()))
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


def _breakable(text: str, ems: int) -> str:
    """A name too long for a line may break at a zero-width space after any of its characters."""
    return re.sub(f"{_UNJOINED}{{{3 * ems // 2},}}", lambda name: "\u200b".join(name[0]), text)


def _cell(cell: Cell, column: Column) -> str:
    text = escaped(_breakable(cell.text, column.width) if column.width else cell.text)
    if cell.number is not None:
        text = re.sub("(?<!e)-", "$-$", text)
    text = rf"\textbf{{{text}}}" if cell.strong else text
    if column.width:
        text = rf"\udlenscell{{{column.width}em}}{{{text}}}"
    return f"{text} {column.bits(cell)}".strip()


def layout(table: Table) -> Layout:
    headings = 2 if any(column.unit for column in table.columns) else 1
    columns = [
        [escaped(column.name), escaped(column.shown_unit)][:headings]
        + [_cell(row[number], column) for row in table.rows]
        for number, column in enumerate(table.columns)
    ]
    about = f"% {escaped(table.title)}. {escaped(table.caption)}"
    wrapped = [_WRAPPED] if any(column.width for column in table.columns) else []
    opening = "\n".join([about, _RULES + "%", _MACROS, *wrapped, r"\begin{tabular}{"])
    frame = opening, "}\n\\toprule\n", "\\midrule\n", "\\bottomrule\n\\end{tabular}%\n"
    alignments = "".join("r" if table.is_numeric(number) else "l" for number in range(len(columns)))
    return Layout(columns, headings, " & ", " \\\\\n", frame, alignments)


def tabular(table: Table) -> str:
    """The columns that the page shows at first. The CSV file has them all."""
    return layout(table).text([n for n, column in enumerate(table.columns) if not column.switch])


def document(tables: Mapping[str, Table]) -> str:
    """One file that typesets the tables, given by the names of their own files."""
    parts = [
        rf"\subsection*{{{escaped(table.title)}}}{escaped(table.caption)}\fitted{{{name}}}"
        for name, table in tables.items()
    ]
    return "\n".join([_DOCUMENT + _MACROS, r"\begin{document}", *parts, r"\end{document}", ""])
