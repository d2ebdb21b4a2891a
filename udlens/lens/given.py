"""What a notebook may give as pairs, or as a treebank to mine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from udlens.pairs import files, mining, tables
from udlens.pairs.records import Pair, pairs_of
from udlens.treebank import Treebank, load_treebank

if TYPE_CHECKING:
    from pandas import DataFrame


Pairs: TypeAlias = (
    "str | Path | DataFrame | Sequence[str | Path | Mapping[str, Any] | tuple[str, str]]"
)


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
