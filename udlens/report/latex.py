"""Tables as LaTeX that fits the page of a plain article, with no package.

A table that is too wide is set smaller, with wrapped cells, and if that is not enough, its columns
go on in further parts that repeat those which tell its rows apart. `files.js` joins the same
pieces in the same way, for the rows and columns that the page shows. Widths are in tenths of an em,
as whole numbers, so that both agree.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from udlens.report.blocks import Table
from udlens.report.cells import Cell, Column
from udlens.report.latex_text import MACROS, TIE, breakable, escaped, least_width, width

#: An article's line at 10, 11 or 12 points, and what stands between two columns: first at the
#: text's own size, and then at that of footnotes.
_WIDE_ROOM, _WIDE_GAP, _ROOM, _GAP = 327, 12, 387, 7
#: The most lines that a page surely has room for, and the narrowest column of running text.
_LINES, _PROSE = 42, 70
_RULES = "".join(rf"\providecommand{{\{name}rule}}{{\hline}}" for name in ("top", "mid", "bottom"))
#: A cell ends with dots where it would be longer than a page.
_WRAPPED = r"""\providecommand{\udlenscell}[3]{\parbox[t]{#1em}{\vbadness=10000\hyphenpenalty=10000
\if#2r\raggedleft\else\raggedright\fi\setbox0\vbox{\strut#3\strut}\ifdim\ht0>35\baselineskip
\setbox2\vsplit0 to34\baselineskip\unvbox2\hbox{\strut\dots}\else\unvbox0\fi}}%
\providecommand{\udlensl}[1]{\kern\tabcolsep\strut#1\hfil\kern\tabcolsep}%
\providecommand{\udlensr}[1]{\kern\tabcolsep\strut\hfil#1\kern\tabcolsep}%"""
#: What stands before and after all parts, at either size.
_SIZES = ("{\\frenchspacing\n", "{\\frenchspacing\\footnotesize\\tabcolsep=.35em\n"), "}%\n"
#: The opening, a column's place in it, what follows those, a row's end, what keeps the headings
#: together, and the closing: for a `tabular`, and for a long table, which may go on over pages
#: unless it is in a float or a box.
_FRAMES = (
    ("\\noindent\\begin{tabular}{", "@", "}\n", " \\\\\n", "", "\\end{tabular}"),
    (
        "\\par\\ifinner\\leavevmode\\vbox\\fi{\\offinterlineskip\\halign{",
        "\\udlens@{#}&",
        "#\\cr\n",
        " \\cr\n",
        "\\noalign{\\nobreak}",
        "}}",
    ),
)


@dataclass
class _Strip:
    """One column."""

    #: Its headings, its cells, and last a blank one.
    lines: list[str]
    side: str
    #: The width that it needs at least, that of its widest cell, and the same with its headings.
    least: int
    cells: int
    whole: int
    #: Whether every part repeats it.
    key: bool = False


@dataclass
class Layout:
    strips: list[_Strip]
    headings: int
    about: str

    def text(self, shown: Sequence[int], credit: str) -> str:
        strips = [self.strips[number] for number in shown]
        if sum(own.whole + _WIDE_GAP for own in strips) <= _WIDE_ROOM:
            size, parts = 0, [self._part(strips, [own.whole for own in strips])]
        else:
            size, parts = 1, [self._part(own, _widths(own)) for own in _split(strips)]
        body = "\\par\\medskip\n".join(parts)
        return f"{self.about}\n% {credit}\n{STYLE['macros']}\n{_SIZES[0][size]}{body}{_SIZES[1]}"

    def _part(self, strips: Sequence[_Strip], widths: Sequence[int]) -> str:
        columns = [*zip(strips, widths, strict=True)]
        count = len(strips[0].lines) - 1
        tallest = max(-(-3 * own.cells // (2 * w)) if w < own.cells else 1 for own, w in columns)
        opening, place, top, end, together, closing = _FRAMES[(count + 4) * tallest > _LINES]

        def cell(own: _Strip, room: int, line: int) -> str:
            text = own.lines[line]
            wraps = text and room < (own.whole if line < self.headings else own.cells)
            return f"\\udlenscell{{{room / 10:.1f}}}{own.side}{{{text}}}" if wraps else text

        rows = [" & ".join(cell(*own, line) for own in columns) + end for line in range(count)]
        places = "".join(place.replace("@", own.side) for own in strips)
        heads, body = together.join(rows[: self.headings]), "".join(rows[self.headings :])
        return f"{opening}{places}{top}\\toprule\n{heads}\\midrule\n{body}\\bottomrule\n{closing}"


#: What the page needs to do the same.
STYLE = {
    "macros": "\n".join([_RULES + "%", MACROS, _WRAPPED]),
    "rooms": (_WIDE_ROOM, _WIDE_GAP, _ROOM, _GAP),
    "lines": _LINES,
    "prose": _PROSE,
    "sizes": _SIZES,
    "frames": _FRAMES,
}


def _spare(strips: Sequence[_Strip]) -> int:
    return _ROOM - sum(own.least + _GAP for own in strips)


def _split(strips: Sequence[_Strip]) -> list[list[_Strip]]:
    """Into the fewest parts, of which the fullest keeps as much room as it can."""

    def keeping(room: int) -> list[list[_Strip]]:
        parts = [[strips[0]]]
        for strip in strips[1:]:
            if _spare([*parts[-1], strip]) < room and not strip.key:
                parts.append([own for own in parts[-1] if own.key])
            parts[-1].append(strip)
        return parts

    return min(map(keeping, range(_ROOM // 3, -1, -3)), key=len)


def _widths(strips: Sequence[_Strip]) -> list[int]:
    """The spare room goes first to cells and then to headings, and to the least needy first."""
    widths, spare = [own.least for own in strips], _spare(strips)
    for wanted in ([own.cells for own in strips], [own.whole for own in strips]):
        needs = sorted((max(0, wanted[n] - room), n) for n, room in enumerate(widths))
        for served, (need, number) in enumerate(needs):
            share = spare if need <= _PROSE else spare // (len(needs) - served)
            widths[number] += (given := min(need, share))
            spare -= given
    return widths


def _text(cell: Cell, column: Column) -> str:
    """A number may break only before its interval, and before its bits."""
    if cell.number is None:
        return breakable(cell.text)
    text = f"{cell.text} {column.bits(cell)}".strip().replace("-", "−").replace("e−", "e-")
    if len(text) > 40:
        return breakable(text)
    return text.replace(", ", f",{TIE}").replace("± ", f"±{TIE}").replace("> ", f">{TIE}")


def _tenths(ems: float) -> int:
    return math.ceil(10 * ems) + 1


def _strip(table: Table, number: int, headings: int) -> _Strip:
    column, cells = table.columns[number], [row[number] for row in table.rows]
    names = [breakable(name) for name in (column.name, column.shown_unit)[:headings]]
    texts = [_text(cell, column) for cell in cells]
    bold = 1.2 if any(cell.strong for cell in cells) else 1
    numeric = table.is_numeric(number)
    words = [max(map(width, own.split(" "))) if TIE in own else least_width(own) for own in texts]
    least = max(bold * max(words), *map(least_width, names))
    widest = bold * max(map(width, texts))
    least = least if numeric else max(least, min(widest / 3, _PROSE / 10))
    whole = max(widest, *map(width, names))
    lines = [
        rf"\textbf{{{escaped(text)}}}" if cell.strong else escaped(text)
        for cell, text in zip(cells, texts, strict=True)
    ]
    return _Strip(
        [*map(escaped, names), *lines, ""],
        "r" if numeric else "l",
        _tenths(least),
        _tenths(widest),
        _tenths(whole),
    )


def layout(table: Table) -> Layout:
    headings = 2 if any(column.unit for column in table.columns) else 1
    strips = [_strip(table, number, headings) for number in range(len(table.columns))]
    for number in table.keys:  # which are all in the first part, and leave room for others
        strips[number].key = _spare(strips[: number + 1]) > _ROOM // 3
    about = f"% \\caption{{{escaped(table.full_title)}. {escaped(table.caption)}}}"
    return Layout(strips, headings, about)


def tabular(table: Table) -> str:
    """The columns that the page shows at first. The CSV file has them all."""
    shown = [number for number, column in enumerate(table.columns) if not column.switch]
    return layout(table).text(shown, table.credit())


def document(tables: Mapping[str, Table]) -> str:
    """One file that typesets the tables, given by the names of their own files."""
    parts = [
        rf"\subsection*{{{escaped(breakable(table.title))}}}"
        + escaped(breakable(f"{table.caption} {table.credit()}"))
        + rf"\par\medskip\input{{{name}}}\par"
        for name, table in tables.items()
    ]
    opening = [r"\documentclass{article}", MACROS, r"\begin{document}\raggedright"]
    return "\n".join([*opening, *parts, r"\end{document}", ""])
