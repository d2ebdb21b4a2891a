"""The distribution over single-root, non-projective trees.

One batched determinant and one inverse give every sentence's log partition and arc probabilities,
in the same few operations at any length. The inverse also tells how much rounding has cost. The
sentences where that is too much go to `elimination`, and asking which they are is the only time
that a GPU is waited for. A training step must ask before it moves the weights. Whatever can be
computed a second time may ask later, through `checked_later`.

Scores are [sentence, head position, dependent position], with position 0 the root.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from udlens._util.staggering import Job
from udlens._util.transfers import to_device, to_host
from udlens.networks.elimination import eliminate

T = TypeVar("T")

_NO_ARC = -1e9
_LARGEST_CPU_BATCHED = 64
_ROUNDING = torch.finfo(torch.float64).eps
#: The error allowed in a log partition or a probability. Float32 scores bring more than 1e-6 along.
_FLOAT64_TOLERANCE, _FLOAT32_TOLERANCE = 1e-10, 1e-6
#: Inside `checked_later`: for each call so far, what gives the lengths of its doubtful sentences.
_unchecked: ContextVar[list[Callable[[], Tensor]] | None] = ContextVar("unchecked", default=None)


def _masked(scores: Tensor, lengths: Tensor) -> Tensor:
    """Float64 scores in which each padding position can only be a leaf of word 1, at no cost."""
    position = torch.arange(scores.shape[1], device=scores.device)
    real = position <= lengths[:, None]
    allowed = real[:, :, None] & real[:, None, :] & (position[:, None] != position) & (position > 0)
    leaf = (position == 1)[:, None] & ~real[:, None, :]
    masked = scores.to(torch.float64, copy=True).clamp_(min=_NO_ARC)
    return masked.masked_fill_(~allowed, _NO_ARC).masked_fill_(leaf, 0.0)


def _agreeing(scores: Tensor, heads: Tensor) -> Tensor:
    """`_masked` scores in which a tree that contradicts a known head has no weight.

    An arc is lowered by just more than any tree could gain from it, since `_NO_ARC` would cost
    the elimination seven digits. A known root keeps its arcs from words, and bars the other roots.
    """
    position = torch.arange(scores.shape[1], device=scores.device)
    is_root = heads == 0
    barred = (heads > 0)[:, None, :] & (position[:, None] != heads[:, None, :])
    barred[:, 0] |= is_root.any(1, keepdim=True) & ~is_root
    largest = scores.abs().masked_fill_(scores <= _NO_ARC, 0.0).amax(1)
    gain = (2 * largest + 50).sum(1)  # 50 nats a word also outweigh the number of trees
    return scores - barred * gain[:, None, None]


def _factor(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """LU factors and row swaps, singular or not.

    After `torch.set_num_threads`, MKL hangs on a batch of matrices that it would use threads for.
    """
    if matrices.is_cpu and matrices.shape[1] > _LARGEST_CPU_BATCHED:
        factors, swaps, _ = zip(*map(torch.linalg.lu_factor_ex, matrices), strict=True)
        return torch.stack([f.mT for f in factors]).mT, torch.stack(swaps)  # by column, as LAPACK
    return torch.linalg.lu_factor_ex(matrices)[:2]


def _determinant(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The log partition, the arc probabilities, and each sentence's estimated error.

    This is the Laplacian of Koo et al. (2007), whose first row holds the root's arcs. Each word's
    arcs from words are scaled to a maximum of 1, and then the root's arcs are, apart from them.
    """
    from_words, from_root = scores[:, 1:, 1:], scores[:, 0, 1:]
    word_shift = from_words.amax(1)
    # A sentence of one word has no arcs from words.
    word_shift = torch.where(word_shift > _NO_ARC, word_shift, from_root)
    root_shift = (from_root - word_shift).amax(1, keepdim=True)
    weights = (from_words - word_shift[:, None]).exp_()
    root_weights = (from_root - word_shift - root_shift).exp_()

    laplacian = torch.diag_embed(weights.sum(1)).sub_(weights)
    laplacian[:, 0] = root_weights
    factors, swaps = _factor(laplacian)
    log_determinant = factors.diagonal(dim1=1, dim2=2).abs().log().sum(1)
    identity = torch.eye(laplacian.shape[1], dtype=scores.dtype, device=scores.device)
    # The derivative of the log determinant by each entry: the inverse, transposed. It is solved
    # for as such, so that the two entries subtracted below share a column, and their errors.
    slope = torch.linalg.lu_solve(factors, swaps, identity.expand_as(factors), adjoint=True)
    condition = torch.maximum(slope.amax((1, 2)), -slope.amin((1, 2))) * laplacian.shape[1]

    marginals = torch.zeros_like(scores)
    marginals[:, 0, 1:] = root_weights * slope[:, 0]
    slope[:, 0] = 0  # the first row holds no arcs from words
    diagonal = slope.diagonal(dim1=1, dim2=2).clone()
    torch.mul(weights, slope.neg_().add_(diagonal[:, None]), out=marginals[:, 1:, 1:])
    log_z = log_determinant + word_shift.sum(1) + root_shift[:, 0]
    return log_z, marginals.clamp_(0, 1), _ROUNDING * condition


