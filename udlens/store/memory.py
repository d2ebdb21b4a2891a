"""Packed rows in the memory of a device or of the host, and which of the two has room for them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import EVALUATION_WORDS
from udlens._util.devices import CPU, free_memory
from udlens._util.host_memory import free_host_memory
from udlens._util.transfers import to_device, to_host
from udlens.store.rows import gathered

#: [row, layer, cell].
Shape = tuple[int, int, int]

#: torch rounds pinned memory up to a power of two, so it is taken in blocks of just under this.
_BLOCK_BYTES = 2**30
#: Neighbouring rows of this size are worth a copy of their own to the device.
_RUN_BYTES = 2**17
#: What trains on the vectors needs about this many times the bytes of a batch of them.
_BATCH_COPIES = 12


def bytes_of(shape: tuple[int, ...]) -> int:
    return 2 * math.prod(shape)


def staging(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Room on the host for cells that are on their way to a device."""
    return torch.empty(shape, dtype=torch.float16, device=CPU, pin_memory=device != CPU)


def _pinned_blocks(shape: Shape) -> list[Shape]:
    step = max(1, _BLOCK_BYTES // bytes_of(shape[1:]))
    return [(min(step, shape[0] - start), *shape[1:]) for start in range(0, shape[0], step)]


class MemoryRows:
    """`blocks` are [row, layer, cell], and stand one below the other."""

    def __init__(self, blocks: list[Tensor]) -> None:
        self.blocks, self.device = blocks, blocks[0].device
        self._starts = np.cumsum([0, *map(len, blocks)])

    def views(self, span: slice) -> list[Tensor]:
        """The rows of a span, from each block that has some."""
        return [
            block[max(0, span.start - start) : span.stop - start]
            for block, start in zip(self.blocks, self._starts.tolist(), strict=False)
            if start < span.stop and span.start < start + len(block)
        ]

    def write(self, span: slice, packed: Tensor) -> None:
        """A copy from a device is only queued, and the host has it once a later one has arrived."""
        views = self.views(span)
        for view, rows in zip(views, packed.split([*map(len, views)]), strict=True):
            view.copy_(rows if view.is_cpu else to_device(rows, view.device), non_blocking=True)

    def copy_to(self, other: "MemoryRows") -> None:
        for block, span in zip(self.blocks, pairwise(self._starts.tolist()), strict=True):
            other.blocks[0][slice(*span)].copy_(block, non_blocking=block.is_pinned())

    def take(self, places: np.ndarray, layers: slice, device: torch.device) -> Tensor:
        def from_block(number: int, places: np.ndarray) -> Tensor:
            block = self.blocks[number][:, layers]
            if block.is_cpu and device != CPU:
                return _sent(block, places, device)
            return block.index_select(0, to_device(places, block.device)).to(device)

        if len(self.blocks) == 1:
            return from_block(0, places)
        return gathered(places, self._starts, from_block)


def _sent(block: Tensor, places: np.ndarray, device: torch.device) -> Tensor:
    """A sentence's rows are neighbours, so the device can fetch wide ones with no host's help."""
    shape, runs = (len(places), *block.shape[1:]), [*_runs(places)]
    direct = block.is_pinned() and block.is_contiguous()
    if not direct or bytes_of(shape) < _RUN_BYTES * len(runs):
        rows = torch.index_select(block, 0, torch.from_numpy(places), out=staging(shape, device))
        return to_device(rows, device)
    rows = block.new_empty(shape, device=device)
    for start, stop in runs:
        first = int(places[start])
        rows[start:stop].copy_(block[first : first + stop - start], non_blocking=True)
    return rows


def _runs(places: np.ndarray) -> Iterator[tuple[int, int]]:
    return pairwise([*np.flatnonzero(np.diff(places, prepend=-2) != 1).tolist(), len(places)])


def on_host(views: list[Tensor], widths: list[int]) -> Iterator[np.ndarray]:
    """Each layer's [row, cell], in one piece, from rows [row, layer, cell] that lie anywhere."""
    queued = [
        [to_host(view[:, layer, : 1 + width]) for view in views]
        for layer, width in enumerate(widths)
    ]
    for copies in queued:
        found = [arrived().numpy() for arrived in copies]
        yield np.ascontiguousarray(found[0]) if len(found) == 1 else np.concatenate(found)


class Room:
    """Gives out the memory of one fill. `neighbours` counts the processes that share the host."""

    def __init__(self, device: torch.device, neighbours: int) -> None:
        self.device, self.neighbours = device, neighbours
        #: The bytes of a model that has yet to be loaded: on the host, and then on the device.
        self.awaited = 0, 0
        self._widest = 0
        self._host: int | None = None

    def on_device(self, shape: Shape) -> MemoryRows | None:
        """A quarter stays free for the model's batches and for training, or more for wide rows."""
        if self.device == CPU:
            return None
        self._widest = max(self._widest, bytes_of(shape[1:]))
        free, used = free_memory(self.device), torch.accelerator.memory_allocated(self.device)
        spare = max((free + used) // 4, _BATCH_COPIES * EVALUATION_WORDS * self._widest)
        if bytes_of(shape) <= free - spare - self.awaited[1]:
            with suppress(torch.OutOfMemoryError):  # what is free may lie in pieces
                return MemoryRows([torch.empty(shape, dtype=torch.float16, device=self.device)])
        return None

    def on_host(self, shape: Shape) -> MemoryRows | None:
        """Vectors take half of what is free at most. For a device, they are pinned."""
        if self._host is None:  # measured once, as a page counts only when it has been written to
            self._host = (free_host_memory() // self.neighbours - self.awaited[0]) // 2
        shapes, need = [shape], bytes_of(shape)
        if self.device != CPU:
            shapes = _pinned_blocks(shape)
            need = sum(1 << (bytes_of(block) - 1).bit_length() for block in shapes)
        if need <= self._host:
            with suppress(RuntimeError):  # a system may limit what is pinned
                memory = MemoryRows([staging(block, self.device) for block in shapes])
                self._host -= need
                return memory
        return None
