"""Information estimates, in nats."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr


def entropy(counts: np.ndarray) -> float:
    return float(entr(counts / counts.sum()).sum())


def label_entropy(labels: Sequence | np.ndarray) -> float:
    return entropy(np.unique(np.asarray(labels), axis=0, return_counts=True)[1])


def mutual_information(first: Sequence | np.ndarray, second: Sequence | np.ndarray) -> float:
    """The plug-in estimate from counts of paired labels."""
    pairs = np.column_stack(
        [np.unique(np.asarray(labels), return_inverse=True)[1] for labels in (first, second)]
    )
    return max(0.0, label_entropy(first) + label_entropy(second) - label_entropy(pairs))


def retained_by_counts(tags: Sequence | np.ndarray, labels: Sequence | np.ndarray) -> float:
    """I(tags; labels) / H(labels); NaN if the labels do not vary."""
    total = label_entropy(labels)
    return mutual_information(tags, labels) / total if total > 0 else float("nan")


def retained_by_classifier(log_probabilities: np.ndarray, labels: Sequence | np.ndarray) -> float:
    """An estimate of the same share, from the held-out log-probability of each true label."""
    total = label_entropy(labels)
    return max(0.0, 1 + float(log_probabilities.mean()) / total) if total > 0 else float("nan")
