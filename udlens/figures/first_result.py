"""One figure of three runs on a model: what can be read, what it prefers, and what it uses."""

from dataclasses import replace

from matplotlib.figure import Figure

from udlens.figures.chart import Style
from udlens.figures.lens import layer_charts, profiles_of
from udlens.figures.plotting import plot
from udlens.figures.readings import Rows
from udlens.figures.usage import by_phenomenon, judgement_charts, usage_charts


def first_result_figure(name: str, layers: Rows, phenomena: Rows, interventions: Rows) -> Figure:
    """From the rows of those runs' tables, of which the last two may be empty."""
    tree, *_ = profiles_of("", Style(), [(None, row) for row in layers])
    charts = [replace(layer_charts([tree])[0], title=f"Trees read from {name}")]
    for chart in judgement_charts(phenomena, []):
        charts.append(replace(chart, title="Grammatical sentence preferred"))
    for phenomenon, rows in [*by_phenomenon(interventions).items()][:1]:
        at_controller = usage_charts(phenomenon, rows, named_controls=True)[0]
        charts.append(replace(at_controller, title=f"Read and used: {phenomenon}"))
    return plot(charts, size=(4.1, 3.5))
