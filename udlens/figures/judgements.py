"""Figures of a model's judgements of minimal pairs, beside those of baselines with no grammar."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from matplotlib.figure import Figure

from udlens._util.tables import Row, Rows
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.grids import grid_chart
from udlens.figures.plotting import plot
from udlens.figures.readings import Reading, dots_chart, plain_rows
from udlens.figures.style import BLACK, GREY, RED, literal
from udlens.pairs.scores import ALL, USUAL, result_name
from udlens.results.measures import measure

CHANCE = {"chance": 0.5}
PAIR_ACCURACY = Axis(measure("judge/accuracy"), limits=(-0.02, 1.02))
#: Each baseline's style, and how far from the middle of a row it stands.
_BLIND = {
    "accuracy_blind_frequency": (Style("frequency baseline", RED, dash=1), -0.24),
    "accuracy_blind_pieces": (Style("length baseline", GREY, dash=1), 0.24),
    "accuracy_blind_ngram": (Style("n-gram baseline", BLACK, dash=2), 0.24),
}
#: The most rows of a chart whose figures can be seen elsewhere.
_MOST_ROWS = 40


def accuracy_chart(title: str, models: Mapping[Style, Mapping[str, Reading]]) -> Chart:
    """A baseline depends on a model's tokenizer, and is shown where all models have the same."""
    chart, blind = dots_chart(title, PAIR_ACCURACY, "accuracy", models), []
    rows = [[own[name] for own in models.values() if name in own] for name in chart.y.names]
    runs = [*dict.fromkeys(name for row in rows for reading in row for name in reading.names)]
    for key, (style, shift) in _BLIND.items():
        values = ({reading.mean(key) for reading in row} for row in rows)
        agreed = [own.pop() if len(own) == 1 else None for own in values]
        points = [Point(x, y + shift) for y, x in enumerate(agreed) if x is not None]
        blind.append(Series(points, style, "dots", runs=runs))
    return replace(chart, series=[*blind, *chart.series], levels=CHANCE)


def _one_model(title: str, rows: Rows, name: Callable[[Row], str]) -> list[Chart]:
    groups = {f"{name(row)} (n = {row['pairs']:,.0f})": Reading("", [], [row]) for row in rows}
    return [accuracy_chart(title, {Style("the model"): groups})] if rows else []


def left_to_grid(phenomena: Rows) -> bool:
    """Whether the results of several languages are too many for a row each."""
    return len(phenomena) > _MOST_ROWS and {"language", "phenomenon"} <= phenomena[0].keys()


def _by(breakdown: Rows, by: str) -> list[Chart]:
    rows = [row for row in breakdown if row["by"] == by and result_name(row) == ALL]
    largest = sorted(rows, key=lambda row: -row["pairs"])[:_MOST_ROWS]
    title = f"By {by}" + (
        f": the {len(largest)} largest groups" if len(largest) < len(rows) else ""
    )
    return _one_model(title, [row for row in rows if row in largest], lambda row: row["group"])


def _by_name(rows: Rows) -> Rows:
    return sorted(rows, key=result_name)


def judgement_charts(phenomena: Rows, breakdown: Rows, languages: Rows = ()) -> list[Chart]:
    """By language and phenomenon, and over all pairs by what else is usually known of them."""
    results = [] if languages and left_to_grid(phenomena) else phenomena
    return [
        *_one_model("By language", _by_name(languages) if len(languages) > 1 else [], result_name),
        *_one_model("By phenomenon", _by_name(results), result_name),
        *(chart for chart in _by(breakdown, "category") if len(chart.y.names) > 1),
        *_by(breakdown, "distance"),
        *_by(breakdown, "attractors"),
    ]


def breakdown_charts(breakdown: Rows) -> list[Chart]:
    """Over all pairs, by each column of the user's own."""
    columns = dict.fromkeys(row["by"] for row in breakdown if row["by"] not in USUAL)
    return [chart for by in columns for chart in _by(breakdown, by)]


def _inches(axis: Axis) -> float:
    """About the length of its longest name, as that is drawn."""
    return 0.08 * max(len(literal(name)[0]) for name in axis.names)


def _stacked(charts: list[Chart]) -> Figure:
    heights = [2 + len(chart.y.names) for chart in charts]
    width = 6.5 + max(_inches(chart.y) for chart in charts)
    figure = plot(charts, 1, (width, (1.6 + 0.28 * sum(heights)) / len(charts)))
    figure.axes[0].get_gridspec().set_height_ratios(heights)  # type: ignore[union-attr]
    return figure


def judgement_figure(phenomena: Rows, breakdown: Rows, languages: Rows = ()) -> Figure:
    """Show how often a model is right, from the rows of a run's tables of these names."""
    return _stacked(judgement_charts(*map(plain_rows, (phenomena, breakdown, languages))))


def breakdown_figure(breakdown: Rows) -> Figure | None:
    return _stacked(charts) if (charts := breakdown_charts(plain_rows(breakdown))) else None


def grid_charts(title: str, phenomena: Rows, among: Rows = ()) -> list[Chart]:
    """One, if there are several languages. The longer list of names goes down, where it fits."""
    rows, among = ([r for r in own if r["pairs"] and "language" in r] for own in (phenomena, among))
    keys = sorted(("language", "phenomenon"), key=lambda key: len({r[key] for r in among or rows}))
    titles, what = {key: key.capitalize() for key in keys}, PAIR_ACCURACY.measure
    return [grid_chart(title, rows, titles, "accuracy", what, among)] if rows else []


def grid_figure(phenomena: Rows) -> Figure | None:
    """Each cell also has its number of pairs, since a grid has no room for intervals."""
    rows = [row for row in plain_rows(phenomena) if row["pairs"]]
    for chart in grid_charts("Pairs judged rightly", rows):
        cells = [
            replace(cell, label=f"{100 * row['accuracy']:.1f}\nn = {row['pairs']:,.0f}")
            for cell, row in zip(chart.points, rows, strict=True)
        ]
        slanted = 0.7 * _inches(chart.x)
        width = 2.4 + max(_inches(chart.y), slanted) + 0.8 * len(chart.x.names)
        height = 1.6 + slanted + 0.38 * len(chart.y.names)
        return plot([replace(chart, series=[Series(cells, mark="cells")])], size=(width, height))
    return None
