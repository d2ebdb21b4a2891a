"""LEACE (Belrose et al. 2023), at the strength that erases a label from vectors it has not seen.

LEACE makes two classes' means equal on the vectors that it is fitted to. Where those are fewer than
the units, it fits their noise too, and leaves a good part of the difference in any other vectors.

With two classes it reads one number off a vector, and writes along one direction. So no matrix of
unit by unit is needed. The covariance is shrunk as in the authors' `concept-erasure`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from udlens.usage.linear import TINY, gram, mean, ridge

_PARTS = 4
#: Under this correlation with the label there is nothing to erase.
_LEAST_CORRELATION = 0.01


class Eraser(NamedTuple):
    """The mean of a few erasers, each fitted without one part of the vectors."""

    #: [..., part, unit].
    centres: Tensor
    reads: Tensor
    writes: Tensor
    #: [...]: by how much the change is multiplied, to close the gap on the parts left out.
    strength: Tensor

    def __call__(self, vectors: Tensor) -> Tensor:
        amounts = ((vectors[..., None, :] - self.centres) * self.reads).sum(-1, keepdim=True)
        return vectors - self.strength[..., None] * (amounts * self.writes).sum(-2)


def fit_eraser(vectors: Tensor, signs: Tensor) -> Eraser:
    """From problems as in `linear`, in each of which half of the cases have either sign."""
    given = signs.abs()
    half = given.sum(1, keepdim=True) / 2
    count = half.clamp(max=_PARTS)
    turns = torch.where(signs < 0, (signs < 0).cumsum(1), half + (signs > 0).cumsum(1)) - 1
    gap = (signs[:, None] @ vectors).mT
    parts, taken = [], torch.zeros_like(signs)
    for part in range(_PARTS):
        out = turns % count == part
        centre, reads, writes = _leace(vectors, signs * ~out)
        taken += out * ((vectors - centre) @ reads.mT @ (writes @ gap))[..., 0]
        parts.append((centre, reads, writes * ((part < count) / count)[..., None]))
    both = torch.stack([taken, (vectors @ gap)[..., 0]], dim=2)
    along, spread = (signs[:, None] @ both), mean((both - mean(both, given)).square(), given).sqrt()
    # Where the label cannot be read, no strength closes the gap. LEACE is the least change
    # that erases, so it never needs to be larger than projecting the gap's direction out.
    share = torch.maximum(*(two[:, 0, 0] / two[:, 0, 1] for two in (along, spread)))
    centres, reads, writes = (torch.cat(each, dim=1) for each in zip(*parts, strict=True))
    return Eraser(centres, reads, writes, share.reciprocal().nan_to_num(0, posinf=0))


def _leace(vectors: Tensor, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, what reads and what writes, each as [problem, 1, unit]."""
    given, units = signs.abs(), vectors.shape[2]
    centre, count = mean(vectors, given), given.sum(1, keepdim=True)
    vectors = (vectors - centre) * given[..., None]
    labels = signs - given * signs.sum(1, keepdim=True) / count
    square = gram(vectors) / count[..., None]
    trace = square.diagonal(dim1=1, dim2=2).sum(1, keepdim=True)
    energy = square.square().sum(2).sum(1, keepdim=True)
    # The covariance is this share of the sample's, and for the rest an even one of the same trace.
    share = (1 - trace**2 / count / (energy - trace**2 / units)).nan_to_num(0).clamp(1e-6, 1)
    penalty = ((1 - share) * trace / units * count / share).clamp(min=TINY)
    writes = labels[:, None] @ vectors / (count - 1)[..., None]
    reads = (ridge(vectors, labels, penalty) * count / (count - 1) / share)[:, None]
    explained = reads @ writes.mT
    return centre, torch.where(explained > _LEAST_CORRELATION**2, reads / explained, 0), writes
