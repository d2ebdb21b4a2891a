"""Attention heads as predictors of relations. `udlens probe --stream attention` starts it."""

from udlens._util.measure import share
from udlens.studies.entry import Entry, Plot

ATTENTION = Entry(
    task="attention",
    title="Attention heads",
    description="Each attention head of {models} was tested for whether it follows a syntactic "
    "relation.",
    reads="samples",
    study="udlens.probing.attention:AttentionHeads",
    target="tree",
    measures={
        "accuracy": share(
            "Best head's accuracy", "The share of dev's arcs that the attention head finds."
        ),
        "baseline": share(
            "Best offset's accuracy", "Dev arcs at the fixed offset which train chose.", None
        ),
    },
    figures={
        "heads": Plot("udlens.figures.heads:heads_figure", ["best_heads"], shows_words=False),
        "head_arcs": Plot("udlens.figures.heads:best_head_svg", ["best_heads", "relation_arcs"]),
    },
    long_tables={"heads": None, "relation_arcs": None},
    section="udlens.report.heads:heads_section",
    shown_tables=["best_heads"],
)
