"""Information estimates, in nats."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy


def label_entropy(labels: Sequence | np.ndarray) -> float:
    return float(entropy(np.unique(labels, return_counts=True)[1]))


def retained_by_counts(tags: Sequence | np.ndarray, labels: Sequence | np.ndarray) -> float:
    """I(tags; labels) / H(labels); NaN if the labels do not vary."""
    from sklearn.metrics import mutual_info_score

    total = label_entropy(labels)
    return mutual_info_score(tags, labels) / total if total > 0 else float("nan")


def retained_by_classifier(log_probabilities: np.ndarray, labels: Sequence | np.ndarray) -> float:
    """An estimate of the same share, from the held-out log-probability of each true label."""
    total = label_entropy(labels)
    return max(0.0, 1 + float(log_probabilities.mean()) / total) if total > 0 else float("nan")
