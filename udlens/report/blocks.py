"""What a report is made of. The page and the exported files are both drawn from these."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from udlens._util.tables import grouped
from udlens.figures.chart import INTERVAL_OVER, Chart, Style
from udlens.report.cells import Cell, Column
from udlens.results import Run
from udlens.results.measures import Measure

_AVERAGED = "Seeds are averaged"
#: The most characters of a cell that a phone can show on one line.
_LINE = 24
#: In LaTeX: the most lines of a table and of a wrapped cell, and a wide letter in ems.
_PAGE_LINES, _CELL_LINES, _LETTER = 40, 4, 0.8


def _with_spans(caption: str, opening: str, spans: Sequence[tuple[str, str]]) -> str:
    """Say what intervals are over, from that and its owner's name for each. Most go unnamed."""
    kinds = grouped(dict.fromkeys(spans), lambda span: span[0])
    if not kinds or opening in caption:
        return caption
    usual, *others = sorted(kinds, key=lambda kind: -len(kinds[kind]))
    but = "".join(f"; over {k} for {' and '.join(name for _, name in kinds[k])}" for k in others)
    return f"{caption} {opening} {usual}{but}.".strip()


@dataclass
class Table:
    """Columns with nothing in them are left out."""

    title: str
    columns: Sequence[Column]
    rows: list[list[Cell]]
    caption: str = ""
    #: Whether each row has a box that chooses its run.
    choosing: bool = False
    #: Whether it starts folded away.
    folded: bool = False
    #: The measures that its rows name, beside those of its columns.
    defined: Sequence[Measure] = ()

    def __post_init__(self) -> None:
        kept = [i for i in range(len(self.columns)) if any(row[i].text for row in self.rows)]
        self.columns = [self.columns[i] for i in kept]
        self.rows = [[row[i] for i in kept] for row in self.rows]
        averaged = any(len(cell.runs) > 1 for row in self.rows for cell in row)
        if averaged and _AVERAGED not in self.caption:
            self.caption += f" {_AVERAGED}."
        spread = [(row, i) for row in self.rows for i, own in enumerate(row) if own.over]
        spans = [(row[i].over, self.columns[i].name) for row, i in spread]
        if len({*spans}) > len({name for _, name in spans}):  # it differs within a column
            spans = [(row[i].over, row[0].text) for row, i in spread]
        sign = "Brackets give" if any(row[i].ends for row, i in spread) else "± gives"
        self.caption = _with_spans(self.caption, f"{sign} a 95% interval over", spans)

    @classmethod
    def of(
        cls, title: str, rows: Sequence[Mapping[Any, object]], caption: str, **options: Any
    ) -> "Table":
        """Each row maps a `Column`, or just its name, to a `Cell` or to a value as it is stored."""
        columns = {key: Column(key) if isinstance(key, str) else key for row in rows for key in row}
        cells = [[column.show(row.get(key)) for key, column in columns.items()] for row in rows]
        return cls(title, list(columns.values()), cells, caption, **options)

    @property
    def measures(self) -> list[Measure]:
        return [*self.defined, *(column.measure for column in self.columns if column.measure)]

    def pages(self) -> list["Table"]:
        """As several tables, if its wrapped cells would make it longer than an article's page."""
        wrapped = [(i, column.width) for i, column in enumerate(self.columns) if column.width]
        lines = (len(row[i].text) * _LETTER / ems for row in self.rows for i, ems in wrapped)
        most = _PAGE_LINES // min(_CELL_LINES, math.ceil(max(lines, default=0)) or 1)
        later = [
            replace(self, title=f"{self.title}, from row {at + 1}", rows=self.rows[at : at + most])
            for at in range(most, len(self.rows), most)
        ]
        return [replace(self, rows=self.rows[:most]), *later]

    def is_numeric(self, column: int) -> bool:
        return any(row[column].number is not None for row in self.rows)

    def is_prose(self, column: int) -> bool:
        """Whether its cells are long enough to go on over several lines."""
        cells = (row[column] for row in self.rows)
        return not self.is_numeric(column) and any(len(c.brief or c.text) > _LINE for c in cells)

    @property
    def switches(self) -> list[str]:
        return list(dict.fromkeys(column.switch for column in self.columns if column.switch))


