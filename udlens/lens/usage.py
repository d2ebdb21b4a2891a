"""A notebook's call that edits a running model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from udlens._util.errors import UdlensError
from udlens.embeddings.lookup import Encoder, device_for, open_language_model
from udlens.jobs import Inputs, run_study
from udlens.lens.computed import Computed
from udlens.lens.given import loaded_treebank
from udlens.pairs.mining import MAX_WORDS
from udlens.runtime.spec import LoadingSpec
from udlens.treebank import Treebank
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
    treebank: str | Path | Treebank,
    *,
    layers: Sequence[int] | None = None,
    max_words: int = MAX_WORDS,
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
        treebank: A name, folder or file as for `--data.treebank`, or a loaded treebank.
        layers: Unset: all.
        max_words: Longer sentences are left out.
        settings: Which phenomena and methods, and on how many pairs.
    """
    from pandas import DataFrame

    loaded, device = loaded_treebank(treebank), device_for(model, device)
    source, opened = open_language_model(LoadingSpec.of(**loading), model, tokenizer, device)
    inputs = Inputs(source, device, opened, layers, loaded, max_words=max_words, seed=seed)
    tables = run_study(Interventions, inputs, settings or EditSettings())
    found = {name: DataFrame(rows) for name, rows in tables.items()}
    return InterventionResult(**found, **Computed.on(device, source))
