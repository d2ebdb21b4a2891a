"""Faster kernels for a frozen model in float32, which compute what its own modules do.

Its linear maps go to oneDNN where that is faster. And GPT-2's GELU is written as eight operations,
where one will do.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from udlens._util.products import onednn_linear, prefers_onednn
from udlens.runtime.blocks import running_instead

#: oneDNN compiles a kernel for each shape, which does not pay for fewer weights.
_FEWEST_WEIGHTS = 2**18


@contextmanager
def fast_kernels(model: nn.Module) -> Iterator[None]:
    from transformers.activations import NewGELUActivation
    from transformers.pytorch_utils import Conv1D

    with ExitStack() as stack:
        for part in model.modules():
            if "forward" in vars(part):  # as `accelerate` sets
                continue
            if type(part) is NewGELUActivation:
                stack.enter_context(running_instead(part, _gelu))
            elif type(part) in (nn.Linear, Conv1D) and _suits(part.weight):
                stack.enter_context(running_instead(part, partial(_map, part)))
        yield


def linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, transposed: bool = False
) -> Tensor:
    """As `torch.nn.functional.linear`, or else for `transposed` weights, [input, output]."""
    suits, weight = _suits(weight), weight.t() if transposed else weight
    learns = torch.is_grad_enabled() and any(
        p is not None and p.requires_grad for p in (weight, bias)
    )
    plain = inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if suits and plain and inputs.numel() and not learns:
        return _Product.apply(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def _gelu(forward: Callable[[Tensor], Tensor], units: Tensor) -> Tensor:
    """In half precision, the model's rounding after each operation is part of its result."""
    exact = units.dtype == torch.float32
    return functional.gelu(units, approximate="tanh") if exact else forward(units)


def _map(part: Any, _: object, inputs: Tensor) -> Tensor:
    return linear(inputs, part.weight, part.bias, transposed=type(part) is not nn.Linear)


def _suits(weight: Any) -> bool:
    ordinary = type(weight) is nn.Parameter and weight.dtype == torch.float32
    return ordinary and weight.is_cpu and weight.numel() >= _FEWEST_WEIGHTS and prefers_onednn()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return onednn_linear(gradient, context.weight.t()), None, None
