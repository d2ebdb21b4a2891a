"""Lens runs: what each layer of a model knows, overlaid by model and language."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from udlens._util.grouping import grouped
from udlens.figures.lens import Profile, layer_charts, profiles_of
from udlens.figures.readings import Reading
from udlens.report.blocks import Block, Cell, Column, Figure, Pane, Section, Table, run_cell
from udlens.report.grouping import Group, legend_styles
from udlens.results import Run
from udlens.results.across import layer_table, model_of
from udlens.results.comparison import apart, data_names, seed_groups
from udlens.results.measures import (
    EXCESS,
    LAYER,
    PDI,
    Q_VALUE,
    SCORE,
    SPLIT_NAMES,
    Measure,
    measure,
    score_of,
)

_TOP_UNITS = 10
#: How the columns of the tables on units are shown.
_UNITS = {
    "target": "Target",
    "layer": Column("Layer", LAYER),
    "unit": Column("Unit", Measure("Unit", digits=0)),
    "pdi": Column("PDI", PDI),
    "excess": Column("Excess", EXCESS),
    "q_value": Column("q", Q_VALUE),
    "label": "Label",
    "side": "Where it is",
    "top_words": "Top words",
}
_COUNTS = {
    "target": "Target",
    "layer": Column("Layer", LAYER),
    "units": "Units",
    "significant": "Significant",
    "significant_rotated": "On random axes",
    "significant_control": "With random weights",
}
_ABLATION = {
    "target": "Target",
    "layer": Column("Layer", LAYER),
    "silenced": Column("Units silenced", Measure("Units silenced", digits=0)),
    "score": Column("With all", SCORE),
    "score_top": Column("Top silenced", SCORE),
    "score_random": Column("Random silenced", SCORE),
    "p_value": Column("p", Measure("p", digits=4)),
}


@dataclass
class _Best:
    """One setting and target, with each seed at the layer that its own dev chose."""

    name: str
    target: str
    split: str
    reading: Reading

    @classmethod
    def of(cls, name: str, target: str, group: Group) -> "_Best":
        key = score_of(target)
        split = "test" if all(run.value(f"test/{key}") is not None for run in group) else "val"
        rows = [_best_row(run, target, split) for run in group]
        return cls(name, target, split, Reading("", group, rows))

    @property
    def layers(self) -> str:
        return " or ".join(f"{layer:.0f}" for layer in sorted({*self.reading.values("layer")}))


def _best_row(run: Run, target: str, split: str) -> dict[str, Any]:
    """Runs of format 2 have no table on test, so the summary stands in."""
    keys = {name: f"{split}/{name}/{target}" for name in ("information", "beyond_word")}
    keys |= {"score": f"{split}/{score_of(target)}", "layer": f"{split}/best_layer/{target}"}
    row = {name: run.value(key) for name, key in keys.items()}
    row["score_low"], row["score_high"] = run.ends(keys["score"]) or (None, None)
    own = [line for line in layer_table(run, split) if line["target"] == target]
    if row["layer"] is None and split == "val":
        return max(own, key=lambda line: line["score"], default=row)
    return next((line for line in own if line["layer"] == row["layer"]), row)


def layers_section(runs: Sequence[Run]) -> Section:
    groups = seed_groups(run for run in runs if layer_table(run) or layer_table(run, "test"))
    names = _names(groups, runs)
    styles = legend_styles(names, [model_of(group[0]) for group in groups])
    everywhere = all(layer_table(run, "test") for group in groups for run in group)
    profiles: dict[str, list[Profile]] = {"test": [], "val": []}
    bests: list[_Best] = []
    for group, name, style in zip(groups, names, styles, strict=True):
        split = "val" if not everywhere and any(map(layer_table, group)) else "test"
        own = profiles_of(
            name, style, [(run, row) for run in group for row in layer_table(run, split)]
        )
        profiles[split] += own
        bests += [_Best.of(name, profile.target, group) for profile in own]
    blocks: list[Block] = [
        _figure(target, split, members)
        for split, own in profiles.items()
        for target, members in grouped(own, lambda profile: profile.target).items()
    ]
    findings = [*map(_finding, grouped(bests, lambda best: (best.target, best.split)).values())]
    panes = [Pane.of(run, top_units(run), unit_counts(run), unit_ablation(run)) for run in runs]
    return Section("Layers", [*blocks, _best_table(bests)], panes, findings)


def _names(groups: list[Group], everyone: Sequence[Run]) -> list[str]:
    """The model, the treebank and the probes' origin, and other settings where those are alike."""
    data, names = data_names(everyone), {}
    alike = grouped(groups, lambda group: (model_of(group[0]), group[0].data, group[0].method))
    for (vectors, own, method), members in alike.items():
        model = f"{vectors} on {data[own]}" if len(data) > 1 else vectors
        origin = method.partition(", ")[2].replace("trained_on", "with probes from")
        for run, settings in apart(members).items():
            names[run] = ", ".join(filter(None, [model, origin, settings]))
    return [names[group[0]] for group in groups]


