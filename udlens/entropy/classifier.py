"""A small network that gives each step a distribution over its legal outcomes.

Its figure is subtracted in every run on a treebank, so it must not depend on the caller: it draws
from a generator of its own, and works on one CPU thread whatever torch's modes are.
"""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load, save
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import linear, relu

from udlens._util import fitting
from udlens._util.files import cache_dir, cached_bytes
from udlens.entropy.steps import Steps

log = logging.getLogger(__name__)

#: Part of the cache key. Raise it with any change to this package that changes a figure.
VERSION = 2
#: A larger training set is sampled down to about this many words.
MAX_WORDS = 300_000

_HIDDEN = 128
_DROPOUT = 0.3
_LEARNING_RATE = 0.005
_WEIGHT_DECAY = 0.4
_DECAY_EPOCH = 200  # updates; longer epochs get less decay, in proportion
_BATCH = 256
_MAX_EPOCHS = 16
_MIN_UPDATES, _MAX_UPDATES = 60, 10_000
_PATIENCE = 3
_MIN_GAIN = 3e-4  # nats a step
_SCORED_AT_ONCE = 4096

Weights = dict[str, Tensor]


class ActionClassifier:
    """Outcomes are numbered group by group, and a step allows or bars each group as a whole."""

    def __init__(self, weights: dict[str, np.ndarray], group_sizes: Sequence[int]) -> None:
        # In double precision, a sentence's loss does not depend on its neighbours in a batch.
        self._weights = {name: torch.from_numpy(w.astype(float)) for name, w in weights.items()}
        self._group_sizes = group_sizes

    def widened(self, steps: Steps) -> "ActionClassifier":
        """A copy trained further on steps that have more features after the present ones."""
        start = {name: w.numpy().astype(np.float32) for name, w in self._weights.items()}
        added = steps.features.shape[1] - len(start["features"])
        start["features"] = np.pad(start["features"], ((0, added), (0, 0)))
        return ActionClassifier(fit(steps, self._group_sizes, start), self._group_sizes)

    def loss(self, steps: Steps, sentences: int) -> np.ndarray:
        """[sentence]: -log p of its choices."""
        with _isolated():
            losses = _score(self._weights, steps, _groups(self._group_sizes))
        return np.bincount(steps.owner, losses, minlength=sentences).astype(float)


class Fitting:
    """All that one classifier is fitted from. It can be sent to another process.

    `steps` makes the steps of `train`, whose sentences have so many `words`. `kind` and `train`
    are the key of its entry in the cache, as JSON.
    """

    def __init__(
        self,
        kind: str,
        train: list[Any],
        words: int,
        group_sizes: Sequence[int],
        steps: Callable[[list[Any], np.random.Generator], Steps],
    ) -> None:
        self._train, self.words, self._group_sizes, self._steps = train, words, group_sizes, steps
        key = hashlib.sha256(json.dumps([{kind: train}, list(group_sizes)]).encode()).hexdigest()
        self.file = cache_dir() / "entropy" / f"{key[:32]}-v{VERSION}" / "weights.safetensors"

    def classifier(self) -> ActionClassifier:
        """It is fitted now, unless the cache has it."""
        return ActionClassifier(load(cached_bytes(self.file, self._fitted)), self._group_sizes)

    def _fitted(self) -> bytes:
        log.info("Fitting the model of H(Y), once for this training set")
        return save(fit(self._steps(self._train, np.random.default_rng(0)), self._group_sizes))


def sample(lengths: Sequence[int]) -> list[int]:
    """The numbers of the sentences to fit on."""
    order = np.random.default_rng(0).permutation(len(lengths))
    return sorted(order[np.cumsum(np.take(lengths, order)) <= MAX_WORDS].tolist())


