"""What a report is made of. The page and the exported files are both drawn from these."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from udlens._util.tables import grouped
from udlens.figures.chart import INTERVAL_OVER, Chart, Style
from udlens.report.cells import Cell, Column
from udlens.report.sources import Source, credit
from udlens.results import Run
from udlens.results.measures import Measure

_AVERAGED = "Seeds are averaged"
#: The most characters of a cell that a phone can show on one line.
_LINE = 24


def _with_spans(caption: str, opening: str, spans: Sequence[tuple[str, str]]) -> str:
    """Say what intervals are over, from that and its owner's name for each. Most go unnamed."""
    kinds = grouped(dict.fromkeys(spans), lambda span: span[0])
    if not kinds or opening in caption:
        return caption
    usual, *others = sorted(kinds, key=lambda kind: -len(kinds[kind]))
    but = "".join(f"; over {k} for {' and '.join(name for _, name in kinds[k])}" for k in others)
    return f"{caption} {opening} {usual}{but}.".strip()


@dataclass
class _Titled:
    title: str
    _: KW_ONLY
    #: The runs that all of it is measured against. It leaves the page when they do.
    against: Sequence[str] = ()
    #: Its entry in a menu. Of the blocks that have one, a pane shows one at a time.
    option: str = ""
    #: These three come from its section: its pane's topic and runs, and what each run is of.
    topic: str = ""
    runs: Sequence[str] = ()
    sources: Mapping[str, Source] = field(default_factory=dict, repr=False)

    @property
    def full_title(self) -> str:
        return f"{self.title}: {self.topic}" if self.topic else self.title

    def sources_for(self, runs: Iterable[str]) -> list[Source]:
        """Of a part that names these runs. One that names none is of its pane's."""
        names = [*([*runs] or self.runs), *self.against]
        return [self.sources[name] for name in names if name in self.sources]

    def credit_for(self, runs: Iterable[str] = ()) -> str:
        return credit(self.sources_for(runs))


@dataclass
class Table(_Titled):
    """Columns with nothing in them are left out."""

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
        means = (cell for row in self.rows for cell in row if cell.run or cell.number is not None)
        averaged = any(len(cell.runs) > 1 for cell in means)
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

    @property
    def keys(self) -> list[int]:
        """The first column, and each further one of names that it takes to tell the rows apart."""

        def kinds(columns: Sequence[int]) -> int:
            return len({tuple(row[i].text for i in columns) for row in self.rows})

        keys = [0]
        for i, column in enumerate(self.columns):
            names = not (column.switch or (column.measure and column.measure.definition))
            if i and names and kinds([*keys, i]) > kinds(keys):
                keys.append(i)
        return keys

    def behind(self, row: Sequence[Cell]) -> list[str]:
        """The runs that a row stands for, if it names any."""
        return list(dict.fromkeys(name for cell in row for name in cell.runs))

    def credit(self) -> str:
        return self.credit_for(name for row in self.rows for name in self.behind(row))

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
class Figure(_Titled):
    """Charts side by side under one legend. Each is a file of its own when exported."""

    charts: list[Chart]
    caption: str
    #: The runs behind a chart's level, by its name, if the points do not stand for them.
    levels_from: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: By a chart's title, what the caption says of that chart alone, and so of no other's file.
    notes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.charts = [chart for chart in self.charts if chart.series]

    def caption_of(self, charts: Sequence[Chart]) -> str:
        notes = dict.fromkeys(self.notes.get(chart.title, "") for chart in charts)
        spans = [
            (
                series.spread.removeprefix(INTERVAL_OVER),
                series.name or series.style.name or chart.title,
            )
            for chart in charts
            for series in chart.series
            if series.spread.startswith(INTERVAL_OVER)
            and any(p.x_interval if chart.y.names else p.y_interval for p in series.points)
        ]
        caption = " ".join(filter(None, [self.caption, *notes]))
        return _with_spans(caption, "Error bars are 95% intervals over", spans)

    @property
    def legend(self) -> list[Style]:
        return list(dict.fromkeys(s for chart in self.charts for s in chart.styles if s.name))

    @property
    def measures(self) -> list[Measure]:
        return [axis.measure for c in self.charts for axis in (c.colour, c.y, c.x) if axis]


@dataclass
class Drawing(_Titled):
    """An SVG image of our own making, in which users' text is already escaped."""

    svg: str
    caption: str = ""


@dataclass
class TagTree(_Titled):
    root: dict[str, Any]
    #: Draws it as SVG.
    draw: Callable[[], str]
    caption: str = ""


@dataclass
class Explorer(_Titled):
    """Every unit's activations along some words, and a chart that follows the chosen pair."""

    activations: dict[str, Any]
    chart: Chart
    caption: str
    #: The caption of the chart's own file.
    about: str


Block = Table | Figure | Drawing | TagTree | Explorer


@dataclass(eq=False)
class Pane:
    """One of a section's alternatives, such as one run. The page shows one at a time."""

    name: str
    blocks: list[Block]
    note: str = ""
    #: The name of the run that it describes.
    run: str | None = None
    #: Or those of all that it is made from. It leaves when none of them is chosen.
    seeds: Sequence[str] = ()
    #: Which part of those runs it shows, such as a phenomenon.
    topic: str = ""

    def __post_init__(self) -> None:
        self.blocks = filled(self.blocks)

    @classmethod
    def of(cls, run: Run, *blocks: Block, note: str = "", topic: str = "") -> "Pane":
        name = f"{run.name}: {topic}" if topic else run.name
        return cls(name, list(blocks), note, run.name, topic=topic)

    @property
    def runs(self) -> Sequence[str]:
        return [self.run] if self.run else self.seeds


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

    def name_sources(self, sources: Mapping[str, Source]) -> None:
        for block in self.every_block:
            block.sources = sources
        for pane in self.panes:
            for block in pane.blocks:
                block.topic, block.runs = pane.topic, pane.runs

    @property
    def every_block(self) -> list[Block]:
        return [*self.blocks, *(block for pane in self.panes for block in pane.blocks)]


def with_values(figure: Figure, rows: Sequence[Mapping], about: str = "") -> list[Block]:
    """A figure over the folded table of its values, whose caption is `about` or the same."""
    values = Table.of(f"{figure.title}: the values", rows, about or figure.caption, folded=True)
    return [figure, values]


def filled(blocks: Iterable[Block]) -> list[Block]:
    return [
        block
        for block in blocks
        if not (isinstance(block, Table) and not block.rows)
        and not (isinstance(block, Figure) and not block.charts)
    ]


def definitions(measures: Iterable[Measure]) -> dict[str, str]:
    return {m.term or m.name: m.definition for m in measures if m.definition}
