"""An LSTM over unpadded sequences for the CPU: torch multiplies, and compiled loops do the rest.

Torch's fused CPU kernel takes neither packed sequences nor a recurrent dropout mask, and its
general one spends most of its time between small operations.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.polynomial import Polynomial
from torch import Tensor

_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
ONE, HALF, SATURATED = np.float32(1), np.float32(0.5), np.float32(9)


def _tanh_coefficients(depth: int = 13) -> tuple[np.ndarray, np.ndarray]:
    """Lambert's continued fraction, x / (1 + x² / (3 + x² / (5 + ...))), as a ratio in x²."""
    upper, lower = Polynomial([2.0 * depth - 1]), Polynomial([1.0])
    for odd in range(2 * depth - 3, 0, -2):
        upper, lower = odd * upper + Polynomial([0, 1]) * lower, upper
    return (lower.coef[::-1] / upper.coef[0]).astype("f"), (upper.coef[::-1] / upper.coef[0]).astype("f")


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
def _forward_step(arrays: Any, start: int, size: int, before: int, after: int) -> None:
    """Rows `start:start + size`, with `before` rows in the step before and `after` in the next."""
    table, rows, order, mask, gates, cell, incoming, output = arrays
    units = cell.shape[1]
    for j in range(size):
        r = start + j
        given, gate, state, out = table[rows[r]], gates[r], cell[r], output[order[r]]
        for part in range(4):
            here, added = gate[part * units : (part + 1) * units], given[part * units : (part + 1) * units]
            if part == 2:
                for u in range(units):
                    here[u] = _tanh(here[u] + added[u])
            else:
                for u in range(units):
                    here[u] = HALF + HALF * _tanh(HALF * (here[u] + added[u]))
        enter, forget, candidate, show = gate[:units], gate[units:], gate[2 * units :], gate[3 * units :]
        earlier = cell[r - before if before else -1]
        for u in range(units):
            state[u] = enter[u] * candidate[u] + forget[u] * earlier[u]
        for u in range(units):
            out[u] = show[u] * _tanh(state[u])
        if j < after:
            passed, keep = incoming[r + size], mask[j]
            for u in range(units):
                passed[u] = out[u] * keep[u]


@_kernel
def _backward_step(arrays: Any, start: int, size: int, before: int, after: int) -> None:
    rows, order, mask, gates, cell, d_output, d_incoming, d_cell, d_gates, d_table = arrays
    units = cell.shape[1]
    for j in range(size):
        r = start + j
        gate, d_gate, state, d_state = gates[r], d_gates[r], cell[r], d_cell[j]
        enter, forget, candidate, show = gate[:units], gate[units:], gate[2 * units :], gate[3 * units :]
        d_forget, d_candidate, d_show = d_gate[units:], d_gate[2 * units :], d_gate[3 * units :]
        earlier = cell[r - before if before else -1]
        d_out, d_passed, keep = d_output[order[r]], d_incoming[r + size if j < after else -1], mask[j]
        for u in range(units):
            d_hidden, squashed = d_out[u] + d_passed[u] * keep[u], _tanh(state[u])
            d_show[u] = d_hidden * squashed * show[u] * (ONE - show[u])
            d_state[u] += d_hidden * show[u] * (ONE - squashed * squashed)
        for u in range(units):
            d_gate[u] = d_state[u] * candidate[u] * enter[u] * (ONE - enter[u])
        for u in range(units):
            d_candidate[u] = d_state[u] * enter[u] * (ONE - candidate[u] * candidate[u])
        for u in range(units):
            d_forget[u] = d_state[u] * earlier[u] * forget[u] * (ONE - forget[u])
        for u in range(units):
            d_state[u] *= forget[u]
        total = d_table[rows[r]]
        for u in range(4 * units):
            total[u] += d_gate[u]


def _steps(running: list[int]) -> list[tuple[int, int, int, int]]:
    starts = np.cumsum([0, *running[:-1]]).tolist()
    return list(zip(starts, running, [0, *running[:-1]], [*running[1:], 0], strict=True))


def _with_zero_row(count: int, units: int) -> Tensor:
    """Row -1 stands for the state before a sequence's start and the gradient after its end."""
    values = torch.empty(count + 1, units, dtype=torch.float32)
    values[-1] = 0
    return values


def _arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)


class CpuLSTM(torch.autograd.Function):
    """Step r adds `table[rows[r]]` to its gates, and writes its state to row `order[r]`."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, weight: Tensor, rows: Tensor, order: Tensor, mask: Tensor, running: list[int]
    ) -> Tensor:
        count, units = len(order), weight.shape[1]
        gates, cell = table.new_empty(count, 4 * units), _with_zero_row(count, units)
        incoming, output = table.new_empty(count, units), table.new_empty(count, units)
        gates[: running[0]] = 0
        arrays = _arrays(table, rows, order, mask, gates, cell, incoming, output)
        transposed = weight.t().contiguous()
        for step, state, gate in zip(_steps(running), incoming.split(running), gates.split(running), strict=True):
            if step[0]:
                torch.mm(state, transposed, out=gate)
            _forward_step(arrays, *step)
        ctx.save_for_backward(weight, rows, order, mask, gates, cell, incoming)
        ctx.running, ctx.table_shape = running, table.shape
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        weight, rows, order, mask, gates, cell, incoming = ctx.saved_tensors
        running = ctx.running
        d_incoming, d_cell = _with_zero_row(*incoming.shape), torch.zeros_like(mask)
        d_gates, d_table = torch.empty_like(gates), gates.new_zeros(ctx.table_shape)
        arrays = _arrays(rows, order, mask, gates, cell, d_output, d_incoming, d_cell, d_gates, d_table)
        parts = zip(_steps(running), d_gates.split(running), d_incoming[:-1].split(running), strict=True)
        with torch.autocast("cpu", enabled=False):
            for step, d_gate, d_state in reversed(list(parts)):
                _backward_step(arrays, *step)
                if step[0]:
                    torch.mm(d_gate, weight, out=d_state)
            d_weight = d_gates[running[0] :].t() @ incoming[running[0] :]
        return d_table, d_weight, None, None, None, None
