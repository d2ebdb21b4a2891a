"""Lens runs: what each layer of a model knows, overlaid by model and language."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from udlens.figures.lens import Profile, layer_charts, profiles_of
from udlens.report.blocks import (
    Block,
    Cell,
    Column,
    Figure,
    Pane,
    Section,
    Table,
    measured,
    plain,
    run_cell,
)
from udlens.report.grouping import Group, legend_styles
from udlens.report.methods import vectors_of
from udlens.results import Run
from udlens.results.comparison import data_names, describe, differing, grouped, seed_groups
from udlens.results.measures import EXCESS, LAYER, PDI, Q_VALUE, SCORE, Measure, measure, score_of
from udlens.results.run import SEED

_TOP_UNITS = 10
_UNIT_MEASURES = {
    "layer": LAYER,
    "unit": Measure("Unit", digits=0),
    "pdi": PDI,
    "excess": EXCESS,
    "q_value": Q_VALUE,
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
    data = data_names(everyone)
    firsts = [group[0] for group in groups]
    alike = grouped(firsts, lambda run: (vectors_of(run), run.data))
    names = []
    for run in firsts:
        settings = describe(run, differing(alike[vectors_of(run), run.data], SEED))
        model = f"{vectors_of(run)} on {data[run.data]}" if len(data) > 1 else vectors_of(run)
        names.append(", ".join(filter(None, [model, settings])))
    return names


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
            [
                run_cell(best.runs[0], profile.name),
                Cell(profile.target),
                measured(best.mean("layer"), LAYER),
                *(
                    measured(value, SCORE)
                    for value in (best.mean("score"), low, high, best.mean("word_score"))
                ),
                *(
                    measured(best.mean(key), measure(f"val/{key}"))
                    for key in ("information", "beyond_word")
                ),
            ]
        )
    columns = [
        *plain("Model", "Target", "Best layer"),
        *(Column(name, SCORE) for name in ("Score, dev", "Low", "High", "The word alone")),
        *map(Column.of, ("val/information", "val/beyond_word")),
    ]
    caption = "The layer with the best dev score, and that score's 95% interval."
    return Table("Best layers", columns, rows, caption)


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
    texts = {"target": "Target", "label": "Label", "side": "Where it is", "top_words": "Top words"}
    rows = run.table("units", ["layer", "unit", "pdi", "excess"], list(texts))
    body = [
        [
            Cell(row["target"]),
            *(measured(row.get(key), what) for key, what in _UNIT_MEASURES.items()),
            *(Cell(row[key]) for key in ("label", "side", "top_words")),
        ]
        for members in grouped(rows, lambda row: row["target"]).values()
        for row in sorted(members, key=lambda row: -row["excess"])[:_TOP_UNITS]
    ]
    target, *others = plain(*texts.values())
    columns = [target, *(Column(what.name, what) for what in _UNIT_MEASURES.values()), *others]
    caption = (
        "The units with the most PDI above chance, each with the label that it marks and the words "
        f"that drive it. tables/units.csv has all {len(rows):,}."
    )
    return Table("Top units", columns, body, caption)


def unit_ablation(run: Run) -> Table:
    measures = {
        "layer": LAYER,
        "silenced": Measure("Units silenced", digits=0),
        "score": replace(SCORE, name="With all", term=SCORE.name),
        "score_top": replace(SCORE, name="Top silenced", term=SCORE.name),
        "score_random": replace(SCORE, name="Random silenced", term=SCORE.name),
        "p_value": Measure("p", digits=4),
    }
    body = [
        [Cell(row["target"]), *(measured(row.get(key), what) for key, what in measures.items())]
        for row in run.table("unit_ablation", texts=["target"])
    ]
    columns = [Column("Target"), *(Column(what.name, what) for what in measures.values())]
    caption = "The probe's dev score without its top units, and without as many random ones."
    return Table("Ablation of the top units", columns, body, caption)
