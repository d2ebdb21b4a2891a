"""Classifiers of single words. Each learns `known` labels from `fitted` vectors, [word, feature].

None of them touches torch's random stream.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.devices import own_random_state
from udlens._util.fitting import falling_over, fit, trainable
from udlens._util.products import product
from udlens._util.transfers import to_device
from udlens.networks.perceptron import Perceptron

#: From `fitted`, `known` and `scored` to the likeliest label for each row of `scored`.
Classifier = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
Scaler = Callable[[np.ndarray], np.ndarray]

_HIDDEN = 128
_BATCH = 256
_EPOCHS, _MIN_UPDATES = 8, 200
_LEARNING_RATE = 0.02
_SCORED_AT_ONCE = 2000


def commonest(labels: np.ndarray) -> str:
    return Counter(labels.tolist()).most_common(1)[0][0]


def scaler(fitted: np.ndarray, variance: float) -> Scaler:
    """What centres vectors, and gives `fitted` this variance over all features together.

    The features share one scale, so that those which a bottleneck has shut are not blown up again.
    """
    mean, scale = fitted.mean(0), np.sqrt(fitted.var(0).sum() / variance) + 1e-12
    return lambda vectors: (vectors - mean) / scale


def _in_parts(guess: Callable[[np.ndarray], np.ndarray], scored: np.ndarray) -> np.ndarray:
    """With thousands of labels, the scores of all words at once would fill the memory."""
    parts = np.array_split(scored, len(scored) // _SCORED_AT_ONCE + 1)
    return np.concatenate([guess(part) for part in parts])


def svm_guesses(fitted: np.ndarray, known: np.ndarray, scored: np.ndarray) -> np.ndarray:
    from sklearn.svm import SVC

    return SVC(kernel="rbf").fit(fitted, known).predict(scored)


def tag_guesses(fitted: np.ndarray, known: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """For discrete tags: the commonest label of each."""
    tags = fitted.argmax(1)
    best = [
        commonest(known[tags == tag] if (tags == tag).any() else known)
        for tag in range(fitted.shape[1])
    ]
    return np.array(best)[scored.argmax(1)]


def discriminant(fitted: Tensor, classes: np.ndarray, penalty: Tensor) -> tuple[Tensor, Tensor]:
    """Gaussian classes with one shared covariance: weights [feature, class], and offsets.

    Each class from 0 up has a word. `penalty` is added to each feature's variance.
    """
    counts = np.bincount(classes).astype(np.float32)
    ids, sizes = to_device(classes, fitted.device), to_device(counts, fitted.device)
    centres = fitted.new_zeros(len(counts), fitted.shape[1]).index_add_(0, ids, fitted)
    centres /= sizes[:, None]
    residuals = fitted - centres[ids]
    within = product(residuals.T, residuals).double() / max(1, len(classes) - len(counts))
    within.diagonal().add_(penalty + 1e-12)
    weights = torch.linalg.solve_ex(within, centres.T.double()).result.float()
    return weights, sizes.log() - (centres * weights.T).sum(1) / 2


def discriminant_guesses(fitted: np.ndarray, known: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """A closed form, even for thousands of stems.

    Scikit-learn's version fits a covariance for each class, which at this size takes minutes.
    """
    labels, classes = np.unique(known, return_inverse=True)
    vectors = torch.from_numpy(fitted).float()
    found = discriminant(vectors, classes, 1e-3 * (vectors - vectors.mean(0)).square().mean())
    weights, offsets = (part.numpy() for part in found)
    return labels[_in_parts(lambda part: (part @ weights + offsets).argmax(1), scored)]


def tanh_guesses(fitted: np.ndarray, known: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """A network with one tanh layer, for thousands of labels such as stems."""
    labels, classes, counts = np.unique(known, return_inverse=True, return_counts=True)
    rng, scaled = np.random.default_rng(0), scaler(fitted, variance=16)
    batches = math.ceil(len(known) / _BATCH)
    epochs = max(_EPOCHS, math.ceil(_MIN_UPDATES / batches))

    def weights(values: np.ndarray) -> nn.Parameter:
        return nn.Parameter(torch.tensor(values, dtype=torch.float32).t())

    def scores(vectors: np.ndarray) -> Tensor:
        return network(torch.from_numpy(scaled(vectors)).float())

    def loss(rows: np.ndarray) -> Tensor:
        return nn.functional.cross_entropy(scores(fitted[rows]), torch.from_numpy(classes[rows]))

    with trainable(), own_random_state():
        network = Perceptron(fitted.shape[1], _HIDDEN, len(labels), rate=0.0)
        network.hidden.weight = weights(0.2 * rng.standard_normal((fitted.shape[1], _HIDDEN)))
        network.hidden.bias = weights(np.zeros(_HIDDEN))
        network.output.weight = weights(np.zeros((_HIDDEN, len(labels))))
        network.output.bias = weights(np.log(counts / counts.sum()))
        optimizer = torch.optim.AdamW(
            network.parameters(), _LEARNING_RATE, weight_decay=0.05, fused=True
        )
        shuffles = (np.array_split(rng.permutation(len(known)), batches) for _ in range(epochs))
        fit(optimizer, loss, shuffles, falling_over(epochs * batches))
        return labels[_in_parts(lambda part: scores(part).argmax(1).numpy(), scored)]


def logistic(fitted: np.ndarray, known: np.ndarray) -> tuple[Any, Scaler]:
    """A scikit-learn logistic regression, and what prepares vectors for it."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    scaled = scaler(fitted, variance=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # it is scored on other words anyway
        return LogisticRegression(C=30, max_iter=150).fit(scaled(fitted), known), scaled


def log_probabilities(
    fitted: np.ndarray, known: np.ndarray, scored: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """[word]: what a logistic regression gives to each `asked` label."""
    model, scaled = logistic(fitted, known)
    probability = (model.predict_proba(scaled(scored)) * (asked[:, None] == model.classes_)).sum(1)
    return np.log(np.maximum(probability, 1 / (len(known) + 1)))  # the floor prices unseen labels
