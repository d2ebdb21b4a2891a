"""From a source to a matrix's memory and files, in passes of as many parts as suit the device."""

import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from torch import Tensor

from udlens._util.batching import within_memory
from udlens._util.devices import evaluating_on
from udlens._util.errors import UdlensError
from udlens._util.files import activations_dir, cache_dir, is_writable, writing_cache
from udlens._util.transfers import to_device, to_host
from udlens.embeddings.source import EmbeddingSource, clipped, words_at_once
from udlens.store.disk import ScratchFile
from udlens.store.matrix import StoredRows
from udlens.store.memory import Room, bytes_of, on_host
from udlens.store.rows import pack
from udlens.store.writer import Writer

#: On a CPU, a text's vectors that are not cached stay in memory up to this size. Beyond it they go
#: to the disk if there is one with room, which keeps memory flat.
MEMORY_BYTES = 2**28
#: The most parts that wait in memory to be written, as each holds a lock's file open.
_BACKLOG = 256
#: For another process's part. With no limit, filelock refuses a lock that the writer still holds.
_PATIENCE_SECONDS = 7 * 24 * 3600


@dataclass(eq=False)
class Task:
    """A matrix, and how to compute some of its parts: [row, unit] for each layer."""

    matrix: StoredRows
    source: EmbeddingSource
    read: Callable[[list[int]], list[Tensor]]


class _Pass(NamedTuple):
    task: Task
    parts: list[int]
    #: Waits for the pass, and gives the highest power of its rows.
    power: Callable[[], Tensor]


