"""Dropout that spends one random byte an element."""

import math

import torch
from torch import Tensor


def dropout_mask(shape: tuple[int, ...], rate: float, like: Tensor) -> Tensor:
    """A mask with mean 1. The rate is rounded to 256ths.

    Torch's own dropout draws a double for each element, which on a CPU costs a quarter of a step.
    """
    count, dropped = math.prod(shape), min(255, round(rate * 256))
    bits = torch.empty(math.ceil(count / 8), dtype=torch.int64, device=like.device)
    bits.random_(-(2**63), None)
    kept = bits.view(torch.uint8)[:count].view(shape).ge_(dropped)
    return kept.to(like.dtype).mul_(256 / (256 - dropped))


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    return values * dropout_mask(values.shape, rate, values) if training and rate else values