@torch.no_grad()
def _solve(scores: Tensor, lengths: Tensor, heads: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The log partition and arc probabilities of the trees that agree with `heads`."""
    tolerance = _FLOAT64_TOLERANCE if scores.dtype == torch.float64 else _FLOAT32_TOLERANCE
    masked = _masked(scores, lengths)
    if heads is not None:
        masked = _agreeing(masked, heads)
    log_z, marginals, error = _determinant(masked)
    trusted = error <= tolerance  # which NaN is not
    doubtful_lengths = _read(lengths.masked_fill(trusted, 0))
    doubtful = [row for row, length in enumerate(doubtful_lengths) if length]
    if doubtful:
        rows = to_device(torch.tensor(doubtful, device="cpu"), scores.device)
        kept = slice(max(doubtful_lengths) + 1)
        log_z[rows], exact = eliminate(masked[rows, kept, kept])
        marginals.index_fill_(0, rows, 0.0)
        marginals[rows, kept, kept] = exact
    real = torch.arange(scores.shape[1], device=scores.device) <= lengths[:, None]
    return log_z, marginals.masked_fill_(~real[:, None, :], 0.0)


def _read(lengths: Tensor) -> list[int]:
    if lengths.is_meta:
        return []
    if lengths.is_cpu or (unchecked := _unchecked.get()) is None:
        return lengths.tolist()
    unchecked.append(to_host(lengths))
    return []


def checked_later(compute: Callable[[], T]) -> Job[T]:
    """What `compute` gives, with no wait for its trees. If any was doubtful, it is called again."""
    unchecked: list[Callable[[], Tensor]] = []
    token = _unchecked.set(unchecked)
    try:
        result = compute()
    finally:
        _unchecked.reset(token)
    yield
    return compute() if any(lengths().any() for lengths in unchecked) else result


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, lengths: Tensor, heads: Tensor | None) -> Tensor:
        log_z, marginals = _solve(scores, lengths, heads)
        ctx.save_for_backward(marginals)
        return log_z

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient[:, None, None] * ctx.saved_tensors[0], None, None


def log_partition(scores: Tensor, lengths: Tensor) -> Tensor:
    """[sentence], in float64: the log of the summed weight of all single-root trees."""
    return _LogPartition.apply(scores, lengths, None)


def log_probability(scores: Tensor, lengths: Tensor, heads: Tensor) -> Tensor:
    """[sentence], in float64: the log of the probability that a tree agrees with `heads`.

    `heads` is [sentence, position], and is below 0 where unknown, at the root and in the padding.
    """
    both = torch.cat([heads, torch.full_like(heads, -1)])
    agreeing, every = _LogPartition.apply(scores.repeat(2, 1, 1), lengths.repeat(2), both).chunk(2)
    return agreeing - every


def arc_marginals(scores: Tensor, lengths: Tensor) -> Tensor:
    """The probability of each arc, shaped like `scores`. Padding has none."""
    return _solve(scores, lengths)[1]
