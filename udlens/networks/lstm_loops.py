"""The compiled loops of `lstm_cpu`: one direction's pass over its steps, and the pass back."""

from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from udlens._util.compiled import kernel as compiled_kernel
from udlens.networks.small_matmul import BLOCK, ROWS, multiply

# The kernels allocate nothing, and counting references to their row views would cost a third.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_kernel = compiled_kernel(**_OPTIONS)
ONE, SATURATED = np.float32(1), np.float32(9)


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
def _enter(table: Any, rows: Any, inputs: Any, panels: Any, bias: Any, result: Any) -> None:
    """result[:len(rows)] = table[rows] @ matrix + bias"""
    for i, row in enumerate(rows):
        given, held = table[row], inputs[i]
        for u in range(len(given)):
            held[u] = given[u]
    multiply(inputs, 0, len(rows), panels, result)
    for i in range(len(rows)):
        sums = result[i]
        for u in range(len(bias)):
            sums[u] += bias[u]


@_kernel
def forward_loop(
    running: Any,
    parents: Any,
    recurrence: Any,
    entry: Any,
    table: Any,
    rows: Any,
    order: Any,
    mask: Any,
    bias: Any,
    scales: Any,
    gates: Any,
    cell: Any,
    output: Any,
) -> None:
    """Step r goes on from step `parents[r]`. One row of `gates` means that no step's are kept."""
    (incoming, panels, product), (inputs, input_panels, entered) = recurrence, entry
    units, ring, kept, start = cell.shape[1], len(cell) - ROWS, len(gates) > 1, 0
    for step, size in enumerate(running):
        for j in range(size):
            r = start + j
            first, count = r if kept else 0, min(BLOCK, size - j)
            if step and j % BLOCK == 0:
                for i in range(count):
                    passed, out = incoming[first + i], output[order[parents[r + i]]]
                    keep = mask[j + i]
                    for u in range(units):
                        passed[u] = out[u] * keep[u]
                multiply(incoming, first, count, panels, product)
            if len(bias) and j % BLOCK == 0:
                _enter(table, rows[r : r + count], inputs, input_panels, bias, entered)
            given = entered[j % BLOCK] if len(bias) else table[rows[r]]
            recurrent, gate = product[j % BLOCK], gates[first]
            for u in range(4 * units):  # a sigmoid is a shifted tanh, so one loop serves all gates
                scale = scales[u]
                gate[u] = ONE - scale + scale * _tanh(scale * (given[u] + recurrent[u]))
            forget, candidate, show = gate[units:], gate[2 * units :], gate[3 * units :]
            state, out = cell[r % ring], output[order[r]]
            earlier = cell[parents[r] % ring if step else -1]
            for u in range(units):
                state[u] = gate[u] * candidate[u] + forget[u] * earlier[u]
            for u in range(units):
                out[u] = show[u] * _tanh(state[u])
        start += size


@_kernel
def backward_loop(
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
