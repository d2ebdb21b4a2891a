"""The distribution over single-root, non-projective trees.

The Matrix-Tree determinant is taken by Gaussian elimination in log space. Each pivot is a sum of
arc weights and no step subtracts, so it holds where a plain determinant cancels: when the best
heads form a cycle by a wide margin. Nothing branches on a value, so a GPU is never waited for.

Scores are [sentence, head position, dependent position], with position 0 the root.
"""

from typing import Any

import torch
from torch import Tensor

_NO_ARC = -1e9


def _masked(scores: Tensor, lengths: Tensor) -> Tensor:
    """Float64 scores in which each padding position can only be a leaf of word 1, at no cost."""
    position = torch.arange(scores.shape[1], device=scores.device)
    real = position <= lengths[:, None]
    allowed = real[:, :, None] & real[:, None, :] & (position[:, None] != position) & (position > 0)
    leaf = (position == 1)[:, None] & ~real[:, None, :]
    return scores.double().masked_fill(~allowed, _NO_ARC).masked_fill(leaf, 0.0)


def _eliminate(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Remove words from the last to the second, routing the paths through each onto direct arcs.

    Row and column k keep the scores that they had when word k was removed, as in an LU factor.
    """
    reduced = scores.clone()
    pivots = scores.new_zeros(scores.shape[:2])
    for k in range(scores.shape[1] - 1, 1, -1):
        pivots[:, k] = reduced[:, 1:k, k].logsumexp(1)
        through = (reduced[:, :k, k] - pivots[:, k, None])[:, :, None] + reduced[:, k, None, :k]
        rest = reduced[:, :k, :k]
        torch.logaddexp(rest, through, out=rest)
    return reduced, pivots


def _marginals(scores: Tensor, reduced: Tensor, pivots: Tensor) -> Tensor:
    """Undo the elimination: share each reduced arc's probability among the paths summed into it."""
    usage = torch.zeros_like(scores)
    usage[:, 0, 1] = 1
    for k in range(2, scores.shape[1]):
        entering = reduced[:, :k, k] - pivots[:, k, None]
        through = entering[:, :, None] + reduced[:, k, None, :k]
        flow = through.sub_(reduced[:, :k, :k]).exp_().mul_(usage[:, :k, :k])
        usage[:, k, :k] = flow.sum(1)
        inflow = flow.sum(2)
        inflow[:, 1:] += entering[:, 1:].exp() * (1 - inflow.sum(1, keepdim=True))
        usage[:, :k, k] = inflow
    return (usage * (scores - reduced).exp()).clamp(0, 1)


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        reduced, pivots = _eliminate(scores)
        ctx.save_for_backward(scores, reduced, pivots)
        return pivots.sum(1) + reduced[:, 0, 1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient[:, None, None] * _marginals(*ctx.saved_tensors)


def log_partition(scores: Tensor, lengths: Tensor) -> Tensor:
    """[sentence], in float64: the log of the summed weight of all single-root trees."""
    return _LogPartition.apply(_masked(scores, lengths))


@torch.no_grad()
def arc_marginals(scores: Tensor, lengths: Tensor) -> Tensor:
    """The probability of each arc, shaped like `scores`. Padding has none."""
    masked = _masked(scores, lengths)
    real = torch.arange(scores.shape[1], device=scores.device) <= lengths[:, None]
    return _marginals(masked, *_eliminate(masked)) * real[:, None, :]
