"""A table's file in pieces, so that the page can join just the rows and columns that it shows."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Layout:
    """`tables.js` joins it as `text` does."""

    #: Each column's text on every line, with the headings first.
    columns: list[list[str]]
    headings: int = 1
    between: str = ","
    line_end: str = "\n"
    #: What stands before and after the columns' `alignments`, under the headings, and last.
    frame: tuple[str, str, str, str] = ("", "", "", "")
    alignments: str = ""

    def text(self, shown: Sequence[int] | None = None) -> str:
        shown = range(len(self.columns)) if shown is None else shown
        rows = zip(*(self.columns[number] for number in shown), strict=True)
        lines = [self.between.join(row) + self.line_end for row in rows]
        opening, top, middle, bottom = self.frame
        opening += "".join(self.alignments[number : number + 1] for number in shown) + top
        return "".join([opening, *lines[: self.headings], middle, *lines[self.headings :], bottom])
