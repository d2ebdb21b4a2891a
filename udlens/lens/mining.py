"""A notebook's call that mines minimal pairs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from udlens.lens.given import loaded_treebank
from udlens.pairs import mining
from udlens.pairs.mining import MAX_WORDS, Splits
from udlens.treebank import Treebank

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)


def pairs(
    treebank: str | Path | Treebank,
    split: Splits = "all",
    max_words: int = MAX_WORDS,
    *,
    phenomena: Sequence[str] | None = None,
    min_distance: int = 0,
    min_attractors: int = 0,
) -> "DataFrame":
    """Mine minimal pairs: the lines of `udlens pairs`, as rows.

    `attrs["account"]` of the result says what was kept and dropped, and why.

    Args:
        treebank: A name, folder or file as for `--data.treebank`, or a loaded treebank.
        max_words: Longer sentences are left out.
        phenomena: Such as nsubj_Number or case_Case. Unset: all.
        min_distance: Between the two words, where neighbours have 1.
        min_attractors: Nouns between the two that the bad form agrees with.
    """
    from pandas import DataFrame

    found = mining.mine(
        loaded_treebank(treebank),
        split,
        max_words,
        phenomena=phenomena,
        min_distance=min_distance,
        min_attractors=min_attractors,
    )
    if cause := found.why_empty():
        log.warning("%s.", cause)
    table = DataFrame(found.records(), columns=found.keys())
    table.attrs["account"] = found.account()
    return table