def fit(
    steps: Steps, group_sizes: Sequence[int], start: dict[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """A running average of the weights, as it stood when it did best on held-out steps."""
    rng, groups = np.random.default_rng(0), _groups(group_sizes)
    order = rng.permutation(len(steps))
    held = min(math.ceil(len(steps) / 12), 12_000)
    held_out, train = steps[order[:held]], steps[order[held:]]
    start = start or _initial_weights(train, group_sizes, rng)
    if not len(train):
        return start
    epoch = len(train) // _BATCH
    check_every = min(max(epoch, 15), 500)
    updates = min(max(_MAX_EPOCHS * epoch, _MIN_UPDATES), _MAX_UPDATES)
    decay = _WEIGHT_DECAY * _DECAY_EPOCH / max(epoch, _DECAY_EPOCH)

    def loss(batch: Steps) -> Tensor:
        kept = rng.random((len(batch), _HIDDEN), dtype=np.float32) >= _DROPOUT
        mask = torch.from_numpy(kept / np.float32(1 - _DROPOUT)).float()
        return _losses(weights, batch, groups, mask).mean()

    def follow(update: int) -> None:
        for name, weight in weights.items():  # over about the last fifth of the updates
            average[name].lerp_(weight.detach(), 5 / (update + 4))

    def check() -> bool:
        return best.offer(_score(average, held_out, groups).mean())

    with _isolated():
        average = {name: torch.from_numpy(w.copy()) for name, w in start.items()}
        weights = {name: w.clone().requires_grad_() for name, w in average.items()}
        best = fitting.Best(average.values(), _PATIENCE, _MIN_GAIN)
        optimizer = torch.optim.AdamW(
            weights.values(), _LEARNING_RATE, (0.9, 0.99), weight_decay=decay, fused=True
        )
        batches = islice(_batches(train, rng), updates)
        stretches = (islice(batches, check_every) for _ in range(0, updates, check_every))
        check()
        fitting.fit(optimizer, loss, stretches, after_step=follow, after_epoch=check)
        best.restore()
    return {name: w.numpy() for name, w in average.items()}


@contextmanager
def _isolated() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with fitting.trainable(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_num_threads(threads)


def _groups(sizes: Sequence[int]) -> np.ndarray:
    """[outcome]: its group."""
    return np.repeat(np.arange(len(sizes)), sizes)


def _initial_weights(
    train: Steps, group_sizes: Sequence[int], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Untrained, the network gives each outcome its smoothed frequency."""
    counts = 1 / np.repeat(group_sizes, group_sizes)
    spans, frequencies = np.unique(train.chosen, axis=0, return_counts=True)
    for (first, end), times in zip(spans, frequencies, strict=True):
        counts[first:end] += times / (end - first)
    weights = {
        "features": 0.05 * rng.standard_normal((train.features.shape[1], _HIDDEN)),
        "hidden_bias": np.zeros(_HIDDEN),
        "outcomes": np.zeros((len(counts), _HIDDEN)),
        "outcome_bias": np.log(counts / counts.mean()),
    }
    return {name: w.astype(np.float32) for name, w in weights.items()}


def _batches(train: Steps, rng: np.random.Generator) -> Iterator[Steps]:
    while True:
        for rows in np.array_split(rng.permutation(len(train)), math.ceil(len(train) / _BATCH)):
            yield train[rows]


def _losses(
    weights: Weights, steps: Steps, groups: np.ndarray, mask: Tensor | float = 1.0
) -> Tensor:
    """[step]: -log p of what was chosen."""
    summed = _SummedRows.apply(weights["features"], steps.features)
    hidden = relu(summed + weights["hidden_bias"]) * mask
    scores = linear(hidden, weights["outcomes"], weights["outcome_bias"])
    outcomes = np.arange(len(groups))
    barred = torch.from_numpy(~steps.legal[:, groups])
    chosen = torch.from_numpy((outcomes >= steps.chosen[:, :1]) & (outcomes < steps.chosen[:, 1:]))
    probability = (scores.masked_fill(barred, -torch.inf).softmax(1) * chosen).sum(1)
    return -probability.clamp(min=torch.finfo(scores.dtype).tiny).log()


class _SummedRows(torch.autograd.Function):
    """`embedding_bag` as a sparse product, whose gradient is several times faster."""

    @staticmethod
    def forward(context: Any, table: Tensor, present: csr_array) -> Tensor:
        context.present = present
        return torch.from_numpy(present @ table.detach().numpy())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(context.present.T @ gradient.numpy()), None


@torch.no_grad()
def _score(weights: Weights, steps: Steps, groups: np.ndarray) -> np.ndarray:
    losses = np.zeros(len(steps))
    for start in range(0, len(steps), _SCORED_AT_ONCE):
        rows = slice(start, start + _SCORED_AT_ONCE)
        losses[rows] = _losses(weights, steps[rows], groups).numpy()
    return losses
