"""What a notebook may give as pairs, or as a treebank to mine."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import torch

from udlens._util.errors import UdlensError
from udlens.embeddings.lookup import Encoder, device_for, open_language_model
from udlens.jobs import Inputs, mined_pairs
from udlens.pairs import files, mining, tables
from udlens.pairs.records import Pair, pairs_of
from udlens.runtime.spec import LoadingSpec
from udlens.treebank import Treebank, load_treebank
from udlens.treebank.joined import join_treebanks
from udlens.treebank.splits import is_treebank_file

if TYPE_CHECKING:
    from pandas import DataFrame


Pairs: TypeAlias = (
    "str | Path | DataFrame | Sequence[str | Path | Mapping[str, Any] | tuple[str, str]]"
)
Treebanks = str | Path | Treebank | Sequence[str | Path | Treebank]
_FILE_OF_PAIRS = re.compile(r"\.(jsonl?|[ct]sv|xls[xmb]?|ods)(\.gz)?$", re.IGNORECASE)


def loaded_treebank(treebank: str | Path | Treebank) -> Treebank:
    if not isinstance(treebank, Treebank):
        return load_treebank(treebank, check=mining.check)
    for split in filter(None, (treebank.train, treebank.dev, treebank.test)):
        mining.check(split)
    return treebank


def given_pairs(given: Pairs) -> list[Pair]:
    from pandas import DataFrame

    if isinstance(given, DataFrame | Mapping):
        frame = DataFrame(given)
        # An index with a name of its own, as set_index leaves, is a column too.
        frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
        rows = enumerate([list(frame.columns), *frame.to_numpy(object).tolist()])
        return pairs_of(tables.table_records(rows, "<pairs>"), "<pairs>", "pairs")
    items: list[Any] = [given] if isinstance(given, str | Path) else list(given)
    if items and all(isinstance(item, str | Path) for item in items):
        return files.read_pairs(files.find_files(items))
    return pairs_of(enumerate(map(_record, items), 1), "<pairs>", "pairs")


def _record(item: object) -> Mapping[str, Any]:
    if isinstance(item, tuple | list) and len(item) == 2:
        return {"sentence_good": item[0], "sentence_bad": item[1]}
    return item if isinstance(item, Mapping) else {}


def contrast_inputs(
    model: Encoder,
    treebank: "Treebanks | Pairs | None",
    pairs: "Pairs | None",
    layers: Sequence[int] | None,
    max_words: int,
    filters: Mapping[str, Any],
    seed: int,
    device: str | torch.device,
    tokenizer: Any,
    **loading: Any,
) -> Inputs:
    """For a study that edits a model. Pairs may stand in the place of the treebank."""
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
    chosen = files.sample(given, None, seed, **filters)
    return Inputs(source, device, opened, layers, pairs=chosen, ranked_on=loaded, seed=seed)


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
