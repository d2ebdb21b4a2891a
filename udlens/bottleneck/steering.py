"""Steering beta until the tags have a chosen rate.

The rate falls roughly as a power of beta, after a lag, so a proportional-integral controller works
on the logarithms of both. The proportional part makes the penalty convex in the rate. That matters
below about 2 nats, where every nat is worth the same and no fixed beta holds a rate.
"""

import math

import torch
from torch import Tensor

LOWEST_BETA, HIGHEST_BETA = 1e-5, 10.0
_PROPORTIONAL = 4.0
#: For each step. A run too short for it gets a gain that adds up to `_WHOLE_RUN`.
_INTEGRAL, _WHOLE_RUN = 0.03, 30.0


def first_level(target: Tensor) -> Tensor:
    """A guess at the *level*: the logarithm of the beta that holds the rate at the target."""
    return _bounded(-2 * target.log())


def miss(rate: Tensor, target: float) -> Tensor:
    return torch.log((rate / target).clamp(0.5, 2.0))


def steered_beta(level: Tensor, missed: Tensor) -> Tensor:
    return _bounded(level + _PROPORTIONAL * missed).exp()


def next_level(level: Tensor, missed: Tensor, interval: int, total_steps: float) -> Tensor:
    """After a reading of the rate, of which there is one in every `interval` steps."""
    gain = min(1.0, interval * max(_INTEGRAL, _WHOLE_RUN / total_steps))
    return _bounded(level + gain * missed)


def _bounded(log_beta: Tensor) -> Tensor:
    return log_beta.clamp(math.log(LOWEST_BETA), math.log(HIGHEST_BETA))
