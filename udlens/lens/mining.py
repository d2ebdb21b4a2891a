"""A notebook's call that mines minimal pairs."""

import logging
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
    treebank: str | Path | Treebank, split: Splits = "all", max_words: int = MAX_WORDS
) -> "DataFrame":
    """Mine minimal pairs for agreement: the lines of `udlens pairs`, as rows.

    `attrs["account"]` of the result says what was kept and dropped, and why.

    Args:
        treebank: A name, folder or file as for `--data.treebank`, or a loaded treebank.
        max_words: Longer sentences are left out.
    """
    from pandas import DataFrame

    found = mining.mine(loaded_treebank(treebank), split, max_words)
    if not found.pairs:
        log.warning("%s.", found.why_empty())
    table = DataFrame(
        [p.record() for p in found.pairs], columns=None if found.pairs else mining.KEYS
    )
    table.attrs["account"] = found.account()
    return table
