"""A notebook's call that finds circuits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from udlens._util.errors import UdlensError
from udlens.circuits.settings import CircuitSettings
from udlens.circuits.study import Circuits
from udlens.embeddings.lookup import Encoder
from udlens.jobs import run_study
from udlens.lens.computed import Computed
from udlens.lens.given import Pairs, Treebanks, contrast_inputs
from udlens.pairs.mining import MAX_WORDS

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(repr=False)
class CircuitResult(Computed):
    """What `circuit` found. A table that does not apply is empty."""

    #: The heads and feed-forward blocks that are in a circuit or were measured, by role.
    circuit: "DataFrame"
    #: With the relation that each attends along.
    top_heads: "DataFrame"
    #: With each one's PDI and top words.
    top_neurons: "DataFrame"
    top_edges: "DataFrame"
    #: With a dictionary: its error, and the top features with their labels and words.
    top_features: "DataFrame"
    #: How well each dictionary fits, and its error's share of the effect.
    dictionary: "DataFrame"
    #: A row for each level and size, beside random sets.
    faithfulness: "DataFrame"
    #: How well each estimate agreed with the exact effects.
    estimates: "DataFrame"
    #: Each circuit, measured on each phenomenon and language.
    overlap: "DataFrame"
    #: A row for each head, feed-forward block, neuron, feature and error, and each role.
    nodes: "DataFrame"
    edges: "DataFrame"
    #: Each pair that chose a circuit or measured it.
    pairs: "DataFrame"
    #: How many pairs of each phenomenon cannot serve, for each reason.
    left_out: "DataFrame"

    def plot(self) -> "Figure":
        """The circuit by layer and role, or the top features if it has no heads or blocks."""
        from udlens.figures.circuit import circuit_figure

        if self.circuit.empty and not self.top_features.empty:
            return self.plot_features()
        rows = self._rows("circuit", "it takes the level nodes")
        edges, measured = self.top_edges.to_dict("records"), self.faithfulness.to_dict("records")
        return circuit_figure(rows, edges, measured)

    def plot_features(self) -> "Figure":
        """The top features of a dictionary, beside its error."""
        from udlens.figures.faithfulness import top_features_figure

        rows = self._rows("top_features", "it takes a dictionary")
        return top_features_figure(rows, self.dictionary.to_dict("records"))

    def plot_faithfulness(self) -> "Figure":
        """Against size, what a circuit keeps and what is lost without it, beside random sets."""
        from udlens.figures.faithfulness import faithfulness_figure

        return faithfulness_figure(
            self.faithfulness.to_dict("records"), self.dictionary.to_dict("records")
        )

    def plot_estimates(self) -> "Figure":
        """The exact effects of the top nodes against their estimates."""
        from udlens.figures.faithfulness import estimates_figure

        nodes, features = self.circuit.to_dict("records"), self.top_features.to_dict("records")
        if figure := estimates_figure(nodes, features):
            return figure
        cause = "no node was measured exactly" if nodes or features else "it takes the level nodes"
        raise UdlensError(f"there is nothing to draw: {cause}")

    def plot_overlap(self) -> "Figure":
        """How well each circuit serves each phenomenon and language, beside chance."""
        from udlens.figures.faithfulness import overlap_figure

        return overlap_figure(self._rows("overlap", "it takes several phenomena or languages"))


def circuit(
    model: Encoder,
    treebank: "Treebanks | Pairs | None" = None,
    *,
    pairs: "Pairs | None" = None,
    layers: Sequence[int] | None = None,
    dictionary: Any = None,
    max_words: int = MAX_WORDS,
    min_distance: int | None = None,
    min_attractors: int | None = None,
    settings: CircuitSettings | None = None,
    seed: int = 1,
    device: str | torch.device = "auto",
    tokenizer: Any = None,
    **loading: Any,
) -> CircuitResult:
    """Find the heads, neurons and edges with which a model carries a feature.

    With the same options and seed, the tables are those of `udlens circuit`. The options that are
    not described here are those of `intervene`.

    Args:
        pairs: A DataFrame, files or folders, with a `sentence_counterfactual` for each pair. A
            treebank beside them serves only to describe the top heads and neurons.
        layers: Those in which nodes are sought. The others always run. Unset: all.
        dictionary: As for `probe`. Its features and its error are then the nodes.
        settings: Which phenomena and levels, and on how many pairs.
    """
    settings = settings or CircuitSettings()
    settings = settings if dictionary is None else replace(settings, dictionary=dictionary)
    filters = {"min_distance": min_distance, "min_attractors": min_attractors}
    inputs = contrast_inputs(
        model, treebank, pairs, layers, max_words, filters, seed, device, tokenizer, **loading
    )
    return CircuitResult.of(inputs, run_study(Circuits, inputs, settings))
