"""Linear models of two values, fitted on the device for many layers, positions and folds at once.

Each function takes `vectors` [problem, case, unit] in float64, and `signs` [problem, case], which
are 1 or -1 for the two values, and 0 for a case that only pads its problem. The work is done on
the cases' Gram matrix where they are fewer than the units, as they mostly are.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from udlens._util.devices import at_once
from udlens._util.transfers import to_device

Fit = Callable[[Tensor, Tensor], Sequence[Tensor]]

#: What a fit holds for each number of its vectors: eight copies in float64.
_BYTES = 64
#: As scikit-learn's `C`, for vectors whose variance over all units is 1.
_LOGISTIC_C = 30
_NEWTON_STEPS = 12
_PENALTIES = np.logspace(-3, 5, 17)
TINY = 1e-30


def for_each_fold(
    fit: Fit,
    vectors: Tensor,
    cases: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
) -> list[Tensor]:
    """What `fit` gives, as [..., fold, ...] in float32, from `vectors` [..., case, unit].

    Each fold has its `cases`, and a label of 0 or 1 for each of those.
    """
    padded = np.zeros((2, len(cases), max(map(len, cases))), np.int64)
    for fold, (own, known) in enumerate(zip(cases, labels, strict=True)):
        padded[:, fold, : len(own)] = own, 2 * known - 1
    (rows, signs), flat = to_device(padded, vectors.device), vectors.flatten(0, -3)
    problems = torch.arange(len(flat) * len(cases), device=vectors.device)
    size = at_once(_BYTES * rows.shape[1] * flat.shape[2], vectors.device, cpu_bytes=2**27)
    found = []
    for part in problems.split(size):
        sites, folds = part // len(cases), part % len(cases)
        found.append(fit(flat[sites[:, None], rows[folds]].double(), signs[folds].double()))
    shape = (*vectors.shape[:-2], len(cases))
    return [torch.cat(parts).float().unflatten(0, shape) for parts in zip(*found, strict=True)]


def mean(values: Tensor, weights: Tensor) -> Tensor:
    """[problem, 1, unit]."""
    return (weights / weights.sum(1, keepdim=True))[:, None] @ values


def gram(vectors: Tensor) -> Tensor:
    """The smaller of the two products of the vectors with themselves."""
    return vectors @ vectors.mT if _are_few(vectors) else vectors.mT @ vectors


def _are_few(vectors: Tensor) -> bool:
    return vectors.shape[1] < vectors.shape[2]


def ridge(vectors: Tensor, targets: Tensor, penalty: Tensor | float) -> Tensor:
    """[problem, unit]: least squares with no intercept, and a penalty on the squared weights."""
    square, targets = gram(vectors), targets[..., None]
    square.diagonal(dim1=1, dim2=2).add_(penalty)
    factor = torch.linalg.cholesky_ex(square).L  # which, unlike `cholesky`, reads nothing back
    solved = targets if _are_few(vectors) else vectors.mT @ targets
    solved = torch.linalg.solve_triangular(factor, solved, upper=False)
    solved = torch.linalg.solve_triangular(factor.mT, solved, upper=True)
    return (vectors.mT @ solved if _are_few(vectors) else solved)[..., 0]


def logistic_direction(vectors: Tensor, signs: Tensor) -> tuple[Tensor]:
    """[problem, unit]: a logistic regression's weights, by Newton's method."""
    given = signs.abs()
    vectors = vectors - mean(vectors, given)
    vectors /= mean(vectors.square(), given).sum(2, keepdim=True).sqrt() + 1e-12
    weights, scores = torch.zeros_like(vectors[:, 0]), torch.zeros_like(signs)
    strides = 0.5 ** torch.arange(8, device=signs.device, dtype=signs.dtype)[:, None, None]
    for _ in range(_NEWTON_STEPS):
        wrong = (-signs * scores).sigmoid()
        curvature = (wrong * (1 - wrong)).clamp(min=1e-12)
        targets, trust = scores + signs * wrong / curvature, given * curvature
        centred, level = vectors - mean(vectors, trust), mean(targets[..., None], trust)[:, 0]
        root = trust.sqrt()
        aim = ridge(centred * root[..., None], (targets - level) * root, 1 / _LOGISTIC_C)
        # The whole step may overshoot, so the best of several lengths is taken.
        tried = weights + strides * (aim - weights)
        reached = scores + strides * ((centred @ aim[..., None])[..., 0] + level - scores)
        penalties = tried.square().sum(2) / (2 * _LOGISTIC_C)
        losses = (given * softplus(-signs * reached)).sum(2) + penalties
        best = losses.argmin(0)[None, :, None]
        weights, scores = (each.take_along_dim(best, 0)[0] for each in (tried, reached))
    return (weights,)


def ridge_classifier(vectors: Tensor, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A centre and weights, [problem, unit], and the score at that centre, [problem].

    It is least squares on standardised units, with both values weighted alike. That whitens the
    vectors, as far as leaving one out at a time shows that the data allow.
    """
    given, count = signs.abs(), signs.abs().sum(1, keepdim=True)
    balance = given * count / (count + signs * signs.sum(1, keepdim=True))
    plain = mean(vectors, given)
    spread = mean((vectors - plain).square(), given).sqrt()
    scale = torch.where(spread > 1e-12 * plain.abs(), spread, 1)
    centre, level = mean(vectors, balance), mean(signs[..., None], balance)
    root = balance.sqrt()[..., None]
    vectors, targets = (vectors - centre) / scale * root, (signs[..., None] - level) * root
    variances, axes = torch.linalg.eigh(gram(vectors))
    variances = variances.clamp(min=0)[..., None]
    components = axes * variances.mT.sqrt() if _are_few(vectors) else vectors @ axes
    penalties = to_device(_PENALTIES, vectors.device)
    shrinking = 1 / (variances + penalties)
    # [problem, case, penalty].
    errors = targets - components @ (shrinking * (components.mT @ targets))
    leverage = components.square() @ shrinking + (balance / balance.sum(1, keepdim=True))[..., None]
    best = (errors / (1 - leverage)).square().sum(1, keepdim=True).argmin(2, keepdim=True)
    weights = (errors / penalties).take_along_dim(best, 2).mT @ vectors / scale
    return centre[:, 0], weights[:, 0], level[:, 0, 0]
