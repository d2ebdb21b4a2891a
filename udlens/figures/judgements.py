"""Figures of a model's judgements of minimal pairs, beside those of baselines with no grammar."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from matplotlib.figure import Figure

from udlens._util.tables import Row, Rows
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.grids import grid_chart
from udlens.figures.plotting import plot
from udlens.figures.readings import Reading, dots_chart, plain_rows
from udlens.figures.style import BLACK, GREY, RED
from udlens.pairs.scores import ALL, BASELINES, USUAL, result_name
from udlens.results.measures import measure

CHANCE = {"chance": 0.5}
PAIR_ACCURACY = Axis(measure("judge/accuracy"), limits=(-0.02, 1.02))
#: Each baseline's style, and how far from the middle of a row it stands.
_BLIND = {
    f"accuracy_{name}": (Style(measure(f"judge/accuracy_{name}").name.lower(), colour, 1), shift)
    for name, colour, shift in zip(BASELINES, (RED, BLACK, GREY), (-0.16, 0.16, 0), strict=True)
}
#: The most rows of a chart whose figures can be seen elsewhere.
_MOST_ROWS = 40


def accuracy_chart(title: str, models: Mapping[Style, Mapping[str, Reading]]) -> Chart:
    """A baseline depends on a model's tokenizer, and is shown where all models have the same."""
    chart, blind = dots_chart(title, PAIR_ACCURACY, "accuracy", models), []
    rows = [[own[name] for own in models.values() if name in own] for name in chart.y.names]
    for key, (style, shift) in _BLIND.items():
        values = ({reading.mean(key) for reading in row} for row in rows)
        agreed = [own.pop() if len(own) == 1 else None for own in values]
        points = [Point(x, y + shift) for y, x in enumerate(agreed) if x is not None]
        blind.append(Series(points, style, "dots"))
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


def judgement_charts(phenomena: Rows, breakdown: Rows, languages: Rows = ()) -> list[Chart]:
    """By language and phenomenon, and over all pairs by distance and attractors, where known."""
    return [
        *_one_model("By language", languages if len(languages) > 1 else [], result_name),
        *_one_model(
            "By phenomenon", [] if languages and left_to_grid(phenomena) else phenomena, result_name
        ),
        *_by(breakdown, "distance"),
        *_by(breakdown, "attractors"),
    ]


def breakdown_charts(breakdown: Rows) -> list[Chart]:
    """Over all pairs, by each column of the user's own."""
    columns = dict.fromkeys(row["by"] for row in breakdown if row["by"] not in USUAL)
    return [chart for by in columns for chart in _by(breakdown, by)]


def _stacked(charts: list[Chart]) -> Figure:
    heights = [2 + len(chart.y.names) for chart in charts]
    figure = plot(charts, 1, (8.5, (1.6 + 0.28 * sum(heights)) / len(charts)))
    figure.axes[0].get_gridspec().set_height_ratios(heights)  # type: ignore[union-attr]
    return figure


def judgement_figure(phenomena: Rows, breakdown: Rows, languages: Rows = ()) -> Figure:
    """Show how often a model is right, from the rows of a run's tables of these names."""
    return _stacked(judgement_charts(*map(plain_rows, (phenomena, breakdown, languages))))


def breakdown_figure(breakdown: Rows) -> Figure | None:
    return _stacked(charts) if (charts := breakdown_charts(plain_rows(breakdown))) else None


def grid_charts(title: str, phenomena: Rows, among: Rows = (), wide: bool = False) -> list[Chart]:
    """One, if there are several languages. The longer list of names goes down, where it fits."""
    rows, among = ([r for r in own if r["pairs"] and "language" in r] for own in (phenomena, among))
    keys = sorted(("language", "phenomenon"), key=lambda key: len({r[key] for r in among or rows}))
    titles, what = {key: key.capitalize() for key in keys}, PAIR_ACCURACY.measure
    return [grid_chart(title, rows, titles, "accuracy", what, among, wide)] if rows else []


def grid_figure(phenomena: Rows) -> Figure | None:
    for chart in grid_charts("Pairs judged rightly", plain_rows(phenomena), wide=True):
        names = 0.08 * min(80, max(map(len, chart.y.names)))
        size = 2.4 + names + 0.6 * len(chart.x.names), 2.2 + 0.3 * len(chart.y.names)
        return plot([chart], size=size)
    return None
