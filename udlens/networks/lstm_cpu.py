"""An LSTM over unpadded sequences for the CPU: each pass is one compiled loop.

Torch's fused CPU kernel takes neither packed sequences nor a recurrent dropout mask, and its
general one spends most of its time between small operations.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from udlens._util.compiled import kernel as compiled_kernel
from udlens.networks.small_matmul import ROWS, multiply, pack, result_buffer

# The kernels allocate nothing, and counting references to their row views would cost a third.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_kernel = compiled_kernel(**_OPTIONS)
BLOCK = 32  # sequences handled together, so that their products stay in the nearest cache
THREAD_WORK = 2**26  # multiplications, below which a second thread costs more than it saves
ONE, HALF, SATURATED = np.float32(1), np.float32(0.5), np.float32(9)


def _tanh_coefficients(depth: int = 13) -> tuple[np.ndarray, np.ndarray]:
    """Lambert's continued fraction, x / (1 + x² / (3 + x² / (5 + ...))), as a ratio in x²."""
    upper, lower = Polynomial([2.0 * depth - 1]), Polynomial([1.0])
    for odd in range(2 * depth - 3, 0, -2):
        upper, lower = odd * upper + Polynomial([0, 1]) * lower, upper
    numerator, denominator = ((p.coef[::-1] / upper.coef[0]).astype("f") for p in (lower, upper))
    return numerator, denominator


_NUMERATOR, _DENOMINATOR = _tanh_coefficients()


@_kernel
def _tanh(x: Any) -> Any:
    """Within 1e-6 of tanh, and free of library calls, so that loops over it vectorise."""
    x = SATURATED if x > SATURATED else x
    x = -SATURATED if x < -SATURATED else x
    square, upper, lower = x * x, _NUMERATOR[0], _DENOMINATOR[0]
    for i in range(1, 7):
        upper = upper * square + _NUMERATOR[i]
        lower = lower * square + _DENOMINATOR[i]
    return x * upper / lower


@_kernel
def _forward(
    running: Any,
    panels: Any,
    product: Any,
    table: Any,
    rows: Any,
    order: Any,
    mask: Any,
    gates: Any,
    cell: Any,
    incoming: Any,
    output: Any,
) -> None:
    units, start = cell.shape[1], 0
    for step, size in enumerate(running):
        after = running[step + 1] if step + 1 < len(running) else 0
        for j in range(size):
            r = start + j
            if step and j % BLOCK == 0:
                multiply(incoming, r, min(BLOCK, size - j), panels, product)
            given, recurrent, gate = table[rows[r]], product[j % BLOCK], gates[r % len(gates)]
            for u in range(4 * units):  # a sigmoid is a shifted tanh, so one loop serves all gates
                scale = ONE if 2 * units <= u < 3 * units else HALF
                gate[u] = ONE - scale + scale * _tanh(scale * (given[u] + recurrent[u]))
            forget, candidate, show = gate[units:], gate[2 * units :], gate[3 * units :]
            state, out = cell[r], output[order[r]]
            earlier = cell[r - running[step - 1] if step else -1]
            for u in range(units):
                state[u] = gate[u] * candidate[u] + forget[u] * earlier[u]
            for u in range(units):
                out[u] = show[u] * _tanh(state[u])
            if j < after:
                passed, keep = incoming[r + size], mask[j]
                for u in range(units):
                    passed[u] = out[u] * keep[u]
        start += size


@_kernel
def _backward(
    running: Any,
    panels: Any,
    product: Any,
    rows: Any,
    order: Any,
    mask: Any,
    gates: Any,
    cell: Any,
    d_output: Any,
    d_cell: Any,
    d_gates: Any,
    d_table: Any,
) -> None:
    units, start = cell.shape[1], len(order)
    for step in range(len(running) - 1, -1, -1):
        size, after = running[step], running[step + 1] if step + 1 < len(running) else 0
        start -= size
        for j in range(size):
            r = start + j
            if j < after and j % BLOCK == 0:
                multiply(d_gates, r + size, min(BLOCK, after - j), panels, product)
            gate, d_gate, state, d_state = gates[r], d_gates[r], cell[r], d_cell[j]
            forget, candidate, show = gate[units:], gate[2 * units :], gate[3 * units :]
            d_forget, d_candidate, d_show = d_gate[units:], d_gate[2 * units :], d_gate[3 * units :]
            earlier = cell[r - running[step - 1] if step else -1]
            d_out, keep = d_output[order[r]], mask[j]
            d_passed = product[j % BLOCK] if j < after else cell[-1]
            for u in range(units):
                d_hidden, squashed = d_out[u] + d_passed[u] * keep[u], _tanh(state[u])
                d_show[u] = d_hidden * squashed * show[u] * (ONE - show[u])
                d_state[u] += d_hidden * show[u] * (ONE - squashed * squashed)
            for u in range(units):
                d_gate[u] = d_state[u] * candidate[u] * gate[u] * (ONE - gate[u])
            for u in range(units):
                d_candidate[u] = d_state[u] * gate[u] * (ONE - candidate[u] * candidate[u])
            for u in range(units):
                d_forget[u] = d_state[u] * earlier[u] * forget[u] * (ONE - forget[u])
            for u in range(units):
                d_state[u] *= forget[u]
            total = d_table[rows[r]]
            for u in range(4 * units):
                total[u] += d_gate[u]


