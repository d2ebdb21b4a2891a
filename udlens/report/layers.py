"""Lens runs: what each layer of a model knows, overlaid by model and language."""

from collections.abc import Sequence
from typing import Any

from udlens._util.grouping import grouped
from udlens.figures.lens import Profile, layer_charts, profiles_of
from udlens.report.blocks import Block, Column, Figure, Pane, Section, Table, run_cell
from udlens.report.grouping import Group, legend_styles
from udlens.report.methods import vectors_of
from udlens.results import Run
from udlens.results.comparison import apart, data_names, seed_groups
from udlens.results.measures import EXCESS, LAYER, PDI, Q_VALUE, SCORE, Measure, measure, score_of

_TOP_UNITS = 10
#: How the columns of `tables/units.csv` and `tables/unit_ablation.csv` are shown.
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
_ABLATION = {
    "target": "Target",
    "layer": Column("Layer", LAYER),
    "silenced": Column("Units silenced", Measure("Units silenced", digits=0)),
    "score": Column("With all", SCORE),
    "score_top": Column("Top silenced", SCORE),
    "score_random": Column("Random silenced", SCORE),
    "p_value": Column("p", Measure("p", digits=4)),
}


def _layers(run: Run) -> list[dict[str, Any]]:
    return run.table("layers", ["layer", "score"], ["target"])


def layers_section(runs: Sequence[Run]) -> Section:
    groups = seed_groups(run for run in runs if _layers(run))
    names = _names(groups, runs)
    styles = legend_styles(names, [vectors_of(group[0]) for group in groups])
    profiles = []
    for group, name, style in zip(groups, names, styles, strict=True):
        profiles += profiles_of(name, style, [(run, row) for run in group for row in _layers(run)])
    by_target = grouped(profiles, lambda profile: profile.target)
    blocks: list[Block] = [_figure(target, members) for target, members in by_target.items()]
    findings = [_finding(target, members) for target, members in by_target.items()]
    panes = [Pane.of(run, top_units(run), unit_ablation(run)) for run in runs]
    return Section("Layers", [*blocks, _best_table(profiles)], panes, findings)


def _names(groups: list[Group], everyone: Sequence[Run]) -> list[str]:
    """The model and the treebank, and other settings only where those two are alike."""
    data, names = data_names(everyone), {}
    alike = grouped(groups, lambda group: (vectors_of(group[0]), group[0].data))
    for (vectors, own), members in alike.items():
        model = f"{vectors} on {data[own]}" if len(data) > 1 else vectors
        for run, settings in apart(members).items():
            names[run] = ", ".join(filter(None, [model, settings]))
    return [names[group[0]] for group in groups]


def _figure(target: str, profiles: list[Profile]) -> Figure:
    caption = (
        "Linear probes on each layer, on dev. A high score may come from the word's identity "
        "alone; the nats beyond the word cannot. Bars are 95% intervals: over seeds if there are "
        "several, else over sentences."
    )
    return Figure(f"Probes for {target}, by layer", layer_charts(profiles), caption)


def _best_table(profiles: list[Profile]) -> Table:
    rows = []
    for profile in profiles:
        best = profile.best
        low, high = best.interval("score") or (None, None)
        rows.append(
            {
                "Model": run_cell(best.runs[0], profile.name),
                "Target": profile.target,
                "Best layer": best.mean("layer"),
                Column("Score, dev", SCORE): best.mean("score"),
                Column("Low", SCORE): low,
                Column("High", SCORE): high,
                Column("The word alone", SCORE): best.mean("word_score"),
                Column.of("val/information"): best.mean("information"),
                Column.of("val/beyond_word"): best.mean("beyond_word"),
            }
        )
    caption = "The layer with the best dev score, and that score's 95% interval."
    return Table.of("Best layers", rows, caption)


def _finding(target: str, profiles: list[Profile]) -> str:
    score = measure(f"val/{score_of(target)}")
    ranked = sorted(profiles, key=lambda profile: -(profile.best.mean("score") or 0))
    peaks = [
        f"at layer {p.best.mean('layer'):.0f} of {p.name} ({score.text(p.best.mean('score') or 0)})"
        for p in ranked[:3]
    ]
    rest = f" The Layers section has {len(ranked) - 3} more." if len(ranked) > 3 else ""
    return f"A linear probe's dev {score.name} peaks {', and '.join(peaks)}.{rest}"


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
