"""Which layer gives a target most cheaply: curve runs that differ only in the layer they read."""

from dataclasses import dataclass

from udlens._util.tables import grouped
from udlens.figures.chart import Axis, Chart, styles_for
from udlens.figures.readings import Reading, series_of
from udlens.report.blocks import Figure, Table
from udlens.report.cells import group_cell, means
from udlens.report.grouping import Benchmark, Group
from udlens.report.terms import TAGS
from udlens.results.comparison import labels, mean_of
from udlens.results.measures import COMPARED_RATES, LAYER, measure, score_at_key, score_name
from udlens.results.run import SEED

_LAYER = "data.layer"


@dataclass
class LayerSweep:
    name: str
    score: str
    #: The seeds of each layer.
    layers: dict[int, Group]

    @property
    def rates(self) -> dict[str, str]:
        """The key of the score at each rate that some curve covers, by that rate in words."""
        keys = {f"{n} nats" if n > 1 else f"{n} nat": score_at_key(n) for n in COMPARED_RATES}
        return {name: key for name, key in keys.items() if self._scores(key)}

    def _scores(self, key: str) -> dict[int, float]:
        found = {layer: mean_of(group, key) for layer, group in self.layers.items()}
        return {layer: score for layer, score in found.items() if score is not None}

    def figure(self) -> Figure:
        readings = [
            Reading("", group, [run.summary | {"layer": layer} for run in group])
            for layer, group in self.layers.items()
        ]
        styles = styles_for(f"{name} a word" for name in self.rates).values()
        series = [
            series_of(readings, "layer", key, style)
            for key, style in zip(self.rates.values(), styles, strict=True)
        ]
        y = Axis(measure(f"val/{self.score}_sampled"))
        caption = (
            f"{TAGS} These are dev scores from tags of one size in nats, made from each layer in "
            "turn. Where a line peaks, that layer gives the most for that rate. A layer whose "
            "curve does not reach a rate has no point there."
        )
        chart = Chart("Score at equal rates", Axis(LAYER), y, series)
        return Figure(f"Layers and rates on {self.name}", [chart], caption)

    def table(self) -> Table:
        rows = [
            {"Layer": group_cell(group, str(layer)), **means(group, *self.rates.values())}
            for layer, group in self.layers.items()
        ]
        caption = f"{score_name(self.score)} on dev's sampled tags, read off each layer's curve."
        return Table.of(f"Layers at equal rates on {self.name}", rows, caption, folded=True)

    def findings(self) -> list[str]:
        by_rate = {name: self._scores(key) for name, key in self.rates.items()}
        contested = [name for name, scores in by_rate.items() if len(scores) > 1]
        best = grouped(contested, lambda name: max(by_rate[name], key=by_rate[name].__getitem__))
        sources = " and ".join(f"layer {layer} (at {', '.join(at)})" for layer, at in best.items())
        what = f"the highest sampled {score_name(self.score)} on dev at equal rates"
        return [f"On {self.name}, {what} comes from {sources}."] if best else []


def layer_sweeps(benchmark: Benchmark) -> list[LayerSweep]:
    curves = [g for g in benchmark.groups if g[0].spans_rates and _layer(g) is not None]
    alike = grouped(curves, lambda group: group[0].signature(_LAYER))
    found = [groups for groups in alike.values() if len(groups) > 1]
    names = labels([own[0][0] for own in found], SEED, _LAYER) if found[1:] else [""] * len(found)
    return [
        LayerSweep(
            f"{benchmark.name} ({name})" if name else benchmark.name,
            benchmark.score,
            dict(sorted({_layer(group) or 0: group for group in own}.items())),
        )
        for own, name in zip(found, names, strict=True)
    ]


def _layer(group: Group) -> int | None:
    """As the source counts it, which the option may do from the top."""
    layers = group[0].info.get("layers") or []
    return layers[0] if len(layers) == 1 else None
