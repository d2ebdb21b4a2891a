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
from torch import Tensor
from torch.nn.functional import linear

from udlens.networks.lstm_loops import backward_loop, forward_loop
from udlens.networks.small_matmul import BLOCK, ROWS, pack, result_buffer

NARROW = 128  # inputs, up to which a panel of their weights stays in the nearest cache
THREAD_WORK = 2**26  # multiplications, below which a second thread costs more than it saves
_SCALES = np.array([0.5, 0.5, 1, 0.5], dtype=np.float32)  # of each gate: a half makes a sigmoid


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
    #: A weight and a bias, if the loop itself is to turn the rows of `table` into gates.
    entry: tuple[Tensor, Tensor] | None = None

    @classmethod
    def of(
        cls,
        inputs: Tensor,
        entry: tuple[Tensor, Tensor],
        weight: Tensor,
        rows: Tensor,
        order: Tensor,
        mask: Tensor,
    ) -> "Scan":
        """A table of all gates outgrows the caches, so it is made only where it serves."""
        plain = not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        if plain and len(inputs) >= len(rows) and inputs.shape[1] <= NARROW:
            return cls(inputs.float(), weight, rows, order, mask, entry)
        return cls(linear(inputs, *entry).float(), weight, rows, order, mask)


_TENSORS = Scan._fields.index("entry")


class Plan(NamedTuple):
    """How many steps each time has, and the earlier step that each goes on from."""

    running: np.ndarray
    parents: np.ndarray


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


def _forward_pass(
    scans: Sequence[Scan], plans: Sequence[Plan], for_backward: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """The states, and what a backward pass needs. Without one, old steps are written over."""
    kernels: list[Callable[[], None]] = []
    outputs, saved = [], []
    for scan, plan in zip(scans, plans, strict=True):
        table, weight, rows, order, mask, entry = scan
        count, units = len(order), weight.shape[1]
        input_weight, bias = entry or (weight[:0], weight.new_empty(0))
        gates = table.new_empty(count if for_backward else 1, 4 * units)
        cell = _with_zero_rows(count if for_backward else 2 * int(plan.running.max()), units)
        incoming = _with_zero_rows(count if for_backward else BLOCK, units)
        inputs = _with_zero_rows(BLOCK, input_weight.shape[1])
        outputs.append(table.new_empty(count, units))
        products = _product(incoming, weight), _product(inputs, input_weight)
        scales = torch.from_numpy(_SCALES.repeat(units))
        arrays = _arrays(table, rows, order, mask, bias, scales, gates, cell, outputs[-1])
        kernels.append(partial(forward_loop, *plan, *products, *arrays))
        saved += [weight, rows, order, mask, gates, cell, incoming]
    _run(kernels, _work(scans))
    return outputs, saved


def _product(left: Tensor, weight: Tensor) -> tuple[np.ndarray, ...]:
    """What `multiply` needs for `left @ weight.t()`."""
    panels = pack(weight.t())
    return left.numpy(), panels, result_buffer(panels)


def _work(scans: Sequence[Scan]) -> int:
    return min(len(scan.order) * scan.weight.numel() for scan in scans)


class _Scans(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, *tensors: Tensor) -> tuple[Tensor, ...]:
        scans = [Scan._make([*group, None]) for group in _groups(tensors, _TENSORS)]
        outputs, saved = _forward_pass(scans, [plan] * len(scans), for_backward=True)
        ctx.running, ctx.table_shapes = plan.running, [scan.table.shape for scan in scans]
        ctx.work = _work(scans)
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
            product = result_buffer(panels)
            kernels.append(partial(backward_loop, ctx.running, panels, product, *arrays))
            later = slice(ctx.running[0], len(order))
            results.append((d_table, d_gates[later], incoming[later]))
        _run(kernels, ctx.work)
        gradients: list[Tensor | None] = [None]
        with torch.autocast("cpu", enabled=False):
            for d_table, d_gates, incoming in results:
                gradients += [d_table, d_gates.t() @ incoming, None, None, None]
        return tuple(gradients)


def run_scans(scans: Sequence[Scan], running: list[int]) -> list[Tensor]:
    """Each direction's states. Two directions run at once where torch may use two threads."""
    sizes = np.array(running)
    plan = Plan(sizes, np.arange(sizes.sum()) - np.repeat(np.roll(sizes, 1), sizes))
    if not torch.is_grad_enabled():
        return _forward_pass(scans, [plan] * len(scans))[0]
    with torch.autocast("cpu", enabled=False):
        return list(_Scans.apply(plan, *chain.from_iterable(scan[:_TENSORS] for scan in scans)))


def last_states(scans: Sequence[Scan], running: list[int]) -> list[Tensor]:
    """Each direction's state after each sequence, longest first, with no mask and no gradient.

    Sequences that begin alike share those steps, which halves the work on a text's spellings.
    """
    merged, plans, ends = [], [], []
    for scan in scans:
        inputs, made, levels = len(scan.table), 0, []
        reached = np.full(running[0], -1)
        for rows in np.split(scan.rows.numpy(), np.cumsum(running[:-1], dtype=int)):
            steps, places = np.unique(reached[: len(rows)] * inputs + rows, return_inverse=True)
            reached[: len(rows)] = made + places
            made += len(steps)
            levels.append(steps)
        parents, rows = np.divmod(np.concatenate(levels), inputs)
        merged.append(scan._replace(rows=torch.from_numpy(rows), order=torch.arange(made)))
        plans.append(Plan(np.array([len(steps) for steps in levels]), parents))
        ends.append(torch.from_numpy(reached))
    outputs, _ = _forward_pass(merged, plans)
    return [states.index_select(0, end) for states, end in zip(outputs, ends, strict=True)]
