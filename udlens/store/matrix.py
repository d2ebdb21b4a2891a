"""A matrix that is filled in parts, and read from memory or else from its files."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from torch import Tensor

from udlens._util.devices import CPU
from udlens._util.transfers import to_device
from udlens.store.disk import RowFile
from udlens.store.memory import MemoryRows, Shape, staging
from udlens.store.rows import Matrix, unpacked

#: One thread alone reads more slowly than a fast disk or the system's cache can give.
READING_THREADS = 4


class StoredRows(Matrix):
    """[row, unit], or if it is `stacked`, [row, layer, unit] with zeros after a narrower layer.

    `parts` has the rows of each part. They are held in that order, so a part is one span of memory
    and of each layer's file.
    """

    def __init__(self, parts: Sequence[np.ndarray], layers: int, stacked: bool = False) -> None:
        ends = accumulate(map(len, parts), initial=0)
        self.spans = [slice(start, stop) for start, stop in pairwise(ends)]
        self._places = np.argsort(np.concatenate(parts))
        self.widths, self.stacked, self.device = [0] * layers, stacked, CPU
        #: One for each layer, unless the rows are in memory alone.
        self.files: list[RowFile] = []
        #: For rows in the cache: the folder of the locks by which processes share out its parts.
        self.locks: Path | None = None
        self.memory: MemoryRows | None = None
        #: The parts that are in `memory`.
        self.held = set[int]()
        #: What is kept with the rows. `scaled` is there if any row has a power other than 0.
        self.notes: dict[str, object] = {}

    def cache_in(self, folders: Sequence[Path], locks: Path) -> None:
        self.files, self.locks = [RowFile(folder, self.spans) for folder in folders], locks

    @property
    def shape(self) -> tuple[int, ...]:
        count, layers, cells = self.packed_shape
        return (count, layers, cells - 1) if self.stacked else (count, cells - 1)

    @property
    def packed_shape(self) -> Shape:
        return len(self._places), len(self.widths), 1 + max(self.widths)

    def size_of(self, part: int) -> int:
        return self.spans[part].stop - self.spans[part].start

    @property
    def in_memory(self) -> bool:
        return len(self.held) == len(self.spans)

    def has(self, part: int) -> bool:
        return part in self.held or bool(self.files and all(f.has(part) for f in self.files))

    def refresh(self) -> None:
        """See what has been written to the files."""
        for layer, file in enumerate(self.files):
            file.refresh()
            self.widths[layer] = self.widths[layer] or file.record["width"]
            self.notes = self.notes | file.record["notes"]

    def hold_in(self, memory: MemoryRows) -> None:
        """Bring all rows there, from another memory or from the files."""
        if self.memory and self.memory is not memory:
            self.memory.copy_to(memory)
        self.memory = memory
        with ThreadPoolExecutor(READING_THREADS) as threads:
            for part, span in enumerate(self.spans):
                if part not in self.held:
                    packed = staging((self.size_of(part), *self.packed_shape[1:]), memory.device)
                    cells = packed.numpy().swapaxes(0, 1)
                    list(threads.map(_read, self.files, [span] * len(cells), cells))
                    memory.write(span, packed)
                    self.held.add(part)

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        places, layers = self._places[index.ravel()], slice(None)
        if self.stacked:
            layers = column if isinstance(column, slice) else slice(column, column + 1 or None)
        if self.memory:
            packed = self.memory.take(places, layers, self.device)
        else:
            packed = self._from_files(places, self.files[layers])
        rows = unpacked(packed, "scaled" in self.notes)
        if not self.stacked:
            rows = rows[:, 0, column].contiguous()
        elif not isinstance(column, slice):
            rows = rows[:, 0]
        return rows.unflatten(0, index.shape)

    def _from_files(self, places: np.ndarray, files: list[RowFile]) -> Tensor:
        packed = staging((len(places), len(files), self.packed_shape[2]), self.device)
        for file, cells in zip(files, packed.numpy().swapaxes(0, 1), strict=True):
            _read(file, places, cells)
        return to_device(packed, self.device)


def _read(file: RowFile, places: slice | np.ndarray, cells: np.ndarray) -> None:
    mapped = file.mapped()
    if (
        isinstance(places, np.ndarray)
        and cells.flags.c_contiguous
        and mapped[0].size == cells.shape[1]
    ):
        mapped.take(places, axis=0, out=cells, mode="clip")  # the one mode that needs no buffer
    else:
        cells[:, : mapped.shape[1]], cells[:, mapped.shape[1] :] = mapped[places], 0
