"""Making some texts' vectors ready to be read, in one process or in several.

Each part is written on its own. A fill that was interrupted therefore goes on from where it
stopped, and several processes can share one.
"""

import gc
import logging
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from udlens._util.devices import cpu_by_default, ending_together, usable_device
from udlens._util.errors import UdlensError
from udlens._util.progress import progress
from udlens._util.tables import grouped
from udlens.embeddings.bands import BandedSource
from udlens.embeddings.source import EmbeddingSource
from udlens.store.disk import RowFile
from udlens.store.matrix import READING_THREADS, StoredRows
from udlens.store.memory import Room
from udlens.store.passes import Passes, Task
from udlens.store.writer import Writer, finish_writing

log = logging.getLogger(__name__)

#: A part of a task's matrix, by its number.
_Part = tuple[Task, int]


@dataclass(frozen=True)
class Workers:
    """Processes that fill the same entries at the same point of their program."""

    #: This one's place among those that do the work, or None if it only waits.
    rank: int | None = 0
    count: int = 1
    #: All of torch's process group, or 1 for a process that acts alone.
    world_size: int = 1
    #: How many of the group are on this machine, and so share its memory.
    neighbours: int = 1


ALONE = Workers()


def fill_together(
    tasks: Sequence[Task], device: torch.device | str, workers: Workers = ALONE, free: bool = False
) -> None:
    """Compute what is missing, and have the rows come back on `device`.

    The first tasks have the first claim on its memory. With `free`, each source's network is let go
    once it has served. Rows that are in memory may reach the cache only after this has returned.
    """
    room, writer = Room(usable_device(device), workers.neighbours), Writer()
    matrices, succeeded = [task.matrix for task in tasks], False
    try:
        with torch.inference_mode(False), torch.no_grad(), cpu_by_default():
            _check([matrix for matrix in matrices if not matrix.in_memory])
            passes, by_source = Passes(room, writer), grouped(tasks, lambda task: id(task.source))
            for left, own in zip(range(len(by_source), 0, -1), by_source.values(), strict=True):
                passes.model_follows = left > 1
                _share(own, passes, workers)
                if free:
                    _free(own[0].source, room.device)
            room.awaited = 0, 0
            for matrix in matrices:
                _settle(matrix, room, writer)
        succeeded = True
    finally:
        writer.leave(warn=succeeded)


def _check(matrices: list[StoredRows]) -> None:
    if not (files := [file for matrix in matrices for file in matrix.files]):
        return
    finish_writing()
    with ThreadPoolExecutor(READING_THREADS) as threads:
        found = zip(files, threads.map(RowFile.drop_damaged, files), strict=True)
        damaged = [file for file, is_damaged in found if is_damaged]
    if damaged:
        log.warning(
            "Some vectors in %s are damaged, as by an interrupted copy, so they are made again.",
            damaged[0].folder.parent,
        )


def _share(tasks: list[Task], passes: Passes, workers: Workers) -> None:
    """Each worker fills its share of the parts, and then whatever is still missing.

    Something is missing where machines have caches of their own. Other runs that want the same
    vectors take their turns through the parts' locks.
    """
    parts = [(task, part) for task in tasks for part in range(len(task.matrix.spans))]
    if workers.world_size > 1:
        # The largest first, so that each share gets its part of the large and of the small.
        by_size = sorted(parts, key=lambda part: -part[0].matrix.size_of(part[1]))
        share = {*by_size[workers.rank :: workers.count]}
        for mine in ([part for part in parts if part in share], parts):
            with ending_together(workers.world_size):
                if workers.rank is not None and _fill(mine, passes, quiet=workers.rank > 0):
                    passes.writer.catch_up()
    _fill(parts, passes, quiet=workers.rank != 0)


def _fill(parts: list[_Part], passes: Passes, quiet: bool) -> bool:
    """Say whether anything was missing."""
    for matrix in {task.matrix for task, _ in parts if not task.matrix.in_memory}:
        matrix.refresh()
    if not (parts := [(task, part) for task, part in parts if not task.matrix.has(part)]):
        return False
    total = sum(task.matrix.size_of(part) for task, part in parts)
    with progress(total, "Word vectors", "words", quiet) as bar:
        for wait in (False, True):
            if wait and parts:
                log.info("Waiting for another process that is computing the same vectors")
            done = set[_Part]()
            for task, own in grouped(parts, lambda part: part[0]).items():
                for numbers in passes.fill(task, [number for _, number in own], wait):
                    done.update((task, number) for number in numbers)
                    bar.update(sum(map(task.matrix.size_of, numbers)))
            parts = [part for part in parts if part not in done]
        passes.look()
    return True


def _free(source: EmbeddingSource, device: torch.device) -> None:
    """Unload, and hand a device's memory back. cuSOLVER and NCCL cannot use what torch keeps."""
    holder = source.inner if isinstance(source, BandedSource) else source
    network = None if holder._network is None else weakref.ref(holder._network)
    source.unload()
    if network and device.type != "cpu":
        if network() is not None and holder._borrowed is None:  # it refers to itself
            gc.collect()
        torch.accelerator.empty_cache()


def _settle(matrix: StoredRows, room: Room, writer: Writer) -> None:
    """Bring a matrix as near to the device as it fits, with the room that the model has left."""
    if not matrix.in_memory:
        if matrix.memory is None:
            writer.catch_up()
        matrix.refresh()
        if not all(map(matrix.has, range(len(matrix.spans)))):
            raise UdlensError(
                f"{matrix.files[0].folder.parent} was emptied while it was being filled; "
                "run the command again"
            )
    matrix.device, memory = room.device, matrix.memory
    if room.device.type != "cpu" and not (memory and memory.device == room.device):
        shape = matrix.packed_shape
        memory = room.on_device(shape) or memory or room.on_host(shape)
    if memory:
        matrix.hold_in(memory)
