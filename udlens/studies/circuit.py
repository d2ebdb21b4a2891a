"""Circuits, which show with which heads, neurons and edges a language model carries a feature."""

from udlens._util.measure import Measure, count
from udlens._util.tables import Rows
from udlens.studies.entry import (
    FILTERS,
    LANGUAGE_MODEL,
    LAYERS,
    PAIRS,
    Command,
    Entry,
    Option,
    Plot,
)

_FIGURES = "udlens.figures.faithfulness"
_UPLOADED_NEURONS, _UPLOADED_EDGES = 100, 1000


def _leading_nodes(rows: Rows) -> Rows:
    """The best of every experiment come first, since W&B cuts off the end of a long table."""
    kept = [row for row in rows if row["kind"] != "neuron" or row["rank"] <= _UPLOADED_NEURONS]
    return sorted(kept, key=lambda row: row["rank"])


def _leading_edges(rows: Rows) -> Rows:
    kept = [row for row in rows if row["rank"] <= _UPLOADED_EDGES]
    return sorted(kept, key=lambda row: row["rank"])


CIRCUIT = Entry(
    task="circuit",
    title="Circuits",
    description="Parts of {models} were given the outputs that they have in a changed sentence, "
    "such as one with a plural subject. This shows which heads and neurons carry that feature.",
    reads="contrasts",
    study="udlens.circuits.study:Circuits",
    settings="udlens.circuits.settings:CircuitSettings",
    command=Command(
        "circuit",
        "find the heads and neurons with which a language model carries a feature",
        LANGUAGE_MODEL,
        PAIRS,
        [
            LAYERS,
            Option("model.phenomena", "NAME", "such as nsubj_Number (default: all)", several=True),
            Option("model.levels", "NAME", "of nodes, neurons and edges", several=True),
            Option("model.max_pairs", "N", "the most pairs of each phenomenon (default: 100)"),
            *FILTERS,
        ],
    ),
    measures={
        "pairs": count("Pairs measured", "They had no part in choosing the circuit."),
        "size": count("Circuit's size", "The heads and feed-forward blocks that it has."),
        "faithfulness": Measure(
            "Faithfulness",
            definition="The share of the effect that is left when all but the circuit is patched.",
            goal="maximize",
        ),
        "random": Measure("Random sets", definition="The faithfulness of random sets of its size."),
        "lost": Measure(
            "Lost", definition="The share of the effect that goes when only the circuit is patched."
        ),
        "correlation": Measure(
            "Estimate's correlation",
            definition="Of the top nodes' scores with their exact effects.",
        ),
    },
    headlines="size|faithfulness",
    figures={
        "circuit": Plot(
            "udlens.figures.circuit:circuit_figure",
            ["circuit"],
            shows_words=False,
            optional=["top_edges"],
        ),
        "faithfulness": Plot(
            f"{_FIGURES}:faithfulness_figure", ["faithfulness"], shows_words=False
        ),
        "estimates": Plot(f"{_FIGURES}:estimates_figure", ["circuit"], shows_words=False),
        "overlap": Plot(f"{_FIGURES}:overlap_figure", ["overlap"], shows_words=False),
    },
    long_tables={"nodes": _leading_nodes, "edges": _leading_edges},
    section="udlens.report.circuits:circuits_section",
    shown_tables=["top_heads", "top_neurons", "top_edges", "faithfulness", "estimates", "overlap"],
)
