"""Several treebanks as one: their sentences in order, and each one's share of an epoch."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from udlens._util.errors import UdlensError
from udlens.treebank import Treebank


def join_treebanks(parts: Sequence[Treebank]) -> Treebank:
    if len(parts) == 1:
        return parts[0]
    name, count = Counter(part.name for part in parts).most_common(1)[0]
    if count > 1:
        raise UdlensError(f"{count} treebanks are called {name}; list each once, or rename one")
    return Treebank(
        "+".join(part.name for part in parts),
        " ".join(part.location for part in parts),
        [sentence for part in parts for sentence in part.train],
        [sentence for part in parts for sentence in part.dev],
        [sentence for part in parts for sentence in part.test],
        " ".join(part.note for part in parts if part.note),
        skipped=[fault for part in parts for fault in part.skipped],
    )


def repeats_by_temperature(words: Sequence[int], temperature: float) -> np.ndarray:
    """How often an epoch visits each treebank, so that its share goes as words^(1/temperature).

    An epoch keeps its number of words. At 1 every sentence is seen once.
    """
    sizes = np.array(words, dtype=float)
    shares = sizes ** (1 / temperature)
    return shares / shares.sum() * sizes.sum() / sizes
