"""Runs on attention: the head that follows each relation best, and its arcs on one sentence."""

from collections.abc import Sequence

from udlens._util.measure import count
from udlens._util.tables import Row, Rows
from udlens.figures.heads import examples, head_caption, head_svg, head_title, heads_chart, telling
from udlens.report.blocks import Block, Drawing, Figure, Pane, Section, with_values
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
    "offset": Column.named(count("Offset", "How many words to the right the baseline looks.")),
    "control_accuracy": Column.of("attention/accuracy", "With random weights"),
}


def heads_section(runs: Sequence[Run], _: Detail) -> Section:
    panes, findings, models = [], [], model_names(runs)
    for run in (run for run in runs if run.task == "attention"):
        if rows := run.table("best_heads", _FIGURES, ["relation", "direction"]):
            panes.append(Pane.of(run, *_best_heads(rows), *_drawings(run, rows)))
            findings += [_finding(run, models[run], best) for best in telling(rows)[:1]]
    intro = (
        "Whether some attention head joins the two words of a syntactic relation. A head is right "
        "on an arc if one of its words attends most to the other. The best fixed offset is the "
        "baseline, such as always looking at the word before."
    )
    return Section("Attention heads", panes=panes, findings=findings, intro=intro)


def _best_heads(rows: Rows) -> list[Block]:
    caption = (
        "How often one word of a relation attends most to the other. These are the commonest "
        "relations, each in its better direction. Train chose the heads, and dev scores them. A "
        "head follows a relation only as far as it is ahead of a fixed offset, such as always "
        "looking at the word before."
    )
    spelled = [row | {"direction": row["direction"].replace("_", " ")} for row in rows]
    body, about = row_cells(spelled, _COLUMNS), "Every relation, in both directions, on dev."
    figure = Figure("The best head for each relation", [heads_chart(rows)], caption)
    return with_values(figure, body, about)


def _drawings(run: Run, best_heads: Rows) -> list[Drawing]:
    """The most telling relation comes first, and the others by name."""
    numbers, texts = ["layer", "head", "gold_head", "attends_to"], ["form", "relation"]
    arcs = run.table("relation_arcs", numbers, [*texts, "example_of"])
    found = examples(best_heads, arcs or run.table("head_arcs", numbers, texts))
    return [
        Drawing(
            head_title(best),
            head_svg(best, words),
            head_caption(best),
            option=f"{best['relation']}: the arcs of its best head",
        )
        for best, words in [*found[:1], *sorted(found[1:], key=lambda own: own[0]["relation"])]
    ]


def _finding(run: Run, model: str, best: Row) -> str:
    if best["accuracy_low"] <= best["baseline"]:
        return (
            f"On {run.treebank}, no attention head of {model} clearly follows a relation "
            "better than a fixed offset does, such as always looking at the word before."
        )
    return (
        f"On {run.treebank}, one attention head of {model} (layer {best['layer']:.0f}, "
        f"head {best['head']:.0f}) finds {best['accuracy']:.0%} of dev's arcs of the relation "
        f"“{best['relation']}”, where looking a fixed number of words away finds "
        f"{best['baseline']:.0%}."
    )
