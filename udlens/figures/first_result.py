"""One figure of a model's runs: what can be read, what it prefers, what it uses, and how."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from textwrap import fill

from matplotlib.figure import Figure

from udlens._util.tables import Rows
from udlens.figures.channel import counted, curve_charts
from udlens.figures.chart import Axis, Chart, Style
from udlens.figures.circuit_layout import name_of
from udlens.figures.faithfulness import EXACT, faithfulness_charts, with_clear_effect
from udlens.figures.judgements import judgement_charts
from udlens.figures.lens import layer_charts, layer_curves
from udlens.figures.plotting import draw
from udlens.figures.readings import Reading, dots_chart
from udlens.figures.style import canvas, legend, literal
from udlens.figures.usage import by_phenomenon, usage_charts
from udlens.results.run import is_number

#: The tables that are drawn beside the layers, each with the task of the run that has it.
TABLES = {
    "phenomena": "judge",
    "interventions": "causal",
    "faithfulness": "circuit",
    "top_heads": "circuit",
    "channel": "channel",
}
_LABELS = {
    "read by a probe": "a probe, reading the feature",
    "after means": "the model, once the feature is flipped",
    "control of means": "the model, after a random edit",
    "with no edit": "the model, with no edit",
}
_KEPT = (
    "{size:,.0f} of {total:,.0f} heads and blocks keep {faithfulness:z.0%} of the effect "
    "({pairs:,.0f} pairs)"
)
_ACROSS, _LETTERS = 3, 46

#: A question, and a chart whose title says what it shows.
Panel = tuple[str, Chart]


def first_result_figure(subject: str, layers: Rows, tables: Mapping[str, Rows]) -> Figure:
    """Any of the `TABLES` may be missing. All but the first are of one phenomenon."""
    panels = [
        *_read(layers),
        *_preferred(tables.get("phenomena", [])),
        *_used(tables.get("interventions", [])),
        *_circuit(tables.get("faithfulness", []), tables.get("top_heads", [])),
        *_channel(tables.get("channel", [])),
    ]
    down = math.ceil(len(panels) / _ACROSS)
    figure, axes = canvas(down, math.ceil(len(panels) / down), (4.5, 4.9))
    figure.set_layout_engine("constrained", hspace=0.08)
    title, font = literal(subject)
    figure.suptitle(f"{title}\n", fontsize=14, linespacing=0.6, **font)
    for axis, (question, chart) in zip(axes, panels, strict=False):
        key = draw(axis, chart, bands=not chart.y.names)
        shown, font = literal(chart.title, None)
        axis.title.set(text=fill(shown, _LETTERS), fontsize=9, **font)
        above = axis.annotate(question, (0.5, 1), (0, 6), axis.title, "offset points")
        above.set(ha="center", fontsize=11, fontweight="bold")
        labels = [_LABELS.get(label, label) for label in key]
        legend(axis, [*key.values()], labels, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    for axis in axes[len(panels) :]:
        axis.axis("off")
    return figure


def _read(layers: Rows) -> Iterator[Panel]:
    curves = layer_curves("", Style("a probe on the layer"), [(None, row) for row in layers])
    target = layers[0]["target"]
    title = "Words to which a linear probe gives the right head and relation"
    chart = replace(layer_charts(target, [curves[target]])[0], title=title)
    yield "Where can trees be read?", chart


def _preferred(phenomena: Rows) -> Iterator[Panel]:
    title = "Minimal pairs in which the grammatical sentence is the likelier one"
    for chart in judgement_charts(phenomena, []):
        yield "Does it prefer good grammar?", replace(chart, title=title)


def _used(interventions: Rows) -> Iterator[Panel]:
    for name, rows in by_phenomenon(interventions).items():
        at_controller = usage_charts(name, rows, named_controls=True)[0]
        title = f"{name}: the feature is flipped at the word that controls it"
        yield "Where is the feature used?", replace(at_controller, title=title)


def _circuit(faithfulness: Rows, heads: Rows) -> Iterator[Panel]:
    for name, rows in by_phenomenon(faithfulness).items():
        chart = faithfulness_charts(name, rows)[0]
        kept = [series for series in chart.series if series.style.name.startswith("kept")]
        size = replace(
            chart.x, measure=replace(chart.x.measure, name="Heads and feed-forward blocks kept")
        )
        chosen = next((row for row in with_clear_effect(rows) if row["chosen"]), None)
        title = f"{name}: {_KEPT.format_map(chosen)}" if chosen else chart.title
        yield "How large is its circuit?", replace(chart, title=title, x=size, series=kept)
        if chosen:
            yield from _heads(name, heads)


def _heads(name: str, heads: Rows) -> Iterator[Panel]:
    measured = sorted((r for r in heads if is_number(r.get("exact"))), key=lambda r: -r["exact"])
    readings = {name_of(row | {"kind": "head"}): Reading("", [], [row]) for row in measured}
    title = f"{name}: one top head at a time sees the feature's other value"
    x = Axis(replace(EXACT, name="Fall of the margin for the right form"))
    style = Style("a head (H) of a layer (L) that a quick estimate ranks high")
    chart = dots_chart(title, x, "exact", {style: readings})
    if readings:
        yield "Which heads carry it?", replace(chart, levels={"no effect": 0.0})


def _channel(curves: Rows) -> Iterator[Panel]:
    for name, rows in by_phenomenon(curves).items():
        layer = rows[0]["layer"]
        (chart,) = curve_charts(name, rows, [layer])
        title = f"{name}: layer {layer:.0f} passes through a noisy channel ({counted(rows)})"
        yield "How much information does it need?", replace(chart, title=title)