class Passes:
    """Those of one fill. The host looks at each only once it has queued the next."""

    def __init__(self, room: Room, writer: Writer) -> None:
        self.room, self.writer, self.device = room, writer, room.device
        #: Whether another network of the same size will be loaded after the present one.
        self.model_follows = False
        self._unseen = deque[_Pass]()
        self._placed = set[StoredRows]()
        self._free_disk: dict[Path, int] = {}

    def fill(self, task: Task, parts: Sequence[int], wait: bool) -> Iterator[list[int]]:
        """Give the parts as they are done. Without `wait`, skip those that others are at."""
        matrix, due = task.matrix, deque(parts)
        while due:
            cache = writing_cache(activations_dir()) if matrix.locks else nullcontext()
            with cache, self._claimed(matrix, due, wait) as locks:
                claimed = [*locks]
                matrix.refresh()
                if missing := [part for part in claimed if not matrix.has(part)]:
                    self._run(task, missing, locks)
            self.writer.catch_up(_BACKLOG if matrix.memory else len(missing))
            self.look(but=1)
            yield claimed

    def look(self, but: int = 0) -> None:
        """Wait for the passes, but for the last so many, and count their rows as there."""
        while len(self._unseen) > but:
            task, parts, arrived = self._unseen.popleft()
            if (power := arrived()).isnan():
                raise UdlensError(
                    f"{task.source.location} gives NaN or infinity for some words; "
                    "check its weights and precision"
                )
            if power:
                task.matrix.notes = task.matrix.notes | {"scaled": True}
            if task.matrix.memory:
                task.matrix.held.update(parts)

    @contextmanager
    def _claimed(
        self, matrix: StoredRows, due: deque[int], wait: bool
    ) -> Iterator[dict[int, ExitStack]]:
        """The next pass's parts, with what releases each. Any that is taken out stays locked."""
        locks, words = dict[int, ExitStack](), 0
        most = 0 if wait else words_at_once(self.device, matrix.widths)
        try:
            while due and (not locks or words + matrix.size_of(due[0]) <= most):
                part = due.popleft()
                with nullcontext() if wait else suppress(Timeout):
                    locks[part] = _locked(matrix.locks, part, wait)
                    words += matrix.size_of(part)
            yield locks
        finally:
            for lock in locks.values():
                lock.close()

    def _run(self, task: Task, parts: list[int], locks: dict[int, ExitStack]) -> None:
        matrix, source, sizes = task.matrix, task.source, [*map(task.matrix.size_of, parts)]
        source.move_to(self.device)
        # The store outlives whatever this caller has turned on.
        with evaluating_on(source.device), within_memory(source.location):
            packed = pack(_checked(task, task.read(parts), sum(sizes)))
        if matrix not in self._placed:
            self._placed.add(matrix)
            self.room.awaited = _next_model(source) if self.model_follows else (0, 0)
            self._place(matrix)
        by_part, highest = dict(zip(parts, packed.split(sizes), strict=True)), packed[..., 0].amax()
        if memory := matrix.memory:
            for part, rows in by_part.items():
                memory.write(matrix.spans[part], rows)
            if memory.device.type != "cpu":
                highest = to_device(highest, memory.device)
        power = to_host(highest)  # queued after the rows, which are in place once it has arrived
        self._unseen.append(_Pass(task, parts, power))
        for part, rows in by_part.items() if matrix.files else ():
            views = memory.views(matrix.spans[part]) if memory else [rows]
            self.writer.add(partial(self._write, matrix, part, views, power, locks.pop(part)))

    def _write(
        self,
        matrix: StoredRows,
        part: int,
        views: list[Tensor],
        power: Callable[[], Tensor],
        lock: ExitStack,
    ) -> None:
        """In the writer's thread. What is not a number stays out, and `look` refuses it."""
        with lock, writing_cache(matrix.files[0].folder.parent):
            if power().isnan():
                return
            notes = {name: note for name, note in matrix.notes.items() if name != "scaled"}
            for file, cells in zip(matrix.files, on_host(views, matrix.widths), strict=True):
                file.write(part, cells, notes | ({"scaled": True} if cells[:, 0].any() else {}))
                # No process here will read it, and a copy would crowd out the model's files.
                if matrix.memory and self.room.neighbours == 1:
                    file.release()

    def _place(self, matrix: StoredRows) -> None:
        """Find room for a matrix, whose size only its first pass shows."""
        shape, cpu = matrix.packed_shape, self.device.type == "cpu"
        sizes = [bytes_of((shape[0], 1 + width)) for width in matrix.widths]
        if matrix.locks:
            new = zip(sizes, matrix.files, strict=True)
            need = sum(size for size, file in new if not file.record["sums"])
            self._take_disk(activations_dir(), need, shape[0])
        if matrix.memory or (matrix.files and cpu):
            return
        if not (cpu and sum(sizes) > MEMORY_BYTES and self._disk_left(cache_dir()) >= sum(sizes)):
            matrix.memory = self.room.on_device(shape) or self.room.on_host(shape)
        if not (matrix.memory or matrix.files):
            with writing_cache(cache_dir()):
                self._take_disk(cache_dir(), sum(sizes), shape[0])
            matrix.files = [ScratchFile(matrix.spans) for _ in sizes]

    def _disk_left(self, folder: Path) -> int:
        """Measured once, as some of what has been given out is still to be written."""
        if folder not in self._free_disk:
            self._free_disk[folder] = shutil.disk_usage(folder).free if is_writable(folder) else 0
        return self._free_disk[folder]

    def _take_disk(self, folder: Path, need: int, words: int) -> None:
        if need > (free := self._disk_left(folder)):
            raise UdlensError(
                f"these layers of {words} words need {need / 1e9:.1f} GB of cache, "
                f"and {free / 1e9:.1f} GB is free; lower max_words, choose fewer layers, "
                "or set UDLENS_CACHE to another folder"
            )
        self._free_disk[folder] -= need


def _locked(folder: Path | None, part: int, wait: bool) -> ExitStack:
    held = ExitStack()
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / f"{part}.lock", thread_local=False)  # the writer releases it
        held.enter_context(lock.acquire(_PATIENCE_SECONDS if wait else 0))
    return held


def _next_model(source: EmbeddingSource) -> tuple[int, int]:
    """What it takes of the host, and of the device. There it takes this one's place, if it can."""
    size = sum(weights.nbytes for weights in source.network.parameters())
    return size, 0 if source._borrowed is None else size


def _checked(task: Task, found: list[Tensor], words: int) -> list[Tensor]:
    """A matrix takes its widths from its first pass."""
    widths = task.matrix.widths
    for layer, (width, vectors) in enumerate(zip(widths, found, strict=True)):
        if vectors.shape != (expected := (words, width or vectors.shape[-1])):
            raise UdlensError(
                f"{task.source.location} gives vectors of the shape {tuple(vectors.shape)} where "
                f"{expected} is due; give a row of one width for each word"
            )
        widths[layer] = expected[1]
    return [clipped(task.source, vectors) for vectors in found]
