"""How far a circuit can be trusted: its faithfulness, its estimates, and its use elsewhere."""

from dataclasses import replace

from matplotlib.figure import Figure

from udlens._util.measure import Measure
from udlens._util.tables import Row, Rows, grouped
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.circuit_layout import name_of
from udlens.figures.readings import Reading, dots_chart, series_of
from udlens.figures.style import BLUE, GREY, ORANGE, literal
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
    "random": Style("kept by random sets", BLUE, dash=2),
    "lost": Style("lost without the top set", ORANGE, dash=1),
    "lost_random": Style("lost without random sets", ORANGE, dash=2),
}
_SERVING = {
    "faithfulness": Style("the circuit"),
    "random": Style("its feed-forward blocks with random heads: the mean", ORANGE, dash=1),
    "random_max": Style("the best of those random sets", GREY, dash=2),
}
_ACROSS = 3


def with_clear_effect(rows: Rows) -> list[Row]:
    """Where the whole effect is within chance, a share of it means nothing, and has no interval."""
    return [row for row in rows if is_number(row.get("faithfulness_low"))]


def faithfulness_charts(name: str, rows: Rows) -> list[Chart]:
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
        whole = {"the whole effect": 1.0} if sized else {}
        charts.append(Chart(title, size, Axis(_SHARE), lines, whole))
    return charts


def faithfulness_figure(rows: Rows) -> Figure:
    """Show what the top sets of each size keep and lose, from `tables/faithfulness.csv`."""
    charts = [
        c for name, own in by_phenomenon(rows).items() for c in faithfulness_charts(name, own)
    ]
    return plot_wrapped(charts, max(len({row["level"] for row in rows}), min(2, len(charts))))


def estimates_chart(name: str, rows: Rows) -> Chart:
    measured = [row for row in rows if row["role"] == "all" and is_number(row.get("exact"))]
    readings = [Reading(name_of(row), [], [row]) for row in measured]
    dots = [
        replace(series_of(readings, key, "exact", style), mark="dots")
        for key, style in _ESTIMATES.items()
    ]
    exact = sorted(row["exact"] for row in measured)
    ends = [Point(value, value) for value in exact[:1] + exact[-1:]]
    equal = Series(ends, Style("a perfect estimate", GREY), "trace")
    estimate = Axis(Measure("Estimated effect", "nats"))
    title = f"The top {len(measured)} nodes for {name}"
    return Chart(title, estimate, Axis(EXACT), [*dots, equal])


def estimates_figure(circuit_rows: Rows) -> Figure | None:
    """Show the top nodes' exact effects against both estimates, from `tables/circuit.csv`.

    There is no figure if no node was measured exactly.
    """
    charts = [estimates_chart(name, own) for name, own in by_phenomenon(circuit_rows).items()]
    charts = [chart for chart in charts if chart.series]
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
