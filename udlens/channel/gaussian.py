"""The Gaussian channel that loses least under a quadratic loss, in closed form.

With Σ the covariance of the vectors and F the loss's matrix, the vectors are whitened and turned to
the eigenvectors of Σ^½ F Σ^½. Reverse water-filling then shares out the rate among those. Any root
of Σ gives the same channel, so this takes Cholesky's. Vectors here are centred.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udlens._util.products import product
from udlens._util.transfers import to_device

_TINY = 1e-30


@dataclass
class Channel:
    """What it gives back depends on its code alone, so it can lose information and add none."""

    #: [unit, direction], for the directions that it sends.
    encoder: Tensor
    mixer: Tensor
    #: [direction, unit].
    decoder: Tensor

    @property
    def size(self) -> int:
        return len(self.decoder)

    def encode(self, vectors: Tensor, noise: Tensor) -> Tensor:
        """[piece, direction]. `noise` is standard normal, and of the vectors' shape."""
        return product(vectors, self.encoder) + product(noise, self.mixer)

    def decode(self, code: Tensor) -> Tensor:
        return product(code, self.decoder)


@dataclass
class Directions:
    """Those of one channel at all rates, the most important first."""

    #: [unit, direction], and the same for whitened units, which is orthonormal.
    encoder: Tensor
    axes: Tensor
    #: [direction, unit].
    decoder: Tensor
    #: [direction]: the logarithm of the loss if it is not sent.
    strengths: np.ndarray

    @classmethod
    def of(cls, root: Tensor, loss: Tensor) -> "Directions":
        """From the lower root of Σ, and F. Both are in float64."""
        values, axes = torch.linalg.eigh(root.T @ loss @ root)
        axes, strengths = axes.flip(1), np.log(values.flip(0).cpu().numpy().clip(min=_TINY))
        encoder = torch.linalg.solve_triangular(root.T, axes, upper=True)
        return cls(encoder.float(), axes.float(), (root @ axes).T.float().contiguous(), strengths)

    def at(self, rates: Sequence[float], vectors: Tensor) -> list[Channel]:
        """For each rate, the channel that sends these [piece, unit] at just that mean rate."""
        squares = product(vectors, self.encoder).square().mean(0).double().cpu().numpy()
        return [self._losing(log_distortions(self.strengths, squares, rate)) for rate in rates]

    def _losing(self, logs: np.ndarray) -> Channel:
        """From ln D of each direction, which rises to 0."""
        sent = slice(int((logs < 0).sum()))
        scales = np.sqrt([-np.expm1(logs[sent]), np.exp(logs[sent])]).astype(np.float32)
        signal, noise = to_device(scales, self.encoder.device)
        # The noise is turned with the axes, so that their signs, which are arbitrary, cancel.
        return Channel(
            self.encoder[:, sent] * signal,
            self.axes[:, sent] * noise,
            self.decoder[sent] * signal[:, None],
        )


def rate_of(logs: np.ndarray, squares: np.ndarray) -> float:
    """The code's mean KL from a standard normal, from each direction's ln D and mean square."""
    return float((-np.expm1(logs) * (squares - 1) - logs).sum() / 2)


def log_distortions(strengths: np.ndarray, squares: np.ndarray, rate: float) -> np.ndarray:
    """Reverse water-filling: ln D = min(0, ln θ − ln λ), at the level θ that gives this rate."""
    from scipy.optimize import brentq

    def logs(depth: float) -> np.ndarray:
        return np.minimum(0, strengths[0] - strengths - depth)

    # At that depth, the first direction alone takes more than the rate.
    deepest = 2 * rate + 2
    return logs(rate and brentq(lambda depth: rate_of(logs(depth), squares) - rate, 0, deepest))


def root_of(covariance: Tensor, shrinkage: float) -> Tensor:
    """`shrinkage` is added to each variance, as a share of their median."""
    shrunk, variances = covariance.double().clone(), covariance.diagonal().double()
    # This outweighs what rounding in float32 may have taken. It is mostly each unit's own, or a
    # few with massive activations would drown all others.
    rounding = 1e-6 * len(variances) * variances.abs() + 1e-12 * variances.abs().sum()
    shrunk.diagonal().add_(shrinkage * variances.median() + rounding + _TINY)
    return torch.linalg.cholesky_ex(shrunk).L


def with_variance(root: Tensor, fisher: Tensor, share: float) -> Tensor:
    """F, with this share of the loss for plain variance. So every direction is sent in the end."""
    fisher = fisher.double()
    loss = fisher / (((fisher @ root) * root).sum() + _TINY)
    loss.diagonal().add_(share / root.square().sum())
    return loss
