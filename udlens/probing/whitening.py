"""Directions of a layer that do not depend on its axes.

Whitening alone would make every direction as loud as any other, and most are noise. So the whitened
layer is turned to the directions that covary most with a target, and each is scaled by how much it
does. With no shrinkage, any invertible linear map of the layer gives the same ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

#: What may be added to each variance before whitening, as a share of their mean.
SHRINKAGES = tuple(10 ** (power / 2) for power in range(-12, 3))
#: Of the covariance with another word's vector, against that with the covariates.
_PARTNER_WEIGHT = 0.3


@dataclass
class Moments:
    """Sums over some words, whose vectors are centred."""

    words: int
    squares: Tensor  # [unit, unit]
    #: For each target, [unit, covariate].
    covariates: list[Tensor]
    #: For each target that pairs a word with another, [unit, that word's unit].
    partners: dict[int, Tensor]

    @classmethod
    def of(
        cls, vectors: Tensor, covariates: Sequence[Tensor], partners: Sequence[Tensor | None]
    ) -> "Moments":
        def with_(others: Tensor) -> Tensor:
            return (vectors.T @ others).double()

        paired = {target: with_(own) for target, own in enumerate(partners) if own is not None}
        return cls(len(vectors), with_(vectors), [*map(with_, covariates)], paired)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.words + other.words,
            self.squares + other.squares,
            [a + b for a, b in zip(self.covariates, other.covariates, strict=True)],
            {target: own + other.partners[target] for target, own in self.partners.items()},
        )


class Whitening:
    """Fitted to some words. A `ridge` is what is added to each of their sums of squares."""

    def __init__(self, moments: Moments) -> None:
        self.moments = moments
        squares, self._axes = torch.linalg.eigh(moments.squares)
        self._squares = squares.clamp(min=0)

    def best_ridge(self, target: int, held_out: Moments) -> float:
        """The one under which least squares best predicts the covariates of other words.

        It goes by their correlation, since a probe sets its own scale.
        """
        fitted, seen = (self._axes.T @ own.covariates[target] for own in (self.moments, held_out))
        spread = (self._axes.T @ held_out.squares @ self._axes) * (fitted @ fitted.T)
        ridges = self._squares.new_tensor(SHRINKAGES) * self._squares.mean().clamp(min=1e-12)
        gains = (self._squares + ridges[:, None]).reciprocal()
        correlations = gains @ (fitted * seen).sum(1) / ((gains @ spread) * gains).sum(1).sqrt()
        return float(ridges[correlations.nan_to_num().argmax()])

    def directions(self, target: int, ridge: float, count: int) -> Tensor:
        """[unit, direction], along which the fitted vectors have a mean squared length of 1."""
        words, partners = self.moments.words, self.moments.partners.get(target)
        whiten = self._axes * ((self._squares + ridge) / words).rsqrt()
        covariance = whiten.T @ self.moments.covariates[target] / words
        shared = covariance @ covariance.T
        if partners is not None:
            between = whiten.T @ partners @ whiten / words
            shared += _PARTNER_WEIGHT * (between @ between.T + between.T @ between)
        strengths, turned = torch.linalg.eigh(shared)
        # Noise covaries a little by chance. The best of those that are left out shows how much.
        chance = strengths[-count - 1] if count < len(strengths) else 0
        found = whiten @ (turned * (strengths - chance).clamp(min=0).sqrt()).flip(1)[:, :count]
        length = ((self.moments.squares @ found) * found).sum().div(words).sqrt()
        return (found / length.clamp(min=1e-12)).float()
