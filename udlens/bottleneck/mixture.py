"""Mixtures of diagonal Gaussians, for r(t) and s(t|type).

Tags that serve a parser form clusters, and one Gaussian pays for the empty space between them. The
KL to a mixture has no closed form, so it is estimated without bias from a pair of samples.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from udlens.bottleneck.base import Code


@dataclass(kw_only=True)
class Mixture(Code):
    """Components that all rows share, and then perhaps one that is each row's own.

    `value` and `scale` are the mean and the standard deviation of the whole.
    """

    log_weights: Tensor  # [row, component]
    shared: Code  # [component, feature]
    own: Code | None  # [row, feature]

    @classmethod
    def of(cls, logits: Tensor, shared: Code, own: Code | None = None) -> Self:
        log_weights = logits.log_softmax(1)
        with torch.no_grad():
            weights = log_weights.exp()
            moments = (weights[:, : len(shared.value)] @ _moments(shared)).to(weights.dtype)
            if own is not None:
                moments += weights[:, -1:] * _moments(own)
            mean, square = moments.chunk(2, dim=1)
            scale = (square - mean * mean).clamp(min=1e-8).sqrt()
        return cls(mean, scale, log_weights=log_weights, shared=shared, own=own)

    def log_density(self, tags: Tensor) -> Tensor:
        """From [..., row, feature] to [..., row], leaving out the constant in 2 pi."""
        densities = _log_densities(self.shared, tags)
        if self.own is not None:
            densities = torch.cat([densities, _log_density(self.own, tags)[..., None]], dim=-1)
        return (densities + self.log_weights).logsumexp(-1)


def select_rows(code: Code, rows: Tensor) -> Code:
    """The distributions in `rows` of any code."""
    value = code.value.index_select(0, rows)
    scale = None if code.scale is None else code.scale.index_select(0, rows)
    if not isinstance(code, Mixture):
        return Code(value, scale)
    own = None if code.own is None else select_rows(code.own, rows)
    log_weights = code.log_weights.index_select(0, rows)
    return Mixture(value, scale, log_weights=log_weights, shared=code.shared, own=own)


def sampled_kl(p: Code, q: Mixture) -> Tensor:
    """[word]: log p - log q, averaged over a sample of p and its mirror image about the mean."""
    assert p.scale is not None
    normal = torch.randn_like(p.value) if p.noise is None else torch.special.ndtri(p.noise)
    step = p.scale * normal
    log_p = -(0.5 * normal * normal + p.scale.log()).sum(1)
    return log_p - q.log_density(torch.stack([p.value + step, p.value - step])).mean(0)


def _moments(gaussian: Code) -> Tensor:
    assert gaussian.scale is not None
    return torch.cat([gaussian.value, gaussian.value.square() + gaussian.scale.square()], dim=1)


def _log_density(gaussian: Code, tags: Tensor) -> Tensor:
    assert gaussian.scale is not None
    gap = (tags - gaussian.value) / gaussian.scale
    return -0.5 * (gap * gap).sum(-1) - gaussian.scale.log().sum(-1)


def _log_densities(components: Code, tags: Tensor) -> Tensor:
    """Every tag under every component, as one product. Its terms cancel, hence float64."""
    assert components.scale is not None
    mean, scale, wide = components.value.double(), components.scale.double(), tags.double()
    precision = scale.pow(-2)
    coefficients = torch.cat([-0.5 * precision, mean * precision], dim=1)
    constant = -(0.5 * mean * mean * precision + scale.log()).sum(1)
    return (torch.cat([wide * wide, wide], dim=-1) @ coefficients.t() + constant).to(tags.dtype)
