"""Figures of a tagger's character units."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from udlens._util.measure import Measure
from udlens._util.tables import Row, Rows
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.plotting import add_legend, draw, plot
from udlens.figures.style import BLACK, BLUE, GREEN, GREY, ORANGE, RED, canvas, literal, visible
from udlens.results.measures import PDI, PPDI, measure
from udlens.results.run import is_number

if TYPE_CHECKING:
    from udlens.analysis.pdi import Discrimination

_COLOURS = {"forward": BLUE, "backward": ORANGE}
_MAX_CHARACTERS = 40


def direction(unit: int, forward_units: int) -> str:
    return "forward" if unit < forward_units else "backward"


def unit_table(forward_units: int, **columns: np.ndarray) -> list[Row]:
    """A row for each unit, as in `tables/pdi_units.csv`."""
    return [
        {"unit": unit, "direction": direction(unit, forward_units)}
        | dict(zip(columns, map(float, values), strict=True))
        for unit, values in enumerate(zip(*columns.values(), strict=True))
    ]


def _bars(key: str, placed: Sequence[tuple[float, Row]]) -> list[Series]:
    series = []
    for side, colour in _COLOURS.items():
        bars = [
            Point(x, row[key], f"unit {row['unit']:.0f}")
            for x, row in placed
            if row["direction"] == side and is_number(row.get(key))
        ]
        series.append(Series(bars, Style(side, colour), "bars"))
    return series


def pdi_chart(units: Rows, null: Sequence[float] = ()) -> Chart:
    """The units by rank, over a line of the `null` at each rank. Unset: each unit's own."""
    ranked = list(enumerate(sorted(units, key=lambda row: -row["pdi"]), 1))
    line = [Point(*at) for at in enumerate(null or [row["null"] for _, row in ranked], 1)]
    series = [*_bars("pdi", ranked), Series(line, Style("shuffled", BLACK), "trace")]
    return Chart("Units by PDI", Axis.counting("Rank"), Axis(PDI), series)


def sorted_pdi(result: "Discrimination", name: str) -> Figure:
    """Show how well each unit tells parts of speech apart, best first, against shuffled tags.

    `name`, such as the treebank's, goes into the title.
    """
    from udlens.analysis.pdi import head  # which brings numba, and the report needs none

    # Sorting lifts the top of pure noise too, so each shuffle is sorted in the same way.
    null = -np.sort(-result.null, axis=1).mean(0)
    chart = pdi_chart(unit_table(result.forward_units, pdi=result.pdi), null.tolist())
    masses = f"mass {result.mass:.1f}, shuffled {result.mass_null:.1f}"
    chart.title = f"{literal(name, 34)[0]}: {masses}, excess {result.mass_excess:.1f}"
    chart.x = replace(chart.x, limits=(0, len(result.pdi) + 1))
    figure, (axis,) = canvas(size=(7.5, 3.4))
    half = axis.axvline(len(head(result.pdi)) + 0.5, color="black", linestyle=":")
    add_legend(figure, draw(axis, chart) | {"half the mass": half})
    return figure


def ppdi_chart(units: Rows, pair: Sequence[str]) -> Chart:
    bars = _bars("ppdi", [(row["unit"], row) for row in units])
    return Chart(f"PPDI: {' minus '.join(map(str, pair))}", Axis.counting("Unit"), Axis(PPDI), bars)


def ppdi(values: np.ndarray, forward_units: int, pair: Sequence[str]) -> Figure:
    """Show which units tell the two tags of `pair` apart, from each unit's pairwise PDI."""
    chart = ppdi_chart(unit_table(forward_units, ppdi=values), pair)
    chart.title = f"Mean base measure on {pair[0]} minus that on {pair[1]}"
    return plot([chart], size=(7.5, 3.2))


def activation_chart(
    title: str, characters: Sequence[str], values: Iterable[float], colour: str = BLUE
) -> Chart:
    path = Series([Point(*at) for at in enumerate(values)], Style("", colour))
    across = Axis.counting("Character", characters)
    return Chart(title, across, Axis(Measure("Activation"), limits=(-1, 1)), [path])


def activation(word: str, values: np.ndarray, unit: int, forward_units: int) -> Figure:
    """Follow one unit along a word, from its activation after each character."""
    side, shown = direction(unit, forward_units), word[:_MAX_CHARACTERS]
    title = f"Unit {unit} ({side}) along {word if literal(word)[0] == word else 'a word'}"
    chart = activation_chart(title, [*map(visible, shown)], values[: len(shown)], _COLOURS[side])
    figure = plot([chart], size=(7.5, 3.2))
    (axis,) = figure.axes
    for line in axis.lines:
        line.set(marker=">" if side == "forward" else "<", markersize=6, clip_on=False)
    axis.axhline(0, color=GREY, linewidth=0.6)
    for tick in axis.get_xticklabels():
        tick.set_fontsize(15 if len(tick.get_text()) <= 2 else 8)
    return figure


def ablation_chart(curve: Rows) -> Chart:
    def line(key: str, name: str, colour: str) -> Series:
        return Series([Point(row["silenced"], row[key]) for row in curve], Style(name, colour))

    ranges = [
        Point(row["silenced"], row["random"], y_interval=(row["random_min"], row["random_max"]))
        for row in curve
    ]
    series = [
        line("highest_first", "highest PDI first", RED),
        line("lowest_first", "lowest PDI first", GREEN),
        Series(ranges, Style("random", GREY), spread="range over random orders"),
    ]
    return Chart("Dev accuracy", Axis.counting("Units silenced"), Axis(measure("val/upos")), series)


def ablation(curve: Rows) -> Figure:
    """Check that PDI finds the units that matter, from a tagger's `tables/ablation.csv`."""
    return plot([ablation_chart(curve)], size=(5.5, 3.8), bands=True)
