"""How far a circuit can be trusted: its faithfulness, its estimates, and its use elsewhere."""

from dataclasses import replace

from matplotlib.figure import Figure

from udlens._util.measure import Measure
from udlens._util.tables import Row, Rows, grouped
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.circuit_layout import name_of
from udlens.figures.dictionary import subject_of
from udlens.figures.readings import Reading, dots_chart, series_of, text_in
from udlens.figures.style import BLACK, BLUE, GREEN, GREY, ORANGE, RED, SKY, literal
from udlens.figures.usage import by_phenomenon, plot_wrapped
from udlens.results.measures import measure
from udlens.results.run import is_number

SCORE = Measure(
    "Score",
    "nats",
    "An estimate of the exact effect, by attribution patching with integrated gradients.",
)
EXACT = Measure(
    "Exact effect", "nats", "How far the margin falls when that part of the model is patched."
)
_ESTIMATES = {
    "score": Style("with integrated gradients"),
    "score_plain": Style("plain attribution patching", ORANGE, dash=1),
}
_SHARE = Measure(
    "Share of the effect",
    definition="The effect is how far the margin falls when all of a level is patched. The share "
    "that a set keeps is its faithfulness.",
)
_LINES = {
    "faithfulness": Style("kept by the top set (ringed: the circuit)"),
    "features_alone": Style("kept by its features, with no error node", GREEN),
    "random": Style("kept by random sets", BLUE, dash=2),
    "lost": Style("lost without the top set", ORANGE, dash=1),
    "lost_random": Style("lost without random sets", ORANGE, dash=2),
}
_SERVING = {
    "faithfulness": Style("the circuit"),
    "random": Style("its feed-forward blocks with random heads: the mean", ORANGE, dash=1),
    "random_max": Style("the best of those random sets", GREY, dash=2),
}
_KINDS = {"feature": Style("a feature's score", SKY), "error": Style("the error's score", RED)}
ABOUT_FEATURES = (
    "L is a dictionary's layer and F one of its features. After those stand the role with most of "
    "its score, and any label that it marks. A score estimates how far the margin falls when that "
    "node is patched, and the exact effect measures it. The dictionary's error is a node too, and "
    "is shown whatever its rank."
)
WITH_ERRORS = "A set of features counts its error nodes."
_ACROSS = 3


def with_clear_effect(rows: Rows) -> list[Row]:
    """Where the whole effect is within chance, a share of it means nothing, and has no interval."""
    return [row for row in rows if is_number(row.get("faithfulness_low"))]


def largest_error(dictionaries: Rows) -> Row:
    """Of one experiment's rows of `tables/dictionary.csv`. With no interval, a share is noise."""
    clear = (row for row in dictionaries if is_number(row.get("error_share_low")))
    return max(clear, key=lambda row: abs(row["error_share"]), default={})


def error_said(dictionaries: Rows, name: str = "") -> str:
    """The sentence that stands wherever a circuit of features does."""
    opening = f"For {name}, the" if name else "The"
    if not (row := largest_error(dictionaries)):
        return f"{opening} share of the effect that lies in the dictionary's error is not known."
    several = f", the largest share of {len(dictionaries)} dictionaries" if dictionaries[1:] else ""
    return (
        f"{opening} dictionary's error carries {row['error_share']:z.0%} of the effect at layer "
        f"{row['layer']:.0f} (95% interval {row['error_share_low']:z.0%} to "
        f"{row['error_share_high']:z.0%}){several}."
    )


def _errors_said(rows: Rows, dictionaries: Rows) -> str:
    """For each experiment that has some of `rows`."""
    fits = by_phenomenon(dictionaries)
    return " ".join(error_said(fits.get(name, []), name) for name in by_phenomenon(rows))


def faithfulness_charts(name: str, rows: Rows, dictionaries: Rows = ()) -> list[Chart]:
    """For one experiment, a chart for each level."""
    charts = []
    for level, own in grouped(rows, lambda row: row["level"]).items():
        sized = sorted(with_clear_effect(own), key=lambda row: row["size"])
        readings = [Reading("", [], [row]) for row in sized]
        lines = [series_of(readings, "size", key, style) for key, style in _LINES.items()]
        title = f"No circuit of {level}" if sized else f"No clear effect of {level}"
        for chosen in (row for row in sized if row["chosen"]):
            title = f"{chosen['size']:,.0f} of {chosen['total']:,.0f} {level}"
            lines[0].points = [replace(p, ringed=p.x == chosen["size"]) for p in lines[0].points]
        size = Axis(Measure(f"{level.capitalize()} in the set", digits=0), "log")
        title += f" for {name}"
        marks = {"the whole effect": 1.0} if sized else {}
        if sized and level == "features" and (error := largest_error(dictionaries)):
            marks["the error's share"] = error["error_share"]
        charts.append(Chart(title, size, Axis(_SHARE), lines, marks))
    return charts


