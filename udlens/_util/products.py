"""Float32 matrix products at a CPU's full speed.

torch multiplies matrices with Intel's MKL, which leaves AVX-512 unused on AMD's processors, and
there runs at about half the speed of oneDNN, which torch has too. With AVX2 alone, MKL is faster.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

#: A product of fewer multiplications for each thread gains less than oneDNN's preparations cost.
_WORTHWHILE = 2_000_000


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, of two matrices or of two stacks of as many."""
    plain = left.is_cpu and left.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    size = left.shape[-2] * left.shape[-1] * right.shape[-1]
    if plain and prefers_onednn() and size >= _WORTHWHILE * torch.get_num_threads():
        return _Product.apply(left, right)
    return left @ right


@cache
def prefers_onednn() -> bool:
    """The operation is the one that `torch.compile` calls, and no part of torch's public API."""
    has_both = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    cpu = torch.cpu.get_capabilities()
    return has_both and "AMD" in cpu.get("cpu_name", "") and bool(cpu.get("avx512_f"))


def _with_padding(rows: Tensor) -> Tensor:
    """To one of a few sizes, since each size's kernel keeps over half a MB."""
    missing = -len(rows) % max(16, 2 ** (len(rows).bit_length() - 4))
    return pad(rows, (0, 0, 0, missing)) if missing else rows


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`, with no gradient."""
    rows = _with_padding(inputs.reshape(-1, inputs.shape[-1]))
    outputs = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    # No view, which autograd would not let a model change in place.
    return outputs.resize_(*inputs.shape[:-1], len(weight))


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    if left.dim() == 3:
        result = left.new_empty(len(left), left.shape[1], right.shape[2])
        for place, *factors in zip(result, left, right, strict=True):
            place.copy_(_by_onednn(*factors))
        return result
    if left.stride(1) != 1:  # a sum over rows, whose number varies
        left, right = _with_padding(left.T).T, _with_padding(right)
    # oneDNN is very slow on a matrix with gaps.
    return onednn_linear(left, right.T if right.T.is_contiguous() else right.contiguous().T)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _by_onednn(left, right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), (of_left, of_right) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _by_onednn(gradient, right.mT) if of_left else None,
            _by_onednn(left.mT, gradient) if of_right else None,
        )
