"""One figure of three runs on a model: what can be read, what it prefers, and what it uses."""

from dataclasses import replace
from textwrap import fill

from matplotlib.figure import Figure

from udlens._util.tables import Rows
from udlens.figures.chart import Style
from udlens.figures.judgements import judgement_charts
from udlens.figures.lens import layer_charts, layer_curves
from udlens.figures.plotting import draw
from udlens.figures.style import canvas, legend
from udlens.figures.usage import by_phenomenon, usage_charts

_LABELS = {
    "read by a probe": "a probe, reading the feature",
    "after means": "the model, once the feature is flipped",
    "control of means": "the model, after a random edit",
    "with no edit": "the model, with no edit",
}


def first_result_figure(name: str, layers: Rows, phenomena: Rows, interventions: Rows) -> Figure:
    """From the rows of those runs' tables, of which the last two may be empty."""
    curves = layer_curves("", Style("a probe on the layer"), [(None, row) for row in layers])
    target = layers[0]["target"]
    charts = [replace(layer_charts(target, [curves[target]])[0], title=f"Trees read from {name}")]
    for chart in judgement_charts(phenomena, []):
        charts.append(replace(chart, title="Grammatical sentence preferred"))
    for phenomenon, rows in [*by_phenomenon(interventions).items()][:1]:
        at_controller = usage_charts(phenomenon, rows, named_controls=True)[0]
        charts.append(replace(at_controller, title=f"Read and used: {phenomenon}"))
    figure, axes = canvas(1, len(charts), (4.1, 4.0))
    for axis, chart in zip(axes, charts, strict=True):
        key = draw(axis, chart, bands=not chart.y.names)
        axis.title.set_text(fill(axis.get_title(), 36))
        labels = [_LABELS.get(label, label) for label in key]
        legend(axis, [*key.values()], labels, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    return figure
