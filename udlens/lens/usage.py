"""A notebook's call that edits a running model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from udlens._util.errors import UdlensError
from udlens.embeddings.lookup import Encoder
from udlens.jobs import run_study
from udlens.lens.computed import Computed
from udlens.lens.given import Pairs, Treebanks, contrast_inputs
from udlens.pairs.mining import MAX_WORDS
from udlens.usage.interventions import EditSettings, Interventions

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass
class InterventionResult(Computed):
    """What `intervene` found."""

    #: A row for each phenomenon, layer, position and method.
    interventions: "DataFrame"
    #: A row for each phenomenon, layer and number of top units that were silenced.
    silencing: "DataFrame"
    #: A row for each measured pair, with its margin before and after each edit and control.
    pairs: "DataFrame | None" = None
    #: How many pairs of each phenomenon cannot be edited, for each reason.
    left_out: "DataFrame | None" = None

    def plot(self) -> "Figure":
        """By layer, what can be read beside what is used."""
        from udlens.figures.usage import interventions_figure

        return interventions_figure(self.interventions.to_dict("records"))

    def plot_silencing(self) -> "Figure":
        """By layer, what the margin loses without the top units, and without random ones."""
        from udlens.figures.usage import silencing_figure

        if self.silencing.empty:
            raise UdlensError("no units were silenced, so there is nothing to draw")
        return silencing_figure(self.silencing.to_dict("records"))


def intervene(
    model: Encoder,
    treebank: "Treebanks | Pairs | None" = None,
    *,
    pairs: "Pairs | None" = None,
    layers: Sequence[int] | None = None,
    max_words: int = MAX_WORDS,
    min_distance: int | None = None,
    min_attractors: int | None = None,
    settings: EditSettings | None = None,
    seed: int = 1,
    device: str | torch.device = "auto",
    tokenizer: Any = None,
    **loading: Any,
) -> InterventionResult:
    """Edit a model while it runs, to find the layers at which it uses a feature of agreement.

    With the same options and seed, the tables are those of `udlens intervene`. The
    options that are not described here are those of `judge`.

    Args:
        treebank: A name, folder or file as for `--data.treebank`, a loaded treebank, or a list of
            them. The `pairs` may stand in its place.
        pairs: A DataFrame, files or folders. A treebank beside them serves only to rank units.
        layers: Unset: all.
        max_words: No pairs are mined from a longer sentence.
        settings: Which phenomena and methods, and on how many pairs.
    """
    filters = {"min_distance": min_distance, "min_attractors": min_attractors}
    inputs = contrast_inputs(
        model, treebank, pairs, layers, max_words, filters, seed, device, tokenizer, **loading
    )
    return InterventionResult.of(
        inputs, run_study(Interventions, inputs, settings or EditSettings())
    )
