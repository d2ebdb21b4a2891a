"""One experiment's tables about a circuit."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from udlens._util.measure import Measure, count, share
from udlens._util.tables import Row, Rows
from udlens.figures.circuit_layout import INPUTS, name_of, numbers_in
from udlens.figures.faithfulness import EXACT, SCORE, error_said, largest_error, with_clear_effect
from udlens.figures.readings import text_in
from udlens.report.blocks import Table
from udlens.report.cells import Cell, Column, Columns, counting, row_cells
from udlens.report.dictionaries import fit_tables, place_of
from udlens.results.comparison import setting_text
from udlens.results.measures import P_VALUE, PDI, Q_VALUE

_EDGES = 20
_DESCRIBED_UNITS = 10
_ERROR_SHARE = "circuit/error_share"


def _columns(**measures: Measure) -> dict[str, Column]:
    return {key: Column.named(what) for key, what in measures.items()}


def _share(name: str, definition: str) -> Measure:
    return replace(share(name, definition, None), digits=1)


_EFFECTS: Columns = {**_columns(score=SCORE, exact=EXACT), "member": "In circuit"}
_FAITHFULNESS = Column.of("circuit/faithfulness")
_KEPT = {"faithfulness": _FAITHFULNESS, "random": Column.of("circuit/random")}
_ALONE = _columns(
    errors=count("Error nodes", "How many of the set's nodes are a dictionary's error."),
    features_alone=Measure("Features alone", "", "The faithfulness of the set without those."),
)
_ERROR = Column.of(_ERROR_SHARE, "Error")
_LOST = {"lost": Column.of("circuit/lost")} | _columns(
    lost_random=Measure("Lost by chance", "", "What is lost for random sets of that size.")
)
_ATTENDING: Columns = {
    **_columns(
        to_controller=_share("To controller", "Its share of the attention at the prediction.")
    ),
    "follows": "Follows",
    **_columns(
        accuracy=_share("Found", "The arcs, or the words, at which it attends most in that way."),
        baseline=_share("By offset", "Those that a fixed offset finds at best, as the next word."),
    ),
}
_SERVING = {"size": counting("Nodes"), "faithfulness": _FAITHFULNESS} | _columns(
    random=Measure("Random", "", "The mean faithfulness with random heads in place of its own."),
    p_value=P_VALUE,
)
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


def _table(title: str, rows: Rows, columns: Columns, caption: str, folded: bool = False) -> Table:
    return Table.of(title, row_cells(rows, columns), caption, folded=folded)


def _named(rows: Rows, name: Callable[[Row], str | Cell]) -> list[Row]:
    return [r | {"name": name(r), "member": "yes" if r.get("in_circuit") else "no"} for r in rows]


def faithfulness(rows: Rows, fits: Rows) -> list[Table]:
    error = {"error_share": largest_error(fits).get("error_share")}
    marked = [
        row
        | {"set": f"{row['level']}: {row['size']:,.0f}" + ("*" if row["chosen"] else "")}
        | (error if row["level"] == "features" else {})
        for row in with_clear_effect(rows)
    ]
    features = [row for row in marked if row["level"] == "features"]
    caption = "A star marks the circuit." + (f" {error_said(fits)}" if features else "")
    return [
        _table(title, own, {"set": "Set", **columns, "error_share": _ERROR}, caption, True)
        for title, own, columns in (
            ("Kept by each set", marked, _KEPT),
            ("Kept with no error node", features, _ALONE),
            ("Lost without each set", marked, _LOST),
        )
    ]


def dictionaries(fits: Rows) -> list[Table]:
    named = _named(fits, lambda row: f"{row['dictionary']} at {place_of(row)}")
    columns: Columns = {"name": "Dictionary", "error_share": Column.of(_ERROR_SHARE)}
    caption = "The part of the effect that the dictionary's error carries is in no feature."
    return [
        _table("The error's share", named, columns, caption),
        *(replace(own, folded=True) for own in fit_tables([(r["name"], r) for r in named])),
    ]


def heads(rows: Rows) -> list[Table]:
    named = _named(rows, lambda row: name_of(row | {"kind": "head"}))
    caption = (
        "The attention heads with the largest scores. L is the layer and H the head, where "
        "layers count from 1 and heads from 0. The role is where most of a head's score is. "
        "Only the top ones have an exact effect."
    )
    attending = [row | {"follows": _relation(row)} for row in named]
    about = "Where each head attends, which does not show what the model uses it for."
    if any(row["follows"] for row in attending):
        about += (
            " It follows a relation of the treebank only as far as it is ahead of the offset. "
            "“Before head” is the word from which a decoder predicts the relation's head."
        )
    return [
        _table("Top heads", named, {"name": "Head", "role": "Role", **_EFFECTS}, caption),
        _table("What the top heads attend to", attending, {"name": "Head", **_ATTENDING}, about),
    ]


def _relation(row: Row) -> str:
    parts = row.get("relation"), row.get("direction", "").replace("_", " ")
    return ", ".join(str(part) for part in parts if part)


def neurons(rows: Rows) -> list[Table]:
    caption = (
        "The feed-forward units with the largest scores. L is the layer and N the neuron. "
        "The circuit is that of neurons, in which all attention heads keep running."
    )
    return _units("neuron", [row | {"kind": "neuron"} for row in rows], caption)


def features(rows: Rows, error: str) -> list[Table]:
    caption = f"The features with the largest scores, and in bold the dictionary's error. {error}"
    return _units("feature", sorted(rows, key=lambda row: row["rank"]), caption)


def _units(kind: str, rows: Rows, caption: str) -> list[Table]:
    named = _named(rows, lambda row: Cell(name_of(row), strong=row["kind"] == "error"))
    marking = [
        row | {"label": text_in(row, "label") or "none", "top_words": text_in(row, "top_words")}
        for row in named
        if "pdi" in row
    ][:_DESCRIBED_UNITS]
    columns: Columns = {
        "name": kind.capitalize(),
        **_columns(pdi=PDI, q_value=Q_VALUE),
        "label": "Label",
        "side": "Side",
        "top_words": "Top words",
    }
    targets = " and ".join(
        dict.fromkeys(str(row.get("target")).removeprefix("feats:") for row in marking)
    )
    about = (
        f"What each {kind} tells about the label {targets} in the treebank, and the words on "
        "which it is most active. It has a label only if its PDI beats chance."
    )
    if any("side" in row for row in marking):
        about += " The side says whether it is high or low on words with that label."
    effects: Columns = {"name": kind.capitalize(), "role": "Role", **_EFFECTS}
    return [
        _table(f"Top {kind}s", named, effects, caption),
        _table(f"What the {kind}s respond to", marking, columns, about),
    ]


def edges(rows: Rows) -> Table:
    named = _named(sorted(rows, key=lambda row: row["rank"])[:_EDGES], _edge_name)
    columns: Columns = {"name": "Edge", **_EFFECTS}
    caption = "The edges with the largest scores, over all positions. The circuit is that of edges."
    return _table("Top edges", named, columns, caption)


def _edge_name(edge: Row) -> str:
    if edge["to_kind"] not in INPUTS:
        return f"{name_of(edge, 'from_')} to {name_of(edge, 'to_')}"
    heads = setting_text(numbers_in(edge["to_heads"]))
    return f"{name_of(edge, 'from_')} to L{edge['to_layer']:.0f} H{heads} {edge['to_kind']}"


def estimates(rows: Rows) -> Table:
    caption = (
        "How well each estimate agreed with the exact effects, among the top of each level. One "
        "large effect can make Pearson's correlation high by itself."
    )
    columns: Columns = {"level": "Level", "estimate": "Estimate", **_AGREEING}
    return _table("Agreement of the estimates", rows, columns, caption)


def overlap(circuits: Mapping[str, Row]) -> list[Table]:
    rows = [row | {"name": name} for name, row in circuits.items()]
    caption = (
        "Each circuit on this experiment's pairs, against its feed-forward blocks with random "
        "heads. No p is corrected for the number of circuits."
    )
    serving: Columns = {"name": "Circuit", **_SERVING}
    sharing = [row for row in rows if "shared_heads" in row]
    about = "How many heads the other circuits have in common with this one."
    return [
        _table("Circuits measured here", with_clear_effect(rows), serving, caption),
        _table("Shared heads", sharing, {"name": "Circuit", **_SHARING}, about),
    ]
