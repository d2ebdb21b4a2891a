"""One experiment's tables about a circuit. Each is narrow enough for an article's page.

`of` names the model, its data and the experiment.
"""

from collections.abc import Mapping

from udlens._util.measure import PERCENT, Measure, count
from udlens._util.tables import Row, Rows
from udlens.figures.circuit_layout import INPUTS, name_of, readers
from udlens.figures.faithfulness import EXACT, SCORE
from udlens.report.blocks import Table
from udlens.report.cells import Column, Columns, counting, row_cells
from udlens.results.measures import P_VALUE, PDI, Q_VALUE

_EDGES = 20
#: Their words take several lines each, and more would not fit on a page.
_DESCRIBED_NEURONS = 10


def _columns(**measures: Measure) -> dict[str, Column]:
    return {key: Column.named(what) for key, what in measures.items()}


def _share(name: str, definition: str) -> Measure:
    return Measure(name, PERCENT, definition, 1)


_EFFECTS: Columns = {**_columns(score=SCORE, exact=EXACT), "member": "In circuit"}
_FAITHFULNESS = Column.of("circuit/faithfulness")
_RANDOM = Column.of("circuit/random", "Random")
_ATTENDING = {
    "to_controller": Column(
        "To controller",
        _share("To controller", "The share of its attention at the prediction that goes there."),
    ),
    "follows": Column("Follows", width=11),
    **_columns(
        accuracy=_share("Found", "The arcs, or the words, at which it attends most in that way."),
        baseline=_share("Offset", "Those that the best fixed offset finds, such as the next word."),
    ),
}
_AGREEING = _columns(
    measured=count("Measured", "How many of the top were patched one by one."),
    pearson=Measure("Pearson", "", "The correlation of the estimates with the exact effects."),
    spearman=Measure("Spearman", "", "The same for their ranks."),
    same_sign=_share("Same sign", "The estimates whose sign is that of the exact effect."),
)
_SHARING = _columns(
    heads=count("Heads", "The attention heads in that circuit."),
    shared_heads=count("Shared", "Those that are in this experiment's own circuit too."),
    shared_by_chance=Measure("By chance", "", "The same for random heads of the same layers.", 1),
    shared_p_value=P_VALUE,
)


def _table(
    title: str, of: str, rows: Rows, columns: Columns, caption: str, folded: bool = False
) -> Table:
    return Table.of(f"{title}: {of}", row_cells(rows, columns), caption, folded=folded)


def _named(rows: Rows, kind: str) -> list[Row]:
    return [_member(row) | {"name": name_of(row | {"kind": kind})} for row in rows]


def _member(row: Row) -> Row:
    return row | {"member": "yes" if row.get("in_circuit") else "no"}


def faithfulness(of: str, rows: Rows) -> list[Table]:
    marked = [
        row | {"set": f"{row['size']:,.0f} {row['level']}" + ("*" if row["chosen"] else "")}
        for row in rows
    ]
    kept = {"faithfulness": _FAITHFULNESS, "random": _RANDOM}
    lost = {"lost": Column.of("circuit/lost"), "lost_random": Column.of("circuit/lost", "Random")}
    return [
        _table(title, of, marked, {"set": "Set", **columns}, "A star marks the circuit.", True)
        for title, columns in (("Kept by each set", kept), ("Lost without each set", lost))
    ]


def heads(of: str, rows: Rows) -> list[Table]:
    named = _named(rows, "head")
    caption = (
        "The attention heads with the largest scores. L6 H10 would be head 10 of layer 6, where "
        "layers count from 1 and heads from 0. The role is where most of a head's score is."
    )
    attending = [
        row | {"follows": _relation(row)}
        for row in named
        if row.keys() & {"to_controller", "relation"}
    ]
    about = (
        "Where each head attends, which does not show what the model uses it for. It follows a "
        "relation only as far as it is ahead of the offset. “Before head” is the word from which "
        "a decoder predicts the relation's head."
    )
    return [
        _table("Top heads", of, named, {"name": "Head", "role": "Role", **_EFFECTS}, caption),
        _table("What they attend to", of, attending, {"name": "Head", **_ATTENDING}, about),
    ]


def _relation(row: Row) -> str:
    parts = row.get("relation"), row.get("direction", "").replace("_", " ")
    return ", ".join(str(part) for part in parts if part)


def neurons(of: str, rows: Rows) -> list[Table]:
    named = _named(rows, "neuron")
    caption = (
        "The feed-forward units with the largest scores. L6 N10 would be neuron 10 of layer 6. "
        "The circuit is that of neurons, in which all attention heads keep running."
    )
    marking = [{"label": "none"} | row for row in named[:_DESCRIBED_NEURONS] if "pdi" in row]
    columns: Columns = {
        "name": "Neuron",
        **_columns(pdi=PDI, q_value=Q_VALUE),
        "label": "Label",
        "side": "Side",
        "top_words": Column("Top words", width=9),
    }
    targets = " and ".join(
        dict.fromkeys(str(row.get("target")).removeprefix("feats:") for row in marking)
    )
    about = (
        f"What each neuron tells about the label {targets} in the treebank, and the words on "
        "which it is most active. It has a label only if its PDI beats chance."
    )
    return [
        _table("Top neurons", of, named, {"name": "Neuron", "role": "Role", **_EFFECTS}, caption),
        _table("What they respond to", of, marking, columns, about),
    ]


def edges(of: str, rows: Rows) -> Table:
    named = [
        _member(row) | {"name": _edge_name(row)}
        for row in sorted(rows, key=lambda row: row["rank"])[:_EDGES]
    ]
    columns: Columns = {"name": Column("Edge", width=12), **_EFFECTS}
    caption = "The edges with the largest scores, over all positions. The circuit is that of edges."
    return _table("Top edges", of, named, columns, caption)


def _edge_name(edge: Row) -> str:
    which = f" {edge['to_kind']}" if edge["to_kind"] in INPUTS else ""
    return f"{name_of(edge, 'from_')} to {', '.join(readers(edge))}{which}"


def estimates(of: str, rows: Rows) -> Table:
    caption = (
        "How well each estimate agreed with the exact effects, among the top of each level. One "
        "large effect can make Pearson's correlation high by itself."
    )
    columns: Columns = {"level": "Level", "estimate": "Estimate", **_AGREEING}
    return _table("Agreement of the estimates", of, rows, columns, caption)


def overlap(of: str, circuits: Mapping[str, Row]) -> list[Table]:
    rows = [row | {"name": name} for name, row in circuits.items()]
    name = Column("Circuit", width=9)
    serving: Columns = {
        "name": name,
        "size": counting("Nodes"),
        "faithfulness": _FAITHFULNESS,
        "random": _RANDOM,
        **_columns(p_value=P_VALUE),
    }
    caption = (
        "Each circuit on this experiment's pairs, against its feed-forward blocks with random "
        "heads. No p is corrected for the number of circuits."
    )
    sharing = [row for row in rows if "shared_heads" in row]
    about = "How many heads the other circuits have in common with this one."
    return [
        _table("Circuits measured here", of, rows, serving, caption),
        _table("Shared heads", of, sharing, {"name": name, **_SHARING}, about),
    ]