def faithfulness_figure(rows: Rows, dictionaries: Rows = ()) -> Figure:
    """Show what the top sets of each size keep and lose, from `tables/faithfulness.csv`.

    Sets of features take the error's share from the rows of `tables/dictionary.csv`.
    """
    fits = by_phenomenon(dictionaries)
    charts = [
        chart
        for name, own in by_phenomenon(rows).items()
        for chart in faithfulness_charts(name, own, fits.get(name, []))
    ]
    caption = _errors_said([row for row in rows if row["level"] == "features"], dictionaries)
    caption = caption and f"{subject_of(dictionaries)}{WITH_ERRORS} {caption}"
    columns = max(len({row["level"] for row in rows}), min(2, len(charts)))
    return plot_wrapped(charts, columns, caption=caption)


def top_features_chart(name: str, rows: Rows) -> Chart:
    """A bar for each node's score, and a dot for its exact effect."""

    def title(row: Row) -> str:
        return ", ".join(filter(None, [name_of(row), row["role"], text_in(row, "label")]))

    nodes = {title(row): row for row in sorted(rows, key=lambda row: row["rank"])}
    exact = {node: Reading("", [], [row]) for node, row in nodes.items()}
    x = Axis(Measure("Fall of the margin", "nats"))
    chart = dots_chart(
        f"Top features for {name}", x, "exact", {Style("exact effect", BLACK): exact}
    )
    places = [*enumerate(nodes.values())]
    bars = [
        Series([Point(row["score"], y) for y, row in places if row["kind"] == kind], style, "bars")
        for kind, style in _KINDS.items()
    ]
    return replace(chart, series=[*bars, *chart.series])


def top_features_figure(rows: Rows, dictionaries: Rows = ()) -> Figure:
    """Show the top features beside the error, from `tables/top_features.csv`.

    The error's share and the model's name come from the rows of `tables/dictionary.csv`.
    """
    charts = [top_features_chart(name, own) for name, own in by_phenomenon(rows).items()]
    caption = f"{subject_of(dictionaries)}{ABOUT_FEATURES} {_errors_said(rows, dictionaries)}"
    size = 6.0, 1.4 + 0.2 * max(len(chart.y.names) for chart in charts)
    return plot_wrapped(charts, min(2, len(charts)), size=size, bands=False, caption=caption)


def estimates_charts(name: str, circuit_rows: Rows, feature_rows: Rows) -> list[Chart]:
    whole = {"nodes": [r for r in circuit_rows if r["role"] == "all"], "features": feature_rows}
    return [_estimates_chart(name, level, rows) for level, rows in whole.items()]


def _estimates_chart(name: str, level: str, rows: Rows) -> Chart:
    measured = [row for row in rows if is_number(row.get("exact"))]
    readings = [Reading(name_of(row), [], [row]) for row in measured]
    dots = [
        replace(series_of(readings, key, "exact", style), mark="dots")
        for key, style in _ESTIMATES.items()
    ]
    errors = [own for own in readings if own.rows[0]["kind"] == "error"]
    dots.append(replace(series_of(errors, "score", "exact", _KINDS["error"]), mark="dots"))
    exact = sorted(row["exact"] for row in measured)
    ends = [Point(value, value) for value in exact[:1] + exact[-1:]]
    equal = Series(ends, Style("a perfect estimate", GREY), "trace")
    estimate = Axis(Measure("Estimated effect", "nats"))
    title = f"The top {len(measured)} {level} for {name}"
    return Chart(title, estimate, Axis(EXACT), [*dots, equal])


def estimates_figure(circuit_rows: Rows, feature_rows: Rows = ()) -> Figure | None:
    """Show the top nodes' exact effects against both estimates, from `tables/circuit.csv`.

    The rows of `tables/top_features.csv` get panels of their own. There is no figure if no node
    was measured exactly.
    """
    nodes, features = by_phenomenon(circuit_rows), by_phenomenon(feature_rows)
    charts = [
        chart
        for name in nodes | features
        for chart in estimates_charts(name, nodes.get(name, []), features.get(name, []))
        if chart.series
    ]
    return plot_wrapped(charts, min(_ACROSS, len(charts)), bands=False) if charts else None


def by_circuit(rows: Rows) -> dict[str, Row]:
    """One experiment's rows of `overlap`, by the experiment whose circuit was measured on it."""
    return {name: own[0] for name, own in by_phenomenon(rows, "circuit_").items()}


def overlap_chart(name: str, rows: Rows) -> Chart:
    """A line for each circuit, on which it stands beside its random sets."""
    circuits = by_circuit(with_clear_effect(rows))
    readings = {
        style: {
            "its own" if other == name else other: Reading(
                "", [], [row if key == "faithfulness" else {"faithfulness": row.get(key)}]
            )
            for other, row in circuits.items()
        }
        for key, style in _SERVING.items()
    }
    title = f"Circuits measured on {name}" if circuits else f"No clear effect for {name}"
    chart = dots_chart(title, Axis(measure("circuit/faithfulness")), "faithfulness", readings)
    return replace(chart, levels={"no effect": 0.0, "the whole": 1.0} if circuits else {})


def overlap_figure(rows: Rows) -> Figure:
    """Show how each circuit serves each experiment, beside chance, from `tables/overlap.csv`."""
    charts = [overlap_chart(name, own) for name, own in by_phenomenon(rows).items()]
    longest = max((len(literal(name)[0]) for c in charts for name in c.y.names), default=0)
    size = 4.2 + 0.085 * longest, 2.0 + 0.35 * len(charts)
    return plot_wrapped(charts, 2 if len(charts) < 5 else _ACROSS, size=size, bands=False)
