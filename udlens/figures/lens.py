"""Figures of the lens: what each of a model's layers knows, and its top units."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from udlens._util.measure import Measure
from udlens._util.tables import Row, Rows, grouped
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.plotting import plot
from udlens.figures.readings import Curve, SeedRow, plain_rows, readings_by, series_of
from udlens.figures.style import ORANGE, literal
from udlens.results.measures import EXCESS, LAYER, measure, score_of
from udlens.stats.significance import ALPHA

_SHOWN_UNITS = 12
#: The part of the figure's width that the bars take. The units' words have the rest.
_BARS_WIDTH = 0.45


def layer_curves(name: str, style: Style, rows: Sequence[SeedRow]) -> dict[str, Curve]:
    """By target, from rows of `tables/layers.csv` and the run that gave each."""
    return {
        target: Curve(name, style, [own for _, own in sorted(readings_by(pairs, "layer").items())])
        for target, pairs in grouped(rows, lambda pair: pair[1]["target"]).items()
    }


def layer_measures(target: str) -> dict[str, Measure]:
    """What the main columns of `tables/layers.csv` hold."""
    keys = {"score": score_of(target), "information": "information", "beyond_word": "beyond_word"}
    return {column: measure(f"val/{key}") for column, key in keys.items()}


def layer_charts(target: str, curves: Sequence[Curve], control: Style | None = None) -> list[Chart]:
    """The score and both kinds of information by layer.

    `control` is the style of the model with random weights. Unset: each curve's own, dotted.
    """
    charts = []
    for key, what in layer_measures(target).items():
        series = []
        for curve in curves:
            dotted = replace(curve.style, name=f"{curve.style.name}: random weights", dash=2)
            series.append(curve.series("layer", key))
            series.append(series_of(curve.readings, "layer", f"control_{key}", control or dotted))
        if any(own.points for own in series):
            charts.append(Chart(what.name, Axis(LAYER), Axis(what), series))
    best = max(curves[0].readings, key=lambda reading: reading.mean("score") or 0)
    if len(curves) == 1 and (alone := best.mean("word_score")) is not None:
        charts[0].levels = {"the word alone": alone}
    return charts


def layers_figure(rows: Rows) -> Figure:
    """Show which layers know each target, from the rows of a lens's `tables/layers.csv`.

    Each target has a row of panels, with 95% intervals as bands.
    """
    curves = layer_curves("", Style("the layer"), [(None, row) for row in plain_rows(rows)])
    charts = [
        replace(chart, title=target)
        for target, curve in curves.items()
        for chart in layer_charts(target, [curve], Style("random weights", ORANGE))
    ]
    columns = len(charts) // len(curves)
    figure = plot(charts, columns, (3.8, 3.0), bands=True)
    for number, axis in enumerate(figure.axes):
        if number % columns:  # information is read against zero
            axis.set_ylim(0, max(1.05 * axis.get_ylim()[1], 0.01))
    return figure


def top_units_figure(rows: Rows) -> Figure:
    """Show each target's top units and their words, from a lens's `tables/units.csv`.

    `rows` is best first. Each unit stands once, at its best layer.
    """
    targets = grouped(rows, lambda row: row["target"])
    charts = [_units_chart(target, own) for target, own in targets.items()]
    return plot_with_words(charts, [3.6] * len(charts))


def plot_with_words(charts: list[Chart], heights: list[float], caption: str = "") -> Figure:
    """One chart under another, with the label of each row's points written beside it."""
    figure = plot(charts, 1, (9.5, fmean(heights)), caption=caption)
    figure.axes[0].get_gridspec().set_height_ratios(heights)  # type: ignore[union-attr]
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, 0, _BARS_WIDTH, 1)))
    for axis, chart in zip(figure.axes, charts, strict=True):
        axis.tick_params(labelsize=8)
        for row, label in {round(point.y): point.label for point in chart.points}.items():
            text, font = literal(label)
            words = axis.text(1.02, row, text, va="center", fontsize=8, **font)
            # Words of a wide script would otherwise squeeze the bars to nothing.
            words.set(transform=axis.get_yaxis_transform(), in_layout=False)
    return figure


def marks_a_label(unit: Row) -> bool:
    """Whether the unit beats chance, and one label lies on one side of it."""
    return unit.get("q_value", 0) <= ALPHA and unit["side"] in ("high", "low")


def _mark(unit: Row) -> str:
    if not marks_a_label(unit):
        return "no label stands out"
    mark, words = f"{unit['side']} on {unit['label']}", unit["top_words"]
    return f"{mark}: {words}" if isinstance(words, str) and words else mark


def _units_chart(target: str, rows: Rows) -> Chart:
    # The residual stream carries a unit through many layers, which would fill the list.
    best = [layers[0] for layers in grouped(rows, lambda row: row["unit"]).values()][:_SHOWN_UNITS]
    bars = [Point(row["excess"], place, _mark(row)) for place, row in enumerate(best)]
    names = [f"layer {row['layer']}, unit {row['unit']}" for row in best]
    excess = replace(EXCESS, name=f"{EXCESS.name} PDI")
    return Chart(target, Axis(excess), Axis.counting("", names), [Series(bars, mark="bars")])
