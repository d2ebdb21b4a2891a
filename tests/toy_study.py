"""A whole study in one module: how long each layer's vectors are."""

from dataclasses import dataclass

from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.plotting import plot
from udlens.jobs import Study
from udlens.report.blocks import Figure, Pane, Section
from udlens.results.measures import LAYER, measure
from udlens.text.spacing import SpacedWords


@dataclass(frozen=True)
class NormSettings:
    """Args:
    order: Of the norm.
    """

    order: int = 2


class Norms(Study):
    def __init__(self, inputs, settings):
        super().__init__(inputs, settings)
        self.jobs = self.asked_layers or range(inputs.source.depth + 1)

    def run(self, layer):
        text = [SpacedWords.of(sentence) for sentence in self.treebank.dev]
        vectors = self.inputs.source.with_layers([layer]).token_vectors(text)
        return {"layer": layer, "norm": vectors.norm(self.settings.order, dim=1).mean().item()}

    def tables(self, found):
        return {"norms": list(found)}

    def summary(self, tables):
        return {"toy/longest": max(row["norm"] for row in tables["norms"])}


def charts(rows):
    line = Series([Point(row["layer"], row["norm"]) for row in rows], Style("all words"))
    return [Chart("Norm by layer", Axis(LAYER), Axis(measure("toy/longest")), [line])]


def figure(rows):
    return plot(charts(rows), 1, (5, 4))


def section(runs, detail):
    shown = {
        run: charts(run.table("norms", ["layer", "norm"])) for run in runs if run.task == "toy"
    }
    panes = [Pane.of(run, Figure("Norms", own, "On dev.")) for run, own in shown.items()]
    return Section("How long the vectors are", panes=panes)
