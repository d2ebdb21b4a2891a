"""Circuits, which show with which heads, neurons and edges a language model carries a feature."""

from udlens._util.measure import Measure, count
from udlens.studies.entry import FILTERS, LANGUAGE_MODEL, LAYERS, PAIRS, Command, Entry, Option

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
            "Faithfulness", "", "The share of the effect that the circuit keeps with no other node."
        ),
        "random": Measure("Random sets' faithfulness", "", "The same for sets of its size."),
        "lost": Measure("Lost without it", "", "The share of the effect that goes with it alone."),
        "correlation": Measure(
            "Estimate's correlation", "", "Of the top nodes' scores with their exact effects."
        ),
    },
    headlines="size|faithfulness",
    long_tables={"nodes": None, "edges": None},
    section="udlens.report.circuits:circuits_section",
)
