"""Figures of what a model uses: what edits do to its judgements of minimal pairs."""

import re
from dataclasses import replace
from textwrap import fill

from matplotlib.figure import Figure

from udlens._util.measure import share
from udlens._util.tables import Row, Rows, grouped
from udlens.figures.chart import Axis, Chart, Style, styles_for
from udlens.figures.plotting import plot
from udlens.figures.readings import Reading, plain_rows, series_of
from udlens.figures.style import BLACK, GREY, ORANGE
from udlens.results.measures import EFFECT, LAYER

_METHODS = ("swap", "means", "probe", "das", "erase")
_POSITIONS = {"controller": "the controller", "prediction": "the prediction"}
_READ = Style("read by a probe", BLACK)
_CONTROLS = Style("each edit's control, in its colour", GREY, dash=2)
_SHARES = (-0.02, 1.02)
_ACCURACY = share(
    "Accuracy",
    "For the model, the pairs in which it prefers the right form. For a probe, those in which it "
    "reads the feature's value rightly.",
)
ARBITRARY = share(
    "Arbitrary choices kept",
    "The control of das, which is trained alike to flip the model's choice between two arbitrary "
    "words. This is the share of those choices that it fails to flip. It says nothing of "
    "agreement. Where it is low, das can force any choice, and so is no evidence of use.",
    None,
)


def _readings(rows: Rows) -> list[Reading]:
    by_layer = grouped(rows, lambda row: row["layer"])
    return [Reading("", [], own[:1]) for _, own in sorted(by_layer.items())]


def by_phenomenon(rows: Rows, prefix: str = "") -> dict[str, list]:
    """By each experiment's language and phenomenon, from the columns with that `prefix`."""

    def name(row: Row) -> str:
        language, phenomenon = row.get(f"{prefix}language"), row.get(f"{prefix}phenomenon")
        phenomenon = phenomenon or f"{row.get('relation')}_{row.get('feature')}"
        return f"{language if isinstance(language, str) else ''} {phenomenon}".strip()  # or NaN

    return grouped(plain_rows(rows), name)


def is_a_dead_end(row: Row) -> bool:
    """Nothing runs after the top layer, so an edit at its controller reaches no other word."""
    at_the_top = row["position"] == "controller" and row["layer"] == row.get("depth")
    return at_the_top and row["same_position"] < 1


def _layers(rows: Rows) -> Axis:
    """One for all of a phenomenon's charts, though some lack the top layer."""
    layers = [row["layer"] for row in rows]
    return Axis(LAYER, limits=(min(layers) - 0.3, max(layers) + 0.3))


def usage_charts(name: str, rows: Rows, named_controls: bool = False) -> list[Chart]:
    """For one phenomenon, a chart for each position: what is read there, and what edits do.

    The control of das is not among them, since it is no accuracy of agreement.
    """
    styles, charts = styles_for(f"after {method}" for method in _METHODS), []
    same = rows[0]["same_position"]
    mixed = f" (the two are one word in {same:.0%} of pairs)" if same else ""
    for position, place in _POSITIONS.items():
        here = [row for row in rows if row["position"] == position and not is_a_dead_end(row)]
        series = [series_of(_readings(here), "layer", "readable", _READ)]
        for method, own in grouped(here, lambda row: row["method"]).items():
            style, readings = styles[f"after {method}"], _readings(own)
            series.append(series_of(readings, "layer", "accuracy", style))
            if method != "das":
                named = f"control of {method}" if named_controls else ""
                dotted = replace(style, name=named, dash=2)
                control = series_of(readings, "layer", "control_accuracy", dotted)
                series.append(replace(control, mark="trace"))
        accuracy = Axis(_ACCURACY, limits=_SHARES)
        levels = {"with no edit": rows[0]["unedited_accuracy"]}
        charts.append(Chart(f"{name}, at {place}{mixed}", _layers(rows), accuracy, series, levels))
    return charts


def arbitrary_chart(name: str, rows: Rows) -> Chart:
    """The control of das, which has no series if das was not run."""
    own = [row for row in rows if row["method"] == "das" and not is_a_dead_end(row)]
    series = [
        series_of(
            _readings([row for row in own if row["position"] == position]),
            "layer",
            "control_accuracy",
            Style(f"das on another task, at {place}", colour, dash=1),
        )
        for (position, place), colour in zip(_POSITIONS.items(), (GREY, BLACK), strict=True)
    ]
    kept = Axis(ARBITRARY, limits=_SHARES)
    return Chart(f"{name}: das on an arbitrary choice", _layers(rows), kept, series)


def interventions_figure(rows: Rows) -> Figure:
    """Show by layer what can be read beside what is used, from `tables/interventions.csv`.

    A feature can be read where the probe's line is high. It is used where an edit takes the
    model's accuracy below that of the edit's control. The control of das is a task of its own, and
    has its own panel. The top layer at the controller is left out, since nothing reads it.
    """
    learned = any(row["method"] == "das" for row in rows)
    charts = [
        chart
        for name, own in by_phenomenon(rows).items()
        for chart in [*usage_charts(name, own), *[arbitrary_chart(name, own)] * learned]
    ]
    return plot_wrapped(charts, len(_POSITIONS) + learned, _READ, _CONTROLS)


def plot_wrapped(
    charts: list[Chart],
    columns: int,
    *explained: Style,
    size: tuple[float, float] = (5.0, 3.7),
    bands: bool = True,
    caption: str = "",
) -> Figure:
    """For titles that begin with an experiment's name, and so may take several lines."""
    figure = plot(charts, columns, size, bands=bands, explained=explained, caption=caption)
    for axis, chart in zip(figure.axes, charts, strict=False):
        kept_together = re.sub(r"(?<=\d) (?=\w+\))", "\xa0", axis.get_title())  # as in (60 pairs)
        narrow = size[0] <= 4 or chart.y.names  # names take half of a panel
        axis.title.set_text(fill(kept_together, 29 if narrow else 50))
        axis.axis(bool(chart.series or chart.levels))
    return figure


def silencing_charts(rows: Rows) -> list[Chart]:
    lines = {
        "effect": Style("the top units by PDI"),
        "control_effect": Style("random units: the mean", ORANGE),
        "control_effect_max": Style("random units: the most of any set", ORANGE, dash=2),
    }
    return [
        Chart(
            f"{name}, {count:.0f} units silenced",
            Axis(LAYER),
            Axis(EFFECT),
            [series_of(_readings(own), "layer", key, style) for key, style in lines.items()],
        )
        for name, members in by_phenomenon(rows).items()
        for count, own in grouped(members, lambda row: row["silenced"]).items()
    ]


def silencing_figure(rows: Rows) -> Figure:
    """Show what a model loses without each layer's top units, from `tables/silencing.csv`."""
    charts = silencing_charts(rows)
    return plot_wrapped(charts, min(2, len(charts)))
