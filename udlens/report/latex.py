"""Tables as LaTeX that any engine compiles with no package, whatever their text holds.

A file is one `tabular`, to `\\input` in a paper's own `table`. It uses booktabs' rules if they
are loaded. A character that pdfLaTeX lacks shows as its code point there, and as itself under
XeLaTeX and LuaLaTeX.
"""

import unicodedata
from collections.abc import Mapping

from udlens.report.blocks import Cell, Column, Table

_LETTERS = {
    **{character: f"\\{character}" for character in "#$%&_"},
    **{character: f"{{{character}}}" for character in "[]*"},  # a row's end would read them
    "\\": r"\textbackslash{}", "{": r"\{", "}": r"\}", "^": r"\^{}", "~": r"\~{}",
    "<": "$<$", ">": "$>$", "|": "$|$", '"': r"\texttt{\char34}", "`": r"\`{}",
    "±": r"$\pm$", "≥": r"$\geq$", "≤": r"$\leq$", "β": r"$\beta$", "γ": r"$\gamma$",
    "·": r"$\cdot$", "…": r"\dots{}", "–": "--", "—": "---", "‘": "`{}", "’": "'{}",
    "“": "``{}", "”": "''{}", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}",
    "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}", "ł": r"\l{}", "Ł": r"\L{}", "ı": r"\i{}",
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
_FALLBACK = r"\providecommand{\udlenschar}[2]{\ifdefined\Umathcode#1\else{[U+#2]}\fi}"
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
    letters = "".join(map(_letter, unicodedata.normalize("NFC", " ".join(text.split()))))
    return letters.replace("--", "-{}-").replace("--", "-{}-") if "--" in text else letters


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


def _cell(cell: Cell, column: Column) -> str:
    text = escaped(cell.text)
    if cell.number is not None and text.startswith("-"):
        text = f"$-${text[1:]}"
    text = rf"\textbf{{{text}}}" if cell.strong else text
    return f"{text} {column.bits(cell)}".strip()


def tabular(table: Table) -> str:
    """The columns that the page shows at first. The CSV file has them all."""
    shown = [number for number, column in enumerate(table.columns) if not column.switch]
    columns = [table.columns[number] for number in shown]
    alignment = "".join("r" if table.is_numeric(number) else "l" for number in shown)
    head = [[escaped(column.name) for column in columns]]
    if any(column.unit for column in columns):
        head.append([escaped(column.shown_unit) for column in columns])
    body = [[_cell(row[number], table.columns[number]) for number in shown] for row in table.rows]
    head_lines, body_lines = ([" & ".join(row) + r" \\" for row in rows] for rows in (head, body))
    lines = [
        f"% {escaped(table.title)}. {escaped(table.caption)}",
        _RULES + "%",
        _FALLBACK + "%",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", *head_lines, r"\midrule", *body_lines, r"\bottomrule"),
        r"\end{tabular}%",
    ]
    return "\n".join(lines) + "\n"


def document(tables: Mapping[str, Table]) -> str:
    """One file that typesets the tables, given by the names of their own files."""
    parts = [
        rf"\subsection*{{{escaped(table.title)}}}{escaped(table.caption)}\fitted{{{name}}}"
        for name, table in tables.items()
    ]
    return "\n".join([_DOCUMENT + _FALLBACK, r"\begin{document}", *parts, r"\end{document}", ""])
