"""Runs on attention: the head that follows each relation best, and its arcs on one sentence."""

from collections.abc import Sequence

from udlens._util.tables import Row, Rows
from udlens.figures.arcs import head_svg
from udlens.figures.heads import heads_chart, telling, telling_examples
from udlens.report.blocks import Block, Drawing, Pane, Section, with_values
from udlens.report.cells import Column, Columns, counting, row_cells
from udlens.report.detail import Detail
from udlens.results import Run
from udlens.results.across import model_names

_FIGURES = ("layer", "head", "arcs", "accuracy", "accuracy_low", "train_accuracy", "baseline")
_COLUMNS: Columns = {
    "relation": "Relation",
    "direction": "Direction",
    "layer": counting("Layer"),
    "head": counting("Head"),
    "arcs": counting("Arcs"),
    "accuracy": Column.of("attention/accuracy"),
    "baseline": Column.of("attention/baseline"),
    "offset": counting("Offset"),
    "control_accuracy": Column.of("attention/accuracy", "With random weights"),
}
_DRAWN_HEADS = 3


def heads_section(runs: Sequence[Run], _: Detail) -> Section:
    panes, findings, models = [], [], model_names(runs)
    for run in (run for run in runs if run.task == "attention"):
        if rows := run.table("best_heads", _FIGURES, ["relation", "direction"]):
            panes.append(Pane.of(run, *_best_heads(rows), *_drawings(run, rows)))
            findings += [_finding(run, models[run], best) for best in telling(rows)[:1]]
    intro = (
        "Whether some attention head joins the two words of a syntactic relation. A head is right "
        "on an arc if one of its words attends most to the other. The best fixed offset is the "
        "baseline, such as always looking at the next word."
    )
    return Section("Attention heads", panes=panes, findings=findings, intro=intro)


def _best_heads(rows: Rows) -> list[Block]:
    caption = (
        "The commonest relations, each in its better direction. Train chose the heads, and dev "
        "scores them. A head follows a relation only as far as it is ahead of the fixed offset."
    )
    spelled = [row | {"direction": row["direction"].replace("_", " ")} for row in rows]
    body, about = row_cells(spelled, _COLUMNS), "Every relation, in both directions, on dev."
    return with_values("The best head for each relation", [heads_chart(rows)], caption, body, about)


def _drawings(run: Run, best_heads: Rows) -> list[Drawing]:
    numbers = ["layer", "head", "gold_head", "attends_to"]
    rows = run.table("head_arcs", numbers, ["form", "relation"])
    drawings = [
        Drawing(
            f"Layer {best['layer']:.0f}, head {best['head']:.0f}, the best for {best['relation']}",
            head_svg(words),
        )
        for best, words in telling_examples(best_heads, rows)[:_DRAWN_HEADS]
    ]
    for first in drawings[:1]:
        first.caption = (
            "A dev sentence, with its gold tree above. Below, an arrow goes from each word to the "
            "word that it attends to most. It is red and dashed where no gold arc joins the two."
        )
    return drawings


def _finding(run: Run, model: str, best: Row) -> str:
    if best["accuracy_low"] <= best["baseline"]:
        return (
            f"On {run.treebank}, no attention head of {model} clearly follows a relation "
            "better than a fixed offset does, such as always looking at the next word."
        )
    return (
        f"On {run.treebank}, one attention head of {model} (layer {best['layer']:.0f}, "
        f"head {best['head']:.0f}) finds {best['accuracy']:.0%} of dev's arcs of the relation "
        f"“{best['relation']}”, where looking a fixed number of words away finds "
        f"{best['baseline']:.0%}."
    )