@dataclass
class Figure:
    """Charts side by side under one legend. Each is a file of its own when exported."""

    title: str
    charts: list[Chart]
    caption: str
    #: The model and its data. With it, a chart's file has its title, this and the caption.
    subject: str = ""

    def __post_init__(self) -> None:
        self.charts = [chart for chart in self.charts if chart.series]
        spans = [
            (
                series.spread.removeprefix(INTERVAL_OVER),
                series.name or series.style.name or chart.title,
            )
            for chart in self.charts
            for series in chart.series
            if series.spread.startswith(INTERVAL_OVER)
            and any(p.x_interval if chart.y.names else p.y_interval for p in series.points)
        ]
        self.caption = _with_spans(self.caption, "Bars are 95% intervals over", spans)
        if self.subject:
            about = f"{self.title}: {self.subject}. {self.caption}"
            self.charts = [replace(chart, caption=about) for chart in self.charts]

    @property
    def legend(self) -> list[Style]:
        return list(dict.fromkeys(s for chart in self.charts for s in chart.styles if s.name))

    @property
    def measures(self) -> list[Measure]:
        return [axis.measure for c in self.charts for axis in (c.colour, c.y, c.x) if axis]


@dataclass
class Drawing:
    """An SVG image of our own making, in which users' text is already escaped."""

    title: str
    svg: str
    caption: str = ""


@dataclass
class TagTree:
    title: str
    root: dict[str, Any]
    #: Draws it as SVG.
    draw: Callable[[], str]
    caption: str = ""


@dataclass
class Explorer:
    """Every unit's activations along some words, and a chart that follows the chosen pair."""

    title: str
    activations: dict[str, Any]
    chart: Chart
    caption: str = ""


Block = Table | Figure | Drawing | TagTree | Explorer


@dataclass(eq=False)
class Pane:
    """One of a section's alternatives, such as one run. The page shows one at a time."""

    name: str
    blocks: list[Block]
    note: str = ""
    #: The name of the run that it describes.
    run: str | None = None
    #: Or the names of the seeds that it averages. It leaves when none of them is chosen.
    seeds: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.blocks = filled(self.blocks)

    @classmethod
    def of(cls, run: Run, *blocks: Block, note: str = "") -> "Pane":
        return cls(run.name, list(blocks), note, run.name)


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    panes: list[Pane] = field(default_factory=list)
    #: Sentences for the report's opening, the weightiest first.
    findings: list[str] = field(default_factory=list)
    #: What it is about, for a reader who knows nothing of udlens.
    intro: str = ""

    def __post_init__(self) -> None:
        self.blocks = filled(self.blocks)
        self.panes = [pane for pane in self.panes if pane.blocks]

    @property
    def every_block(self) -> list[Block]:
        return [*self.blocks, *(block for pane in self.panes for block in pane.blocks)]


def with_values(
    title: str, charts: list[Chart], caption: str, rows: Sequence[Mapping], about: str = ""
) -> list[Block]:
    """A figure over the folded table of its values, whose caption is `about` or the same."""
    values = Table.of(f"{title}: the values", rows, about or caption, folded=True)
    return [Figure(title, charts, caption), values]


def filled(blocks: Iterable[Block]) -> list[Block]:
    return [
        block
        for block in blocks
        if not (isinstance(block, Table) and not block.rows)
        and not (isinstance(block, Figure) and not block.charts)
    ]


def definitions(measures: Iterable[Measure]) -> dict[str, str]:
    return {m.term or m.name: m.definition for m in measures if m.definition}
