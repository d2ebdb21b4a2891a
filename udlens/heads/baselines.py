"""The probe with no input: label frequencies, and for a head its side and distance.

It is fitted exactly, and every other probe learns a correction to it.
"""

from collections import Counter

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from udlens.networks.biaffine import DISTANCE_BUCKETS, distance_buckets

_SMOOTHING = 0.5
_SCALING_ROUNDS = 200


def label_baseline(ids: np.ndarray, size: int) -> Tensor:
    """[label]: log-frequencies, leaving out ids below 0."""
    counts = torch.from_numpy(np.bincount(ids[ids >= 0], minlength=size)) + _SMOOTHING
    return (counts / counts.sum()).log().float()


def distance_baseline(heads: np.ndarray, lengths: list[int]) -> Tensor:
    """[bucket]: the scores under which the known heads are likeliest, by iterative scaling."""
    buckets = distance_buckets(max(lengths) + 1)
    chosen = torch.full((DISTANCE_BUCKETS,), _SMOOTHING, dtype=torch.float64)
    places: Counter[tuple[int, int]] = Counter()
    for sentence in np.split(heads, np.cumsum(lengths)[:-1]):
        words = np.flatnonzero(sentence >= 0) + 1
        chosen += buckets[sentence[words - 1], words].bincount(minlength=len(chosen))
        places.update((len(sentence), word) for word in words.tolist())
    # [place, bucket]: how many heads of each kind a word in that place could choose.
    offered = torch.zeros(len(places), DISTANCE_BUCKETS, dtype=torch.float64)
    for row, (length, word) in zip(offered, places, strict=True):
        row += one_hot(buckets[: length + 1, word], DISTANCE_BUCKETS).sum(0)
        row[buckets[word, word]] -= 1
    repeats = torch.tensor(list(places.values()), dtype=torch.float64)
    weights = torch.ones_like(chosen)
    for _ in range(_SCALING_ROUNDS):
        expected = weights * ((repeats / (offered @ weights)) @ offered)
        weights *= chosen / (expected + _SMOOTHING)
    return weights.log().float()
