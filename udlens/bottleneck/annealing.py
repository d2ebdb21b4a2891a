"""Deterministic annealing."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, softmax

from udlens.stats.information import entropy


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
