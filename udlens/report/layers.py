"""Lens runs: what each layer of a model knows, overlaid by model and language."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from udlens._util.tables import grouped
from udlens.figures.lens import layer_charts, layer_curves, layer_measures, marks_a_label
from udlens.figures.readings import Curve, Reading
from udlens.report.blocks import Block, Figure, Pane, Section, Table, with_values
from udlens.report.cells import (
    Cell,
    Column,
    Columns,
    counting,
    group_cell,
    layers_cell,
    reading_cells,
    row_cells,
)
from udlens.report.detail import Detail
from udlens.report.experiments import target_name
from udlens.report.grouping import Group, group_styles, named_groups, outside_batches
from udlens.results import Run
from udlens.results.across import layer_table, model_names
from udlens.results.comparison import seed_groups
from udlens.results.measures import (
    EXCESS,
    P_VALUE,
    PDI,
    Q_VALUE,
    SCORE,
    SPLIT_NAMES,
    measure,
    score_of,
)
from udlens.stats.significance import ALPHA

_TOP_UNITS = 10
#: How the columns of the tables on units are shown.
_PLACE: Columns = {"target": "Target", "layer": counting("Layer")}
_UNITS: Columns = {
    **_PLACE,
    "unit": counting("Unit"),
    "pdi": Column("PDI", PDI),
    "excess": Column("Excess", EXCESS),
    "q_value": Column("q", Q_VALUE),
    "label": "Label",
    "side": "High or low on it",
    "top_words": "Top words",
}
_COUNTS: Columns = {
    **_PLACE,
    "units": "Units",
    "significant": "Significant",
    "significant_rotated": "On random axes",
    "significant_control": "With random weights",
}
_ABLATION: Columns = {
    **_PLACE,
    "silenced": counting("Units silenced"),
    "score": Column("With all", SCORE),
    "score_top": Column("Top silenced", SCORE),
    "score_random": Column("Random silenced", SCORE),
    "p_value": Column.named(P_VALUE),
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
    def layers(self) -> Cell:
        return layers_cell(self.reading.values("layer"))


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


def layers_section(runs: Sequence[Run], _: Detail) -> Section:
    lenses = [run for run in runs if layer_table(run) or layer_table(run, "test")]
    groups = seed_groups(outside_batches(lenses) or lenses)
    named, models = named_groups(groups, runs), model_names(runs)
    styles = group_styles(named, [models[group[0]] for group in groups])
    everywhere = all(layer_table(run, "test") for group in groups for run in group)
    curves: dict[str, dict[str, list[Curve]]] = {"test": {}, "val": {}}
    bests = []
    for name, group in named.items():
        split = "val" if not everywhere and any(map(layer_table, group)) else "test"
        rows = [(run, row) for run in group for row in layer_table(run, split)]
        for target, curve in layer_curves(name, styles[name], rows).items():
            curves[split].setdefault(target, []).append(curve)
            bests.append(_Best.of(name, target, group))
    blocks = [
        block
        for split, targets in curves.items()
        for target, own in targets.items()
        for block in _by_layer(target, split, own)
    ]
    findings = [*map(_finding, grouped(bests, lambda best: best.target).values())]
    ranked = [run for run in runs if run.task == "lens"]
    panes = [Pane.of(run, top_units(run), unit_counts(run), unit_ablation(run)) for run in ranked]
    intro = (
        "What can be read from each layer of a model. A probe is trained on each layer's word "
        "vectors, and a higher score means that the annotation is easier to read there. Layer 0 "
        "is the model's input."
    )
    return Section("Layers", [*blocks, _best_table(bests)], panes, findings, intro)


def _by_layer(target: str, split: str, curves: list[Curve]) -> list[Block]:
    caption = (
        f"Linear probes read {target_name(target)} from each layer, on {SPLIT_NAMES[split]}. "
        "Layer 0 is the model's input."
    )
    title = f"Probes for {target}, by layer{' on test' if split == 'test' else ''}"
    columns = {key: Column.named(what) for key, what in layer_measures(target).items()}
    columns |= {
        f"control_{key}": replace(column, name=f"{column.name}, random weights")
        for key, column in columns.items()
    }
    rows = [
        {"Model": group_cell(reading.runs, curve.name), counting("Layer"): reading.mean("layer")}
        | reading_cells(reading, columns)
        for curve in curves
        for reading in curve.readings
    ]
    about = f"Linear probes on each layer, on {SPLIT_NAMES[split]}."
    charts = layer_charts(target, curves)
    alone = "Much of a probe's success may come from the word's identity alone."
    notes = {chart.title: alone for chart in charts[:2]}
    return with_values(Figure(title, charts, caption, notes=notes), rows, about)


def _best_table(bests: list[_Best]) -> Table:
    rows: list[dict[Any, object]] = []
    for best in bests:
        reading = best.reading
        low, high = reading.interval("score") or (None, None)
        shared = ("shared_words", "unshared_score") if reading.mean("shared_words") else ()
        others = (*shared, "information", "beyond_word")
        rows.append(
            {
                "Model": group_cell(reading.runs, best.name),
                "Target": best.target,
                "Best layer": best.layers,
                "Scored on": SPLIT_NAMES[best.split],
                Column("Score", SCORE): reading.mean("score"),
                Column("Low", SCORE): low,
                Column("High", SCORE): high,
                "Interval over": reading.over("score"),
                Column("The word alone", SCORE): reading.mean("word_score"),
                **{Column.named(measure(f"val/{key}")): reading.mean(key) for key in others},
            }
        )
    caption = (
        "Each run stands at the layer that its dev chose, and test is quoted wherever a run has "
        "it. Low and High bound the score's 95% interval."
    )
    return Table.of("Best layers", rows, caption)


def _finding(bests: list[_Best]) -> str:
    score, split = measure(f"val/{score_of(bests[0].target)}"), bests[0].split
    alike = [best for best in bests if best.split == split]
    ranked = sorted(alike, key=lambda best: -(best.reading.mean("score") or 0))[:3]
    peaks = []
    for best in ranked:
        alone = best.reading.mean("word_score")
        peaks.append(
            f"{score.text(best.reading.mean('score') or 0)} at layer {best.layers.text} of "
            f"{best.name}"
            + ("" if alone is None else f" ({score.text(alone)} from the word with no context)")
        )
    text = (
        f"At the layer that scores best on dev, a probe reads {target_name(bests[0].target)} with "
        f"a {SPLIT_NAMES[split]} {score.name} of {', and '.join(peaks)}."
    )
    more = len(bests) - len(ranked)
    return f"{text} That leaves out {more} of the {len(bests)} settings." if more else text


def unit_counts(run: Run) -> Table:
    body = row_cells(run.table("unit_counts", texts=["target"]), _COUNTS)
    caption = (
        "Units whose PDI beats chance, at a false discovery rate of 5%. Where random axes give as "
        "many, the count shows that the layer knows the labels, and not that its units stand out."
    )
    return Table.of("Significant units", body, caption, folded=True)


def top_units(run: Run) -> Table:
    texts = ["target", "label", "side", "top_words"]
    rows = run.table("units", ["layer", "unit", "pdi", "excess"], texts)
    shown = [
        row if marks_a_label(row) else row | {"label": "none", "side": None, "top_words": None}
        for members in grouped(rows, lambda row: row["target"]).values()
        for row in sorted(members, key=lambda row: -row["excess"])[:_TOP_UNITS]
    ]
    count = sum(map(marks_a_label, shown))
    verdict = (
        f"{count} of these {len(shown)} beat chance (q ≤ {ALPHA}) and mark one label."
        if count
        else f"None of them beats chance (q ≤ {ALPHA}) and marks one label."
    )
    caption = (
        "The units with the most PDI above that of shuffled labels. Each is high or low on words "
        f"with one label, and the top words drive it furthest that way. {verdict}"
    )
    return Table.of("Top units", row_cells(shown, _UNITS), caption)


def unit_ablation(run: Run) -> Table:
    body = row_cells(run.table("unit_ablation", texts=["target"]), _ABLATION)
    caption = "The probe's dev score without its top units, and without as many random ones."
    return Table.of("Ablation of the top units", body, caption)
