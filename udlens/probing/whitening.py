"""Directions of a layer that do not depend on its axes.

Whitening alone would make every direction as loud as any other, and most are noise. So the whitened
layer is turned to the directions that covary most with a target, and each is scaled by how much it
does. With no shrinkage, any invertible linear map of the layer gives the same ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular
from torch.nn.functional import pad

from udlens._util.products import product
from udlens._util.transfers import to_device
from udlens.probing.spectrum import leading

#: What may be added to each variance before whitening, as a share of their mean.
SHRINKAGES = tuple(10 ** (power / 2) for power in range(-12, 3))
#: Of the covariance with another word's vector, against that with the covariates.
_PARTNER_WEIGHT = 0.3
#: For so many units, one eigendecomposition costs less than a factorisation for each shrinkage.
_NARROW = 2048
#: How many times the sums' rounding error a ridge must be: the first that leaves a factor.
_MARGINS = (4, 40, 4e3, 4e6)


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
        cls, vectors: Tensor, covariates: Sequence[Tensor], pairs: dict[int, tuple[Tensor, Tensor]]
    ) -> "Moments":
        """`pairs` has the vectors of the two sides, each [pair, unit]."""
        paired = {target: product(own.T, others) for target, (own, others) in pairs.items()}
        sums = product(vectors.T, torch.cat([vectors, *covariates], dim=1))
        squares, *crossed = sums.split([own.shape[1] for own in (vectors, *covariates)], dim=1)
        return cls(len(vectors), squares.contiguous(), [own.clone() for own in crossed], paired)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.words + other.words,
            self.squares + other.squares,
            [a + b for a, b in zip(self.covariates, other.covariates, strict=True)],
            {target: own + other.partners[target] for target, own in self.partners.items()},
        )


class Whitening:
    """Fitted to some words. A `ridge` is what is added to each of their sums of squares.

    Every whitening gives the same directions, so this is Cholesky's, which is the cheapest.
    """

    def __init__(self, moments: Moments) -> None:
        self.moments = moments
        self._mean_square = moments.squares.diagonal().mean().clamp(min=1e-12)
        self._factors: dict[float, Tensor] = {}

    def _factored(self, ridge: Tensor | float) -> tuple[Tensor, Tensor]:
        """The lower factor, and whether rounding has left too little ridge for there to be one."""
        shrunk = self.moments.squares.clone()
        shrunk.diagonal().add_(ridge)
        factor, status = cholesky_ex(shrunk)
        return factor, status != 0

    def _regressions(self, ridges: Tensor, covariates: Tensor) -> Iterator[Tensor]:
        """The weights [unit, covariate] of least squares under each ridge, or NaN."""
        if len(covariates) <= _NARROW:
            squares, axes = torch.linalg.eigh(self.moments.squares)
            turned, rows = product(axes.T, covariates), axes.contiguous()
            for ridge in ridges:
                yield product(rows, turned / (squares.clamp(min=0) + ridge)[:, None])
            return
        for factor, failed in map(self._factored, ridges):
            halfway = solve_triangular(factor, covariates, upper=False)
            yield solve_triangular(factor.T, halfway, upper=True).masked_fill_(failed, torch.nan)

    def best_ridges(self, held_out: Moments) -> list[float]:
        """For each target, the one under which least squares best predicts other words' covariates.

        It goes by their correlation, since a probe sets its own scale.
        """
        fitted, seen = (torch.cat(own.covariates, dim=1) for own in (self.moments, held_out))
        ridges = to_device(np.array(SHRINKAGES), fitted.device) * self._mean_square
        sums = [
            torch.stack([seen, product(held_out.squares, weights)]).mul_(weights).sum(1)
            for weights in self._regressions(ridges, fitted)
        ]
        by_target = torch.stack(sums, 1).split([own.shape[1] for own in held_out.covariates], 2)
        products, spreads = torch.stack([own.double().sum(2) for own in by_target], 1)
        return ridges[(products / spreads.sqrt()).nan_to_num(-torch.inf).argmax(1)].tolist()

    def _factor(self, ridge: float) -> Tensor:
        """Of the covariance. A ridge is raised if it would let rounding pass for a direction."""
        if ridge not in self._factors:
            squares = self.moments.squares
            rounding = torch.finfo(squares.dtype).eps * squares.norm()
            for margin in _MARGINS:
                factor, failed = self._factored((margin * rounding).clamp(min=ridge))
                if not failed:
                    break
            self._factors[ridge] = factor.mul_(self.moments.words**-0.5)
        return self._factors[ridge]

    def directions(self, target: int, ridge: float, count: int) -> Tensor:
        """[unit, direction], along which the fitted vectors have a mean squared length of 1."""
        words, partners = self.moments.words, self.moments.partners.get(target)
        factor = self._factor(ridge)

        def whitened(columns: Tensor) -> Tensor:
            return solve_triangular(factor, columns, upper=False)

        covariances = [whitened(self.moments.covariates[target] / words)]
        if partners is not None:
            between = whitened(whitened(partners).T).mul_(_PARTNER_WEIGHT**0.5 / words)
            covariances += [between, between.T]
        strengths, turned = leading(torch.cat(covariances, dim=1), count + 1)
        # Noise covaries a little by chance. The best of those that are left out shows how much.
        chance = strengths[count] if count < len(strengths) else 0
        turned = (turned * (strengths - chance).clamp(min=0).sqrt())[:, :count]
        found = solve_triangular(factor.T, turned, upper=True)
        length = (product(self.moments.squares, found) * found).sum().abs().div(words).sqrt()
        # An eigenvector's sign is up to the library that finds it.
        found = found / length.clamp(min=1e-12).copysign(found.sum(0))
        return pad(found, (0, count - found.shape[1])).float()