def _with_zero_rows(count: int, units: int) -> Tensor:
    """The spare rows let `multiply` read whole tiles, and row -1 is the state before a sequence."""
    values = torch.empty(count + ROWS, units, dtype=torch.float32)
    values[count:] = 0
    return values


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class Scan(NamedTuple):
    """One direction. Step r adds `table[rows[r]]` to its gates, and fills output row `order[r]`."""

    table: Tensor
    weight: Tensor
    rows: Tensor
    order: Tensor
    mask: Tensor


def _groups(tensors: Sequence[Tensor], size: int) -> list[Sequence[Tensor]]:
    return [tensors[start : start + size] for start in range(0, len(tensors), size)]


def _run(kernels: list[Callable[[], None]], work: int) -> None:
    """The kernels write to no common memory, so threads change no result."""
    if len(kernels) == 2 and work >= THREAD_WORK and torch.get_num_threads() > 1:
        with ThreadPoolExecutor(1) as pool:  # a pool that outlived the call would hang a fork
            other = pool.submit(kernels[1])
            kernels[0]()
            other.result()
    else:
        for kernel in kernels:
            kernel()


class _Scans(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, running: np.ndarray, keep_gates: bool, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        kernels: list[Callable[[], None]] = []
        outputs, saved = [], []
        scans = [Scan(*group) for group in _groups(tensors, len(Scan._fields))]
        for table, weight, rows, order, mask in scans:
            count, units, panels = len(order), weight.shape[1], pack(weight.t())
            gates = table.new_empty(count if keep_gates else 1, 4 * units)
            cell, incoming = _with_zero_rows(count, units), _with_zero_rows(count, units)
            outputs.append(table.new_empty(count, units))
            arrays = _arrays(table, rows, order, mask, gates, cell, incoming, outputs[-1])
            product = result_buffer(BLOCK, panels)
            kernels.append(partial(_forward, running, panels, product, *arrays))
            saved += [weight, rows, order, mask, gates, cell, incoming]
        ctx.running, ctx.table_shapes = running, [scan.table.shape for scan in scans]
        ctx.work = min(len(scan.order) * scan.weight.numel() for scan in scans)
        _run(kernels, ctx.work)
        ctx.save_for_backward(*saved)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        kernels: list[Callable[[], None]] = []
        results = []
        saved = _groups(ctx.saved_tensors, len(ctx.saved_tensors) // len(d_outputs))
        for tensors, shape, d_output in zip(saved, ctx.table_shapes, d_outputs, strict=True):
            weight, rows, order, mask, gates, cell, incoming = tensors
            d_gates, d_table = _with_zero_rows(*gates.shape), gates.new_zeros(shape)
            panels, d_cell = pack(weight), torch.zeros_like(mask)
            arrays = _arrays(rows, order, mask, gates, cell, d_output, d_cell, d_gates, d_table)
            product = result_buffer(BLOCK, panels)
            kernels.append(partial(_backward, ctx.running, panels, product, *arrays))
            later = slice(ctx.running[0], len(order))
            results.append((d_table, d_gates[later], incoming[later]))
        _run(kernels, ctx.work)
        gradients: list[Tensor | None] = [None, None]
        with torch.autocast("cpu", enabled=False):
            for d_table, d_gates, incoming in results:
                gradients += [d_table, d_gates.t() @ incoming, None, None, None]
        return tuple(gradients)


def run_scans(scans: Sequence[Scan], running: list[int]) -> list[Tensor]:
    """Each direction's states. Two directions run at once where torch may use two threads."""
    tensors = chain.from_iterable(scans)
    with torch.autocast("cpu", enabled=False):
        return list(_Scans.apply(np.array(running), torch.is_grad_enabled(), *tensors))
