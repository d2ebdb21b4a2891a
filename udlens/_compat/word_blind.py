"""The arc-factored tree model behind the `h_y` of format-1 runs.

It sees positions, distances and label frequencies only, which gives about twice the entropy that
`udlens.entropy.tree_model` does. Use that one for H(Y).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from udlens.networks.biaffine import DISTANCE_BUCKETS, distance_buckets
from udlens.treebank.sentence import DEPREL, Sentence
from udlens.treebank.vocabulary import label_ids

_PLACES = 10  # the first two words, the last two, and six stretches in between
_WEIGHTS = DISTANCE_BUCKETS + 2 * _PLACES


@dataclass
class WordBlindModel:
    """An arc scores its side and distance plus its head's place; a root arc, its word's place."""

    weights: list[float]
    label_log_probabilities: list[float]

    def __post_init__(self) -> None:
        self._log_partitions: dict[int, float] = {}

    @classmethod
    def fit(cls, sentences: Sequence[Sentence], relations: Sequence[str]) -> "WordBlindModel":
        """Maximum likelihood with a unit Gaussian prior. The problem is convex and has no seed."""
        from scipy.optimize import minimize

        lengths = Counter(map(len, sentences))
        words = sum(map(len, sentences))
        features = np.concatenate([_gold_features(s.heads) for s in sentences])
        observed = torch.from_numpy(np.bincount(features, minlength=_WEIGHTS)).double()

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            with torch.inference_mode(False), torch.enable_grad():
                weights = torch.tensor(values, requires_grad=True)
                loss = weights @ weights / 2 - weights @ observed.clone()
                for length, count in lengths.items():
                    loss = loss + count * _log_partition(weights, length)
                return loss.item() / words, torch.autograd.grad(loss / words, weights)[0].numpy()

        best = minimize(
            objective,
            np.zeros(_WEIGHTS),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-12, 12)] * _WEIGHTS,
            tol=1e-6,
        )
        seen = np.array(
            label_ids(relations, (label for s in sentences for label in s.column(DEPREL)))
        )
        counts = np.bincount(seen[seen >= 0], minlength=len(relations)) + 1
        return cls(best.x.tolist(), np.log(counts / counts.sum()).tolist())

    def loss(self, heads: Sequence[int], relations: Sequence[int]) -> float:
        """-log p of one labelled tree. As in the parser, root and unseen labels cost nothing."""
        length = len(heads)
        if length not in self._log_partitions:
            self._log_partitions[length] = _log_partition(
                torch.tensor(self.weights, dtype=torch.float64), length
            ).item()
        labels = sum(
            self.label_log_probabilities[r]
            for h, r in zip(heads, relations, strict=True)
            if h > 0 and r >= 0
        )
        return (
            self._log_partitions[length]
            - float(np.take(self.weights, _gold_features(heads)).sum())
            - labels
        )


@lru_cache(maxsize=256)
def _features(length: int) -> np.ndarray:
    """[2, head position, word]: the two weights that each arc adds up."""
    place = 4 + np.arange(length) * 6 // length
    for number, word in ((3, length - 2), (2, 1), (1, length - 1), (0, 0)):
        place[np.clip(word, 0, length - 1)] = number
    places = np.empty((length + 1, length), dtype=np.int64)
    places[0], places[1:] = place, _PLACES + place[:, None]
    return np.stack([distance_buckets(length + 1)[:, 1:].numpy(), DISTANCE_BUCKETS + places])


def _gold_features(heads: Sequence[int]) -> np.ndarray:
    return _features(len(heads))[:, heads, np.arange(len(heads))].ravel()


def _log_partition(weights: Tensor, length: int) -> Tensor:
    """The plain determinant, which is well conditioned here because no arc stands far out."""
    arcs = weights[torch.from_numpy(_features(length))].sum(0).exp()
    laplacian = torch.diag(arcs[1:].sum(0)) - arcs[1:]
    return torch.linalg.slogdet(torch.cat([arcs[:1], laplacian[1:]]))[1]
