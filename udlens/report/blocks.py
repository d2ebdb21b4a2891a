"""What a report is made of. The page and the exported files are both drawn from these."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from udlens._util.grouping import grouped
from udlens.figures.chart import INTERVAL_OVER, Chart, Style
from udlens.results import Run
from udlens.results.comparison import ends_of, setting_text, values_of
from udlens.results.measures import BITS_IN_A_NAT, NATS, SCORE, Measure, heading, measure
from udlens.results.run import is_number
from udlens.stats.intervals import interval_of, spanned

_BRIEF = 32
#: The headings under which unlike scores stand together, by keys in which {} is the score.
SCORES = {"val/{}": "Score, dev", "test/{}": "Score, test", "val/{}_sampled": "Sampled score, dev"}


def _with_spans(caption: str, opening: str, spans: Sequence[tuple[str, str]]) -> str:
    """Say what intervals are over, from that and its owner's name for each. Most go unnamed."""
    kinds = grouped(dict.fromkeys(spans), lambda span: span[0])
    if not kinds or opening in caption:
        return caption
    usual, *others = sorted(kinds, key=lambda kind: -len(kinds[kind]))
    but = "".join(f"; over {k} for {' and '.join(name for _, name in kinds[k])}" for k in others)
    return f"{caption} {opening} {usual}{but}.".strip()


@dataclass
class Cell:
    text: str = ""
    #: Unrounded, in the column's scale.
    number: float | None = None
    #: The half-width of its 95% interval.
    half: float | None = None
    strong: bool = False
    #: The name of the run that it links to.
    run: str | None = None
    hint: str | None = None
    #: What that interval is over.
    over: str = ""


@dataclass(frozen=True)
class Column:
    name: str
    measure: Measure | None = None
    #: The switch that shows it, if it starts hidden.
    switch: str = ""
    hint: str = ""

    @classmethod
    def of(cls, key: str, name: str = "", switch: str = "") -> "Column":
        return cls(name or heading(key), measure(key), switch, key)

    @property
    def unit(self) -> str:
        return self.measure.unit if self.measure else ""

    @property
    def with_bits(self) -> bool:
        return self.unit == NATS

    @property
    def shown_unit(self) -> str:
        return "nats (bits) a word" if self.with_bits else self.unit

    def show(self, value: object) -> Cell:
        if isinstance(value, Cell):
            return value
        return measured(value, self.measure) if self.measure else cell(value)

    def bits(self, cell: Cell) -> str:
        if not self.with_bits or cell.number is None:
            return ""
        return f"({cell.number * BITS_IN_A_NAT:.2f})"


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
        cells = (pair for row in self.rows for pair in zip(self.columns, row, strict=True))
        spans = [(own.over, column.name) for column, own in cells if own.over]
        self.caption = _with_spans(self.caption, "± gives a 95% interval over", spans)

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

    def is_numeric(self, column: int) -> bool:
        return any(row[column].number is not None for row in self.rows)

    @property
    def switches(self) -> list[str]:
        return list(dict.fromkeys(column.switch for column in self.columns if column.switch))


@dataclass
class Figure:
    """Charts side by side under one legend. Each is a file of its own when exported."""

    title: str
    charts: list[Chart]
    caption: str

    def __post_init__(self) -> None:
        self.charts = [chart for chart in self.charts if chart.series]
        spans = [
            (
                series.spread.removeprefix(INTERVAL_OVER),
                series.name or series.style.name or chart.title,
            )
            for chart in self.charts
            for series in chart.series
            if series.spread.startswith(INTERVAL_OVER) and any(p.y_interval for p in series.points)
        ]
        self.caption = _with_spans(self.caption, "Bars are 95% intervals over", spans)

    @property
    def legend(self) -> list[Style]:
        return list(dict.fromkeys(s for chart in self.charts for s in chart.styles if s.name))

    @property
    def measures(self) -> list[Measure]:
        return [axis.measure for chart in self.charts for axis in (chart.y, chart.x)]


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


@dataclass
class Pane:
    """One of a section's alternatives, such as one run. The page shows one at a time."""

    name: str
    blocks: list[Block]
    note: str = ""
    #: The name of the run that it describes.
    run: str | None = None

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

    def __post_init__(self) -> None:
        self.blocks = filled(self.blocks)
        self.panes = [pane for pane in self.panes if pane.blocks]


def filled(blocks: Iterable[Block]) -> list[Block]:
    return [
        block
        for block in blocks
        if not (isinstance(block, Table) and not block.rows)
        and not (isinstance(block, Figure) and not block.charts)
    ]


def definitions(measures: Iterable[Measure]) -> dict[str, str]:
    return {m.term or m.name: m.definition for m in measures if m.definition}


def cell(value: object) -> Cell:
    """A setting, a count or a name."""
    if value is None:
        return Cell()
    return Cell(setting_text(value), value if is_number(value) else None)


def setting_cell(options: dict[str, Any], key: str, brief: bool = False) -> Cell:
    """Empty for an option that the run lacks. In full, unless it is to be `brief`."""
    if key not in options:
        return Cell()
    value = options[key]
    if is_number(value):
        return cell(value)
    whole = (
        json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, list | dict)
        else setting_text(value)
    )
    text = setting_text(value) if brief else whole
    if brief and len(text) > _BRIEF:
        text = "…" + text[1 - _BRIEF :]
    return Cell(text, hint=None if text == whole else whole)


def run_cell(run: Run, text: str = "") -> Cell:
    return Cell(text or run.name, run=run.name)


def measured(value: object, what: Measure, half: float | None = None) -> Cell:
    """A stored value in its measure's scale."""
    if not is_number(value):
        return Cell(value) if isinstance(value, str) else Cell()
    number = what.scale * value
    text = f"{number:.4g}" if what.digits > 3 else f"{number:.{what.digits}f}"
    if half is None:
        return Cell(text, number)
    return Cell(f"{text} ± {what.scale * half:.{what.digits}f}", number, what.scale * half)


def mean_cell(group: Iterable[Run], key: str, what: Measure | None = None) -> Cell:
    """The mean over seeds, with its 95% interval where there are several."""
    runs = list(group)
    ends = ends_of(runs, key) if len(runs) > 1 else ([], [])
    return spread_cell(values_of(runs, key), what or measure(key), *ends)


def means(group: Sequence[Run], *keys: str) -> dict[Column, Cell]:
    return {Column.of(key): mean_cell(group, key) for key in keys}


def mean_scores(group: Sequence[Run], score: str) -> dict[Column, Cell]:
    keys = {Column(name, SCORE): key.format(score) for key, name in SCORES.items()}
    return {column: mean_cell(group, key, SCORE) for column, key in keys.items()}


def spread_cell(
    values: Sequence[float], what: Measure, lows: Sequence[float] = (), highs: Sequence[float] = ()
) -> Cell:
    """Each seed's figure, and the ends of its interval over sentences if those are known."""
    if len(values) < 2 or not (ends := interval_of(values, lows, highs)):
        return measured(next(iter(values), None), what)
    shown = measured(fmean(values), what, (ends[1] - ends[0]) / 2)
    return replace(shown, over=spanned(len(values), bool(lows)))
