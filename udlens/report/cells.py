"""The cells and columns of a report's tables, and how figures and settings become cells."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from udlens._util.measure import NATS, PERCENT, Measure
from udlens._util.tables import Rows
from udlens.figures.readings import Reading
from udlens.results.comparison import setting_text
from udlens.results.measures import BITS_IN_A_NAT, P_VALUE, Q_VALUE, SCORE, heading, measure
from udlens.results.run import Run, is_number
from udlens.stats.intervals import Interval, interval_of, spanned
from udlens.stats.limits import is_information

_BRIEF = 32
#: The headings under which unlike scores stand together, by keys in which {} is the score.
SCORES = {"val/{}": "Score, dev", "test/{}": "Score, test", "val/{}_sampled": "Sampled score, dev"}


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
    #: What its interval is over.
    over: str = ""
    #: The ends of an interval that need not be even.
    ends: Interval | None = None
    #: The names of the seeds that it stands for. Its row is hidden when none of them is chosen.
    runs: Sequence[str] = ()
    #: What the page shows, where `text` would take too much room.
    brief: str = ""
    #: Whether it is in nats a word, though its column holds other things too.
    in_nats: bool = False


@dataclass(frozen=True)
class Column:
    name: str
    measure: Measure | None = None
    #: The switch that shows it, if it starts hidden.
    switch: str = ""
    hint: str = ""
    #: Whether its digits are only characters, so that 01 sorts before 1.
    literal: bool = False

    @classmethod
    def of(cls, key: str, name: str = "", switch: str = "") -> "Column":
        return cls(name or heading(key), measure(key), switch, key)

    @classmethod
    def named(cls, what: Measure) -> "Column":
        return cls(what.name, what)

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

    def in_bits(self, cell: Cell) -> float | None:
        known = cell.number is not None and (self.with_bits or cell.in_nats)
        return (cell.number or 0) * BITS_IN_A_NAT if known else None

    def bits(self, cell: Cell) -> str:
        return "" if (bits := self.in_bits(cell)) is None else f"({bits:.2f})"


#: A `Column`, or just its name, for each key of a stored table that is shown.
Columns = Mapping[str, Column | str]


def counting(name: str) -> Column:
    """For whole numbers, which a stored table gives as floats."""
    return Column.named(Measure(name, digits=0))


def cell(value: object) -> Cell:
    """A setting, a count or a name."""
    if value is None:
        return Cell()
    return Cell(setting_text(value), value if is_number(value) else None)


def setting_cell(options: dict[str, Any], key: str, brief: bool = False) -> Cell:
    """Empty for an option that the run lacks. The page cuts it short if it is to be `brief`."""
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
    cut = "…" + text[1 - _BRIEF :] if brief and len(text) > _BRIEF else ""
    return Cell(text, hint=whole if cut or text != whole else None, brief=cut)


def group_cell(group: Sequence[Run], text: str = "") -> Cell:
    """Links to the first of the seeds that its row stands for."""
    return Cell(text or group[0].name, run=group[0].name, runs=[run.name for run in group])


def layers_cell(layers: Sequence[float]) -> Cell:
    """The layer that each seed chose."""
    text = " or ".join(f"{layer:.0f}" for layer in sorted({*layers}))
    return Cell(text, fmean(layers) if layers else None)


def measured(value: object, what: Measure) -> Cell:
    """A stored value in its measure's scale."""
    if not is_number(value):
        return Cell(value) if isinstance(value, str) else Cell()
    number = what.scale * value
    if what in (P_VALUE, Q_VALUE):
        return Cell("<0.0001" if number < 1e-4 else f"{number:.4f}", number)
    return Cell(f"{number:.4g}" if what.digits > 3 else f"{number:z.{what.digits}f}", number)


def mean_cell(group: Sequence[Run], key: str, what: Measure | None = None) -> Cell:
    """The mean over seeds, with its 95% interval where there are several."""
    reading = Reading("", list(group), [run.summary for run in group])
    return replace(reading_cell(reading, key, what), runs=reading.names)


def reading_cell(reading: Reading, key: str, what: Measure | None = None) -> Cell:
    """The interval of I(Y;T) is uneven and has limits, so it is given by its ends."""
    values, what = reading.values(key), what or measure(key)
    if is_information(key) and len(values) > 1:
        return interval_cell(reading, key, what)
    return spread_cell(values, what, *reading.ends(key))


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
    mean = fmean(values)
    half = max(mean - ends[0], ends[1] - mean)  # a share's interval is longer on one side
    if what.unit == PERCENT and 0 <= mean <= 1:  # no wider than it takes to cover every score
        half = min(half, max(mean, 1 - mean))
    shown, half = measured(mean, what), what.scale * half
    text = f"{shown.text} ± {half:.{what.digits}f}"
    return Cell(text, shown.number, half, over=spanned(len(values), bool(lows)))


def interval_cell(reading: Reading, key: str, what: Measure) -> Cell:
    """The mean of its rows, with the ends of its interval if it has one."""
    shown = measured(reading.mean(key), what)
    if ends := reading.interval(key):
        low, high = (measured(end, what) for end in ends)
        shown.text += f" [{low.text}, {high.text}]"
        shown.ends, shown.over = (low.number or 0, high.number or 0), reading.over(key)
    return shown


def reading_cells(reading: Reading, columns: Columns) -> dict[Column | str, object]:
    """A table's row for one setting. A column with no measure shows its first seed's value."""
    return {
        column: interval_cell(reading, key, column.measure)
        if isinstance(column, Column) and column.measure
        else reading.rows[0].get(key)
        for key, column in columns.items()
    }


def row_cells(rows: Rows, columns: Columns) -> list[dict[Column | str, object]]:
    """A table's row for each stored one. One that names a `run` leaves the page with it."""
    found = [reading_cells(Reading("", [], [row]), columns) for row in rows]
    first = next(iter(columns.values()))
    shown = first if isinstance(first, Column) else Column(first)
    return [
        cells | {first: replace(shown.show(cells[first]), runs=[row["run"]])}
        if "run" in row
        else cells
        for cells, row in zip(found, rows, strict=True)
    ]
