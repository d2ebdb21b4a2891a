"""A notebook's call that sends a model's layers through a channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from udlens.channel.settings import ChannelSettings
from udlens.channel.study import Channels
from udlens.embeddings.lookup import Encoder
from udlens.jobs import run_study
from udlens.lens.computed import Computed
from udlens.lens.given import Pairs, Treebanks, contrast_inputs
from udlens.pairs.mining import MAX_WORDS

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(repr=False)
class ChannelResult(Computed):
    """What `channel` found. A table that does not apply is empty."""

    #: The headline for each layer: the nats that the model uses, and those that a probe needs.
    nats: "DataFrame"
    #: The curves, with a row for each layer, channel and rate.
    channel: "DataFrame"
    #: What probes read in the channel's output.
    through: "DataFrame"
    #: Each phenomenon, through the channel of each other phenomenon and language.
    crossed: "DataFrame"
    #: Each pair that fitted a channel or measured it.
    pairs: "DataFrame"
    #: How many pairs of each phenomenon cannot serve, for each reason.
    left_out: "DataFrame"

    def plot(self) -> "Figure":
        """By layer, the nats that the model uses beside those that a probe needs."""
        from udlens.figures.nats import nats_figure

        return nats_figure(self.nats.to_dict("records"), self.pairs.to_dict("records"))

    def plot_curves(self, layers: Sequence[int] | None = None) -> "Figure":
        """What is back at each rate, at some layers or at three that are evenly spaced."""
        from udlens.figures.channel import curves_figure

        return curves_figure(self.channel.to_dict("records"), self.pairs.to_dict("records"), layers)

    def plot_through(self, layer: int | None = None) -> "Figure":
        """What probes read in the channel's output, at a layer or at the middle one."""
        from udlens.figures.channel import through_figure

        rows = self._rows("through", "it takes a treebank, and targets to probe for")
        return through_figure(rows, self.pairs.to_dict("records"), layer)

    def plot_crossed(self, layer: int | None = None) -> "Figure":
        """Each phenomenon through the others' channels, at a layer or at the middle one."""
        from udlens.figures.channel import crossed_figure

        rows = self._rows("crossed", "it takes several phenomena or languages")
        return crossed_figure(rows, self.pairs.to_dict("records"), layer)


def channel(
    model: Encoder,
    treebank: "Treebanks | Pairs | None" = None,
    *,
    pairs: "Pairs | None" = None,
    layers: Sequence[int] | None = None,
    max_words: int = MAX_WORDS,
    min_distance: int | None = None,
    min_attractors: int | None = None,
    settings: ChannelSettings | None = None,
    seed: int = 1,
    device: str | torch.device = "auto",
    tokenizer: Any = None,
    **loading: Any,
) -> ChannelResult:
    """Find how many nats of each layer a model uses, beside those that a probe needs.

    With the same options and seed, the tables are those of `udlens channel`. The options that are
    not described here are those of `intervene`.

    Args:
        pairs: A DataFrame, files or folders. A treebank beside them serves only to show what else
            gets through.
        settings: Which phenomena, at which rates, and on how many pairs.
    """
    filters = {"min_distance": min_distance, "min_attractors": min_attractors}
    inputs = contrast_inputs(
        model, treebank, pairs, layers, max_words, filters, seed, device, tokenizer, **loading
    )
    return ChannelResult.of(inputs, run_study(Channels, inputs, settings or ChannelSettings()))