def _figure(target: str, split: str, profiles: list[Profile]) -> Figure:
    caption = (
        f"Linear probes on each layer, on {SPLIT_NAMES[split]}. A high score may come from the "
        "word's identity alone; the nats beyond the word cannot."
    )
    title = f"Probes for {target}, by layer{' on test' * (split == 'test')}"
    return Figure(title, layer_charts(profiles), caption)


def _nats(name: str) -> Column:
    return Column(measure(f"val/{name}").name, measure(f"val/{name}"))


def _best_table(bests: list[_Best]) -> Table:
    rows = []
    for best in bests:
        reading = best.reading
        low, high = reading.interval("score") or (None, None)
        rows.append(
            {
                "Model": run_cell(reading.runs[0], best.name),
                "Target": best.target,
                "Best layer": Cell(best.layers, reading.mean("layer")),
                "Scored on": SPLIT_NAMES[best.split],
                Column("Score", SCORE): reading.mean("score"),
                Column("Low", SCORE): low,
                Column("High", SCORE): high,
                "Interval over": reading.over("score"),
                Column("The word alone", SCORE): reading.mean("word_score"),
                _nats("information"): reading.mean("information"),
                _nats("beyond_word"): reading.mean("beyond_word"),
            }
        )
    caption = (
        "Dev chooses the layer, so test is quoted wherever a run has it. Low and High bound the "
        "score's 95% interval, over sentences and over seeds too where there are several."
    )
    return Table.of("Best layers", rows, caption)


def _finding(bests: list[_Best]) -> str:
    score = measure(f"val/{score_of(bests[0].target)}")
    ranked = sorted(bests, key=lambda best: -(best.reading.mean("score") or 0))
    peaks = [
        f"{score.text(best.reading.mean('score') or 0)} at layer {best.layers} of {best.name}"
        for best in ranked[:3]
    ]
    rest = f" The Layers section has {len(ranked) - 3} more." if len(ranked) > 3 else ""
    return (
        f"At the layer that dev chose, a linear probe's {SPLIT_NAMES[bests[0].split]} "
        f"{score.name} is {', and '.join(peaks)}.{rest}"
    )


def unit_counts(run: Run) -> Table:
    rows = run.table("unit_counts", texts=["target"])
    body = [{column: row.get(key) for key, column in _COUNTS.items()} for row in rows]
    caption = (
        "Units whose PDI beats chance, at a false discovery rate of 5%. Where random axes give as "
        "many, the count shows that the layer knows the labels, and not that its units stand out."
    )
    return Table.of("Significant units", body, caption, folded=True)


def top_units(run: Run) -> Table:
    texts = ["target", "label", "side", "top_words"]
    rows = run.table("units", ["layer", "unit", "pdi", "excess"], texts)
    body = [
        {column: row.get(key) for key, column in _UNITS.items()}
        for members in grouped(rows, lambda row: row["target"]).values()
        for row in sorted(members, key=lambda row: -row["excess"])[:_TOP_UNITS]
    ]
    caption = (
        "The units with the most PDI above chance, each with the label that it marks and the words "
        f"that drive it. tables/units.csv has all {len(rows):,}."
    )
    return Table.of("Top units", body, caption)


def unit_ablation(run: Run) -> Table:
    rows = run.table("unit_ablation", texts=["target"])
    body = [{column: row.get(key) for key, column in _ABLATION.items()} for row in rows]
    caption = "The probe's dev score without its top units, and without as many random ones."
    return Table.of("Ablation of the top units", body, caption)
