"""A part of a split, for runs that are to read fewer words."""

import logging
import random
from collections.abc import Sequence

import numpy as np

from udlens.treebank.sentence import Sentence

log = logging.getLogger(__name__)


def capped(sentences: Sequence[Sentence], words: int | None) -> list[Sentence]:
    """Random sentences of at most `words` words in all: the same ones for any model and seed."""
    if words == 0:
        return []
    if words is None or sum(map(len, sentences)) <= words:
        return list(sentences)
    order = list(range(len(sentences)))
    random.Random(0).shuffle(order)
    totals = np.cumsum([len(sentences[i]) for i in order])
    count = max(1, int((totals <= words).sum()))
    log.info("Reading %d of the %d words of %s", totals[count - 1], totals[-1], sentences[0].source)
    return [sentences[i] for i in sorted(order[:count])]
