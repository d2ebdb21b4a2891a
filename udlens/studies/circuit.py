"""Circuits, which show with which heads, neurons and edges a language model carries a feature."""

import math

from udlens._util.measure import Measure, count
from udlens._util.tables import Rows
from udlens.studies.entry import DICTIONARY_DIR, Entry, Idle, Option, Plot, of_contrasts

_FIGURES = "udlens.figures.faithfulness"
_UPLOADED = 1000
_UPLOADED_BY_KIND = {"neuron": 100, "feature": 100, "error": math.inf}


def _leading(rows: Rows) -> Rows:
    """The best of every experiment come first, since W&B cuts off the end of a long table."""
    most = _UPLOADED_BY_KIND
    kept = [row for row in rows if row["rank"] <= most.get(row.get("kind", ""), _UPLOADED)]
    return sorted(kept, key=lambda row: row["rank"])


CIRCUIT = Entry(
    task="circuit",
    title="Circuits",
    description="Parts of {models} were given the outputs that they have in a changed sentence, "
    "such as one with a plural subject. This shows which of those parts carry that change.",
    reads="contrasts",
    study="udlens.circuits.study:Circuits",
    settings="udlens.circuits.settings:CircuitSettings",
    idle=[
        Idle(
            "random_sets",
            "nodes is not among --model.levels",
            lambda model: "nodes" not in (model["levels"] or [model["dictionary"] or "nodes"]),
            switch="model.levels",
        )
    ],
    command=of_contrasts(
        "circuit",
        "find the heads and neurons with which a language model carries a feature",
        Option(
            "model.levels", "NAME", "nodes, neurons, edges or features (default: all)", several=True
        ),
        DICTIONARY_DIR,
        max_pairs=100,
    ),
    measures={
        "pairs": count("Pairs measured", "They had no part in choosing the circuit."),
        "size": count(
            "Circuit's size",
            "Its heads and feed-forward blocks. In a run without those, the nodes of its first "
            "level.",
        ),
        "faithfulness": Measure(
            "Faithfulness",
            definition="The share of the effect that is left when all but the circuit is patched.",
            goal="maximize",
        ),
        "random": Measure("Random sets", definition="The faithfulness of random sets of its size."),
        "lost": Measure(
            "Lost", definition="The share of the effect that goes when only the circuit is patched."
        ),
        "error_share": Measure(
            "Error's share",
            definition="The share of a site's effect that is lost when only the error of its "
            "dictionary is patched. One figure for several dictionaries is their largest.",
        ),
        "correlation": Measure(
            "Estimate's correlation",
            definition="Of the top nodes' scores with their exact effects.",
        ),
    },
    headlines="size|faithfulness|error_share",
    figures={
        "circuit": Plot(
            "udlens.figures.circuit:circuit_figure",
            ["circuit"],
            shows_words=False,
            optional=["top_edges", "faithfulness"],
        ),
        **{
            name: Plot(f"{_FIGURES}:{name}_figure", [name], False, optional=["dictionary"])
            for name in ("top_features", "faithfulness")
        },
        "estimates": Plot(
            f"{_FIGURES}:estimates_figure", [], False, optional=["circuit", "top_features"]
        ),
        "overlap": Plot(f"{_FIGURES}:overlap_figure", ["overlap"], shows_words=False),
    },
    long_tables={"nodes": _leading, "edges": _leading},
    section="udlens.report.circuits:circuits_section",
    shown_tables=[
        "top_heads",
        "top_neurons",
        "top_features",
        "dictionary",
        "top_edges",
        "faithfulness",
        "estimates",
        "overlap",
    ],
)
