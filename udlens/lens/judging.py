"""A notebook's call that scores a model on minimal pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from udlens._util.errors import UdlensError, require_at_least
from udlens._util.tables import Row
from udlens.embeddings.lookup import Encoder, device_for, open_language_model
from udlens.jobs import Inputs, Layers, run_study
from udlens.lens.computed import Computed
from udlens.lens.given import Pairs, given_pairs
from udlens.pairs import files
from udlens.runtime.spec import LoadingSpec
from udlens.usage.judging import JudgeSettings, Judging

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass
class Judgement(Computed):
    """What `judge` found."""

    #: A row for each pair, in the order in which they were given. One that the model cannot
    #: tell apart has `judged` 0, and no scores.
    pairs: "DataFrame"
    #: Accuracy and margin for each language's phenomenon, with 95% intervals over sentences.
    phenomena: "DataFrame"
    #: The same by distance, attractors, value, category, numbers of pieces, and the columns `by`.
    breakdown: "DataFrame"
    #: Accuracy and margin by layer and phenomenon, if `layers` were asked for.
    pair_layers: "DataFrame | None" = None
    #: A row for each language, with its pooled accuracy and its mean over phenomena.
    languages: "DataFrame | None" = None
    #: Accuracy with a row for each language and a column for each phenomenon, if there are
    #: several languages.
    grid: "DataFrame | None" = None
    #: How the sentences were scored, such as `left to right` or `masked`.
    scoring: str | None = None
    _depth: int | None = field(default=None, repr=False)

    @property
    def accuracy(self) -> float:
        """Over all pairs that could be judged."""
        return float(self.pairs["right"].mean())

    @property
    def accuracy_macro(self) -> float:
        """The mean over the rows of `phenomena`."""
        return float(self.phenomena["accuracy"].mean())

    def plot(self) -> "Figure":
        """Accuracy by language, phenomenon, category, distance and attractors, with baselines."""
        from udlens.figures.judgements import judgement_figure

        return judgement_figure(*map(_rows, (self.phenomena, self.breakdown, self.languages)))

    def plot_grid(self) -> "Figure":
        """Accuracy by language against phenomenon."""
        from udlens.figures.judgements import grid_figure

        if not (figure := grid_figure(_rows(self.phenomena))):
            raise UdlensError("a grid needs several languages; use plot")
        return figure

    def plot_breakdown(self) -> "Figure":
        """Accuracy by the columns that `by` named."""
        from udlens.figures.judgements import breakdown_figure

        if not (figure := breakdown_figure(_rows(self.breakdown))):
            raise UdlensError("by named no column but those that plot shows; give judge another")
        return figure


def _rows(table: "DataFrame | None") -> list[Row]:
    return [] if table is None else table.to_dict("records")


def judge(
    model: Encoder,
    pairs: Pairs,
    *,
    phenomena: Sequence[str] | None = None,
    min_distance: int | None = None,
    min_attractors: int | None = None,
    max_pairs: int | None = None,
    sample_seed: int = 1,
    by: Sequence[str] | None = None,
    chat_template: bool = False,
    no_start_token: bool = False,
    device: str | torch.device = "auto",
    tokenizer: Any = None,
    layers: Layers = None,
    **loading: Any,
) -> Judgement:
    """Score a decoder or a masked model on minimal pairs, as `udlens judge` does.

    `by`, `chat_template` and `no_start_token` are those of `JudgeSettings`.

    Args:
        model: A name or folder, or a model in memory with its language-model head.
        pairs: What `pairs` returned, files or folders as for the command, or a list of
            (good, bad) sentences.
        phenomena: Only the pairs of these. Unset: all.
        min_distance: Only the pairs whose two words are at least so far apart.
        min_attractors: Only the pairs with at least so many attractors.
        max_pairs: Of each language's phenomenon, drawn by `sample_seed`. Unset: all.
        device: Where a model that is given by name runs. `auto` is a GPU if there is one.
        tokenizer: That of a model in memory.
        layers: Also judge these layers, or `all`, by the logit lens.
        loading: The options of `LoadingSpec`, such as `precision`, for a model given by name.
    """
    from pandas import DataFrame

    require_at_least(1, max_pairs=max_pairs)
    settings = JudgeSettings(by or (), chat_template, no_start_token)
    chosen = files.sample(
        given_pairs(pairs),
        max_pairs,
        sample_seed,
        phenomena=phenomena,
        min_distance=min_distance,
        min_attractors=min_attractors,
    )
    device = device_for(model, device)
    source, opened = open_language_model(LoadingSpec.of(**loading), model, tokenizer, device)
    tables = run_study(Judging, Inputs(source, device, opened, layers, pairs=chosen), settings)
    found = {name: DataFrame(rows) for name, rows in tables.items() if name != "mistakes"}
    if "grid" in found:
        found["grid"] = found["grid"].set_index("language")
    how: Row = {"scoring": settings.scoring(opened.masked), "_depth": opened.depth}
    return Judgement(**found, **how, **Computed.on(device, source))
