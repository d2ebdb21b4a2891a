"""A notebook's call that scores a model on minimal pairs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from udlens._util.errors import require_at_least
from udlens.embeddings.lookup import Encoder, device_for, open_language_model
from udlens.jobs import Inputs, Layers, run_study
from udlens.lens.computed import Computed
from udlens.lens.given import Pairs, given_pairs
from udlens.pairs import files
from udlens.runtime.spec import LoadingSpec
from udlens.usage.judging import Judging

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass
class Judgement(Computed):
    """What `judge` found."""

    #: A row for each pair, in the order in which they were given. One that the model cannot
    #: tell apart has `judged` 0, and no scores.
    pairs: "DataFrame"
    #: Accuracy and margin for each phenomenon, with 95% intervals over sentences.
    phenomena: "DataFrame"
    #: The same by distance, attractors, value, category and whether the numbers of pieces differ.
    breakdown: "DataFrame"
    #: Accuracy and margin by layer and phenomenon, if `layers` were asked for.
    pair_layers: "DataFrame | None" = None
    _depth: int | None = field(default=None, repr=False)

    @property
    def accuracy(self) -> float:
        """Over all pairs that could be judged."""
        return float(self.pairs["right"].mean())

    def plot(self) -> "Figure":
        """Accuracy by phenomenon, distance and attractors."""
        from udlens.figures.usage import judgement_figure

        return judgement_figure(*(t.to_dict("records") for t in (self.phenomena, self.breakdown)))


def judge(
    model: Encoder,
    pairs: Pairs,
    *,
    max_pairs: int | None = None,
    sample_seed: int = 1,
    device: str | torch.device = "auto",
    tokenizer: Any = None,
    layers: Layers = None,
    **loading: Any,
) -> Judgement:
    """Score a decoder or a masked model on minimal pairs, as `udlens judge` does.

    Args:
        model: A name or folder, or a model in memory with its language-model head.
        pairs: What `pairs` returned, files or folders as for the command, or a list of
            (good, bad) sentences.
        max_pairs: Of each phenomenon, drawn by `sample_seed`. Unset: all.
        device: Where a model that is given by name runs. `auto` is a GPU if there is one.
        tokenizer: That of a model in memory.
        layers: Also judge these layers, or `all`, by the logit lens.
        loading: The options of `LoadingSpec`, such as `precision`, for a model given by name.
    """
    from pandas import DataFrame

    require_at_least(1, max_pairs=max_pairs)
    chosen, device = (
        files.sample(given_pairs(pairs), max_pairs, sample_seed),
        device_for(model, device),
    )
    source, opened = open_language_model(LoadingSpec.of(**loading), model, tokenizer, device)
    tables = run_study(Judging, Inputs(source, device, opened, layers, pairs=chosen))
    found = {name: DataFrame(rows) for name, rows in tables.items() if name != "mistakes"}
    return Judgement(**found, _depth=opened.depth, **Computed.on(device, source))
