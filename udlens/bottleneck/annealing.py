"""Deterministic annealing: a tree of tags that grows as beta falls.

A round splits every cluster in two, lowers beta, trains until the dev objective has converged, and
merges the pairs that have stayed together. These are its decisions; the caller does the training.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from scipy.special import entr, softmax
from scipy.stats import entropy
from torch.optim import Optimizer

from udlens._util.errors import UdlensError, require_at_least, require_fraction, require_positive
from udlens._util.fitting import eval_mode
from udlens.bottleneck.clusters import Clusters
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.tags import encoded_batches
from udlens.data.examples import ParserExamples

MergeRule = Literal["information", "gap"]

SAMPLE_WORDS = 20_000
MERGE_THRESHOLDS = {"information": 0.004, "gap": 0.01}


@dataclass(frozen=True)
class Separation:
    """How far the two halves of a split cluster have come apart."""

    share: float  # the first half's part of the pair's mass
    information: float  # nats a word of I(X;T) that merging them would lose
    gap: float  # the largest |p(a|x) - p(b|x)| on any token


def separation(log_probabilities: np.ndarray, first: int, second: int) -> Separation:
    """From log p(t|x) as [word, cluster]."""
    pair = log_probabilities[:, [first, second]].astype(np.float64)
    joint = softmax(pair)  # over words and halves at once
    remaining = joint.sum(1) @ entr(softmax(pair, axis=1)).sum(1)
    mass = np.exp(pair).sum(1).mean()
    gap = np.abs(np.diff(np.exp(pair))).max()
    information = max(0.0, mass * (entropy(joint.sum(0)) - remaining))
    return Separation(float(joint[:, 0].sum()), float(information), float(gap))


@torch.no_grad()
def cluster_log_probabilities(network: ParserNetwork, train: ParserExamples) -> np.ndarray:
    """[word, cluster]: log p(t|x) on a fixed sample of train, with dropout off."""
    with eval_mode(network):
        batches = encoded_batches(network, train, SAMPLE_WORDS)
        return torch.cat([code.value for _, code in batches]).cpu().numpy()


@dataclass
class Round:
    """Where the loop stands. A checkpoint holds this, so a run resumes inside a round."""

    beta: float
    number: int = 0
    phase: str = "settling"  # then "due" to split, "training", "settling" again, or "finished"
    pairs: list[list[int]] = field(default_factory=list)
    merges: int = 0
    validations: int = 0
    stale: int = 0
    best: float = math.inf
    log: list[dict[str, float]] = field(default_factory=list)


@dataclass(eq=False)
class Annealer:
    """`callbacks.Annealing` says when each step is taken, and describes the options."""

    beta_start: float = 1.6
    beta_min: float = 0.01
    alpha: float = 2.0
    max_clusters: int | None = None
    perturbation: float = 1.0
    min_share: float = 0.005
    tolerance: float = 0.01
    patience: int = 1
    max_round_epochs: int = 3
    merge_rule: MergeRule = "information"
    merge_threshold: float | None = None

    def __post_init__(self) -> None:
        require_positive(beta_start=self.beta_start, beta_min=self.beta_min)
        require_at_least(
            0,
            perturbation=self.perturbation,
            tolerance=self.tolerance,
            merge_threshold=self.merge_threshold,
        )
        require_at_least(
            1,
            max_clusters=self.max_clusters,
            patience=self.patience,
            max_round_epochs=self.max_round_epochs,
        )
        require_fraction(min_share=self.min_share)
        if not self.alpha > 1 or self.beta_min > self.beta_start:
            raise UdlensError(
                "beta must fall: give --anneal.alpha above 1, and beta_min no higher than "
                "beta_start"
            )
        usual = MERGE_THRESHOLDS[self.merge_rule]
        self._threshold = usual if self.merge_threshold is None else self.merge_threshold
        self.round = Round(self.beta_start)

    def grow(self, clusters: Clusters) -> None:
        """Name the bottleneck whose tags are to be split and merged."""
        if (self.max_clusters or 0) > clusters.size:
            raise UdlensError(
                f"max_clusters is above the bottleneck's {clusters.size} places; "
                "raise --model.bottleneck.size"
            )
        self.clusters, self.cap = clusters, self.max_clusters or clusters.size

    def worth_splitting(self, log_probabilities: np.ndarray) -> list[int]:
        """The heaviest clusters first, and no more of them than there is room for."""
        mass, paths = np.exp(log_probabilities).mean(0), self.clusters.paths
        heavy = sorted((c for c in paths if mass[c] >= self.min_share), key=lambda c: -mass[c])
        return heavy[: self.cap - len(paths)]

    def split(self, chosen: Sequence[int], optimizer: Optimizer, seed: int) -> None:
        """Begin the next round, at its lower beta."""
        noise, beta = torch.Generator().manual_seed(seed), self.round.beta / self.alpha
        self.round = Round(beta, self.round.number + 1, "training", log=self.round.log)
        for cluster in chosen:
            sibling = self.clusters.split(cluster, beta, self.perturbation, noise)
            self.round.pairs.append([cluster, sibling])
            self._drop_momentum(optimizer, cluster, sibling)

    def converged(self, objective: float) -> bool:
        """Note a validation's objective, and say whether this round has trained enough."""
        state = self.round
        state.validations += 1
        state.stale = 0 if objective < state.best - self.tolerance else state.stale + 1
        state.best = min(state.best, objective)
        return state.stale >= self.patience or state.validations >= self.max_round_epochs

    def separations(self, log_probabilities: np.ndarray) -> list[Separation]:
        return [separation(log_probabilities, *pair) for pair in self.round.pairs]

    def merge(self, separations: Sequence[Separation], optimizer: Optimizer) -> None:
        """Undo this round's splits whose halves have not come apart."""
        for (cluster, sibling), apart in zip(self.round.pairs, separations, strict=True):
            if getattr(apart, self.merge_rule) <= self._threshold:
                self.clusters.merge(cluster, sibling, apart.share)
                self._drop_momentum(optimizer, cluster, sibling)
                self.round.merges += 1
        self.round.phase = "settling"

    def end_round(self) -> bool:
        """True if it was the last."""
        full = len(self.clusters.paths) >= self.cap
        last = full or self.round.beta / self.alpha < self.beta_min * (1 - 1e-9)
        self.round.phase = "finished" if last else "due"
        return last

    def _drop_momentum(self, optimizer: Optimizer, cluster: int, sibling: int) -> None:
        """The gradient's scale is kept: at zero, Adam would leap."""
        for parameter in (*self.clusters.cluster_weights, *self.clusters.cluster_logits):
            if moments := optimizer.state.get(parameter):
                moments["exp_avg"][cluster] = moments["exp_avg"][sibling] = 0
                moments["exp_avg_sq"][sibling] = moments["exp_avg_sq"][cluster]
