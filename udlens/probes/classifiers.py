"""A classifier with one tanh layer, for thousands of classes such as stems."""

import math

import numpy as np
import torch
from torch.nn.functional import cross_entropy

_HIDDEN = 128
_BATCH = 256
_EPOCHS, _MIN_UPDATES = 8, 200
_LEARNING_RATE = 0.02


def tanh_guesses(fitted: np.ndarray, known: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """The likeliest label for each row of `scored`, by a network trained on `fitted` and `known`.

    It has a seed of its own, and leaves torch's random stream alone.
    """
    labels, classes, counts = np.unique(known, return_inverse=True, return_counts=True)
    rng, features = np.random.default_rng(0), fitted.shape[1]
    # One common scale, so that dimensions which the bottleneck has shut are not blown up again.
    mean, scale = fitted.mean(0), np.sqrt(fitted.var(0).sum()) / 4 + 1e-12
    batches = math.ceil(len(known) / _BATCH)
    epochs = max(_EPOCHS, math.ceil(_MIN_UPDATES / batches))
    initial = (
        0.2 * rng.standard_normal((features, _HIDDEN)),
        np.zeros(_HIDDEN),
        np.zeros((_HIDDEN, len(labels))),
        np.log(counts / counts.sum()),
    )
    with torch.inference_mode(False), torch.enable_grad():
        weights = [torch.tensor(w, dtype=torch.float32, requires_grad=True) for w in initial]
        inner, inner_bias, outer, outer_bias = weights

        def scores(vectors: np.ndarray) -> torch.Tensor:
            inputs = torch.from_numpy((vectors - mean) / scale).float()
            return outer_bias.addmm(inner_bias.addmm(inputs, inner).tanh(), outer)

        optimizer = torch.optim.AdamW(weights, _LEARNING_RATE, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * batches)
        for _ in range(epochs):
            for rows in np.array_split(rng.permutation(len(known)), batches):
                optimizer.zero_grad()
                cross_entropy(scores(fitted[rows]), torch.from_numpy(classes[rows])).backward()
                optimizer.step()
                schedule.step()
        parts = np.array_split(scored, len(scored) // 2000 + 1)
        return labels[np.concatenate([scores(part).argmax(1).numpy() for part in parts])]
