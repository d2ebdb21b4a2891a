"""A notebook's calls for what a model uses: mining pairs, judging them, and editing the model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from udlens._util.errors import UdlensError, require_at_least
from udlens.embeddings.lookup import Encoder, device_for, open_language_model
from udlens.jobs import Inputs, Layers, run_study
from udlens.lens.computed import Computed
from udlens.pairs import files, mining
from udlens.pairs.mining import MAX_WORDS, Splits
from udlens.runtime.spec import LoadingSpec
from udlens.treebank import Treebank, load_treebank
from udlens.usage.interventions import EditSettings, Interventions
from udlens.usage.judging import Judging

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

log = logging.getLogger(__name__)

Pairs: TypeAlias = (
    "str | Path | DataFrame | Sequence[str | Path | Mapping[str, Any] | tuple[str, str]]"
)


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


def _loaded(treebank: str | Path | Treebank) -> Treebank:
    if not isinstance(treebank, Treebank):
        return load_treebank(treebank, check=mining.check)
    for split in filter(None, (treebank.train, treebank.dev, treebank.test)):
        mining.check(split)
    return treebank


def pairs(
    treebank: str | Path | Treebank, split: Splits = "all", max_words: int = MAX_WORDS
) -> "DataFrame":
    """Mine minimal pairs for agreement: the lines of `udlens pairs`, as rows.

    `attrs["account"]` of the result says what was kept and dropped, and why.

    Args:
        treebank: A name, folder or file as for `--data.treebank`, or a loaded treebank.
        max_words: Longer sentences are left out.
    """
    from pandas import DataFrame

    found = mining.mine(_loaded(treebank), split, max_words)
    if not found.pairs:
        log.warning("%s.", found.why_empty())
    table = DataFrame(
        [p.record() for p in found.pairs], columns=None if found.pairs else mining.KEYS
    )
    table.attrs["account"] = found.account()
    return table


def _read(given: Pairs) -> list[files.Pair]:
    from pandas import DataFrame

    items: Any = [given] if isinstance(given, str | Path) else given
    columns = isinstance(items, DataFrame | Mapping)
    items = DataFrame(items).to_dict("records") if columns else list(items)
    if items and all(isinstance(item, str | Path) for item in items):
        return files.read_pairs(files.find_files(items))
    return files.pairs_of(enumerate(map(_record, items), 1), "<pairs>", "pairs")


def _record(item: object) -> Mapping[str, Any]:
    if isinstance(item, tuple | list) and len(item) == 2:
        return {"sentence_good": item[0], "sentence_bad": item[1]}
    return item if isinstance(item, Mapping) else {}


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
    chosen, device = files.sample(_read(pairs), max_pairs, sample_seed), device_for(model, device)
    source, opened = open_language_model(LoadingSpec.of(**loading), model, tokenizer, device)
    tables = run_study(Judging, Inputs(source, device, opened, layers, pairs=chosen))
    found = {name: DataFrame(rows) for name, rows in tables.items() if name != "mistakes"}
    return Judgement(**found, _depth=opened.depth, **Computed.on(device, source))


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

    loaded, device = _loaded(treebank), device_for(model, device)
    source, opened = open_language_model(LoadingSpec.of(**loading), model, tokenizer, device)
    inputs = Inputs(source, device, opened, layers, loaded, max_words=max_words, seed=seed)
    tables = run_study(Interventions, inputs, settings or EditSettings())
    found = {name: DataFrame(rows) for name, rows in tables.items()}
    return InterventionResult(**found, **Computed.on(device, source))
