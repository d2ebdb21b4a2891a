"""A notebook's call that edits a running model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch

from udlens._util.errors import UdlensError
from udlens.embeddings.lookup import Encoder, device_for, open_language_model
from udlens.jobs import Inputs, mined_pairs, run_study
from udlens.lens.computed import Computed
from udlens.lens.given import Pairs, given_pairs, loaded_treebank
from udlens.pairs.files import sample
from udlens.pairs.mining import MAX_WORDS
from udlens.runtime.spec import LoadingSpec
from udlens.treebank import Treebank
from udlens.treebank.joined import join_treebanks
from udlens.treebank.splits import is_treebank_file
from udlens.usage.interventions import EditSettings, Interventions

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Treebanks = str | Path | Treebank | Sequence[str | Path | Treebank]
_FILE_OF_PAIRS = re.compile(r"\.(jsonl?|[ct]sv|xls[xmb]?|ods)(\.gz)?$", re.IGNORECASE)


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
    from pandas import DataFrame

    if pairs is None and (treebank is None or _are_pairs(treebank)):
        treebank, pairs = None, cast(Pairs, treebank)
        if pairs is None:
            raise UdlensError("give a treebank, or pairs")
    loaded = [*map(loaded_treebank, _each(treebank))]
    if len(loaded) > 1:
        join_treebanks(loaded)  # or two have one name, and are refused
    spec, device = LoadingSpec.of(**loading), device_for(model, device)
    source, opened = open_language_model(spec, model, tokenizer, device)
    given = mined_pairs(loaded, max_words) if pairs is None else given_pairs(pairs)
    chosen = sample(given, None, seed, min_distance=min_distance, min_attractors=min_attractors)
    inputs = Inputs(source, device, opened, layers, pairs=chosen, ranked_on=loaded, seed=seed)
    tables = run_study(Interventions, inputs, settings or EditSettings())
    found = {name: DataFrame(rows) for name, rows in tables.items()}
    return InterventionResult(**found, **Computed.on(device, source))


def _each(given: Any) -> list[Any]:
    return [] if given is None else [*given] if isinstance(given, list | tuple) else [given]


def _are_pairs(given: object) -> bool:
    """Whether what stands in the place of a treebank is pairs."""
    first = next(iter(_each(given)), None)
    if not isinstance(first, str | Path):
        return not isinstance(first, Treebank)
    if (path := Path(first).expanduser()).is_dir():
        names = [*path.glob("*"), *path.glob("*/*")]
        has_pairs = any(_FILE_OF_PAIRS.search(own.name) for own in names)
        return has_pairs and not any(map(is_treebank_file, names))
    return bool(_FILE_OF_PAIRS.search(path.name))
