"""A text's features by word, kept sparse. Each piece is encoded, and the features are pooled."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from udlens._util.batching import length_batches, within_memory
from udlens._util.devices import at_once
from udlens._util.errors import UdlensError
from udlens._util.progress import progress
from udlens._util.transfers import to_device
from udlens.dictionaries.dictionary import slices
from udlens.dictionaries.fit import Fit, piece_vectors
from udlens.runtime.texts import starts_of
from udlens.runtime.windows import Windows
from udlens.text.pieces import Pieces, joined

Encode = Callable[[Tensor], Tensor]

#: The most that a random dictionary keeps.
_DIRECTIONS = 4096


class Read(NamedTuple):
    #: [word, feature]. One with negative values is turned so that its stronger side is positive.
    features: sparse.csr_array
    #: For the controls' words alone: the same of a random dictionary, and [word, unit].
    random: sparse.csr_array
    vectors: np.ndarray
    #: [word]: its row in those two.
    rows: np.ndarray


def random_dictionary(fit: Fit, seed: int) -> Encode:
    """As many directions, among standardised units, of which as many fire on each piece.

    A large one repeats its directions with the units' signs drawn anew, and so holds few weights.
    """
    rng, width, device = np.random.default_rng(seed), len(fit.mean), fit.mean.device
    repeats = math.ceil(fit.size / _DIRECTIONS)
    weights = to_device(
        rng.standard_normal((math.ceil(fit.size / repeats), width), np.float32), device
    )
    signs = to_device(rng.choice(np.array([1, -1], np.float32), (repeats, width)), device)
    weights /= weights.norm(dim=1, keepdim=True)
    count, deviation = max(1, round(fit.row["active"])), fit.deviation.where(fit.deviation > 0, 1)

    def encode(vectors: Tensor) -> Tensor:
        standardised = (vectors - fit.mean) / deviation
        found = (standardised[:, None] * signs @ weights.T).flatten(1)[:, : fit.size]
        values, features = found.topk(count, sorted=False)
        return found.zero_().scatter_(1, features, values)

    return encode


def _encoded(encode: Encode, vectors: Tensor, size: int) -> sparse.csr_array:
    parts = []
    for own in slices(vectors, size):
        features = encode(own)
        places = features.nonzero()
        values = features[places[:, 0], places[:, 1]].cpu().numpy()
        parts.append(sparse.csr_array((values, places.T.int().cpu().numpy()), (len(own), size)))
    return sparse.vstack(parts, format="csr")


def _pooling(cuts: Sequence[Pieces], pooling: str) -> sparse.csr_array:
    """[word, piece]."""
    places, counts = joined(cuts, pooling)
    shares = np.repeat(1 / counts, counts).astype(np.float32)
    index = places.astype(np.int32), starts_of(counts).astype(np.int32)
    return sparse.csr_array((shares, *index), (len(counts), sum(cut.size for cut in cuts)))


def read_features(
    windows: Windows,
    cuts: Sequence[Pieces],
    pooling: str,
    fit: Fit,
    controlled: np.ndarray | None = None,
    seed: int = 1,
) -> Read:
    """`controlled` says for each word whether the controls need it."""
    firsts, width = starts_of([cut.words for cut in cuts]), len(fit.mean)
    wanted = np.zeros(firsts[-1], bool) if controlled is None else controlled
    encode_randomly = random_dictionary(fit, seed) if wanted.any() else fit.dictionary.encode
    budget = at_once(16 * width + 32 * round(fit.row["active"]), fit.mean.device)
    # In the text's order, since to sort the features afterwards would take a copy of them.
    batches = length_batches([cut.size for cut in cuts], budget, range(len(cuts)), padding=2**62)
    features, random, bar = [], [], progress(len(wanted), fit.dictionary.name, "words")
    vectors, rows = np.empty((wanted.sum(), width), np.float32), wanted.cumsum() - 1
    with bar, within_memory(fit.row["model"]):
        for batch in batches:
            some, own = cuts[batch[0] : batch[-1] + 1], slice(*firsts[[batch[0], batch[-1] + 1]])
            (pieces,), pool = piece_vectors(windows, some, [fit.site]), _pooling(some, pooling)
            features.append(pool @ _encoded(fit.dictionary.encode, pieces, fit.size))
            if not (pieces.isfinite().all() and np.isfinite(features[-1].data).all()):
                raise UdlensError(
                    f"{windows.backbone.name} or {fit.dictionary.name} gives NaN or infinity for "
                    "some words; check their weights and precision"
                )
            bar.update(pool.shape[0])
            pool = pool[wanted[own]]
            needed = np.unique(pool.indices)
            pool, pieces = pool[:, needed], pieces[to_device(needed, pieces.device).long()]
            random.append(pool @ _encoded(encode_randomly, pieces, fit.size))
            vectors[rows[own][wanted[own]]] = pool @ pieces.cpu().numpy()
    whole = sparse.vstack(features, format="csr")
    features.clear()
    if (whole.data < 0).any():
        whole.data[(whole.power(3).sum(0) < 0)[whole.indices]] *= -1
    return Read(whole, sparse.vstack(random, format="csr"), vectors, rows)
