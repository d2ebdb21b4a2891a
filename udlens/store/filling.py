"""Computing the parts of a text's vectors that are missing, in one process or in several.

Each part is computed and written on its own. A fill that was interrupted therefore goes on from
where it stopped, and several processes can share one.
"""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from udlens._util.devices import ending_together, evaluating_on
from udlens._util.errors import UdlensError
from udlens._util.files import cache_dir, writing_cache
from udlens._util.progress import progress
from udlens.embeddings.source import EmbeddingSource, clipped
from udlens.store.disk import RowFile, ScratchFile
from udlens.store.rows import PackedRows

log = logging.getLogger(__name__)

#: A text's vectors that are not cached stay in memory up to this size, and go to the disk beyond.
MEMORY_BYTES = 2**28


@dataclass(frozen=True)
class Workers:
    """Processes that fill the same entries at the same point of their program."""

    #: This one's place among those that do the work, or None if it only waits.
    rank: int | None = 0
    count: int = 1
    #: All of torch's process group, or 1 for a process that acts alone.
    world_size: int = 1


ALONE = Workers()


@dataclass(eq=False)
class Part:
    """Some rows of some matrices, and how to compute them. `read` also gives notes to keep."""

    #: The same list for all parts of these matrices.
    matrices: list[PackedRows]
    number: int
    index: np.ndarray
    read: Callable[[], tuple[list[Tensor], dict[str, object]]]
    #: For vectors in the cache, which other processes may be filling too.
    lock: Path | None
    source: EmbeddingSource

    @property
    def done(self) -> bool:
        return all(matrix.has(self.number) for matrix in self.matrices)

    def fill(self, device: torch.device | str, wait: bool) -> None:
        """Unless another process is at it, or has done it meanwhile."""
        with self._locked(wait):
            for matrix in self.matrices:
                matrix.refresh()
            if self.done:
                return
            self.source.move_to(device)
            # The store outlives whatever this caller has turned on.
            with evaluating_on(self.source.device):
                found, notes = self.read()
            found = [clipped(self.source, vectors) for vectors in found]
            self._check(found)
            self._make_room(found)
            for matrix, vectors in zip(self.matrices, found, strict=True):
                matrix.write(self.number, self.index, vectors, **notes)

    def _locked(self, wait: bool) -> AbstractContextManager[object]:
        if self.lock is None:
            return nullcontext()
        self.lock.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.lock, timeout=-1 if wait else 0)

    def _check(self, found: list[Tensor]) -> None:
        name = self.source.location
        for matrix, vectors in zip(self.matrices, found, strict=True):
            expected = (len(self.index), matrix.shape[1] or vectors.shape[-1])
            if vectors.shape != expected:
                raise UdlensError(
                    f"{name} gives vectors of the shape {tuple(vectors.shape)} where {expected} is "
                    "due; give a row of one width for each word"
                )
            if not vectors.isfinite().all():
                raise UdlensError(
                    f"{name} gives NaN or infinity for some words; check its weights and precision"
                )

    def _make_room(self, found: list[Tensor]) -> None:
        """Only the first part of a matrix shows how large it will be."""
        count, both = self.matrices[0].count, zip(self.matrices, found, strict=True)
        need = sum(2 * count * new.shape[1] for matrix, new in both if not matrix.record["parts"])
        if self.lock is None:
            if need <= MEMORY_BYTES:
                return
            self.matrices[:] = [ScratchFile(count) for _ in self.matrices]
        if need > (free := shutil.disk_usage(self.lock.parent if self.lock else cache_dir()).free):
            raise UdlensError(
                f"these layers of {count} words need {need / 1e9:.1f} GB of cache, "
                f"and {free / 1e9:.1f} GB is free; lower max_words, choose fewer layers, "
                "or set UDLENS_CACHE to another folder"
            )


def fill_together(
    parts: Sequence[Part], device: torch.device | str, workers: Workers = ALONE
) -> None:
    """Each worker fills its share of the parts, and then whatever is still missing.

    Something is missing where machines have caches of their own. Other runs that want the same
    vectors take their turns through the parts' locks.
    """
    _drop_damaged(parts)
    # The largest first, so that each share gets its part of the large and of the small.
    shares = sorted(parts, key=lambda part: -len(part.index)) if workers.count > 1 else parts
    for mine in (shares[workers.rank :: workers.count], parts):
        with ending_together(workers.world_size):
            if workers.rank is not None:
                _fill([part for part in mine if not part.done], device, quiet=workers.rank > 0)
        for matrix in {matrix for part in parts if not part.done for matrix in part.matrices}:
            matrix.refresh()


def _drop_damaged(parts: Sequence[Part]) -> None:
    indices = defaultdict[RowFile, dict[int, np.ndarray]](dict)
    for part in parts:
        for file in part.matrices:
            if isinstance(file, RowFile):
                indices[file][part.number] = part.index
    if damaged := [file for file, rows in indices.items() if file.drop_damaged(rows)]:
        log.warning(
            "Some vectors in %s are damaged, as by an interrupted copy, so they are made again.",
            damaged[0].folder.parent,
        )


def _fill(parts: list[Part], device: torch.device | str, quiet: bool) -> None:
    if not parts:
        return
    total, taken = sum(len(part.index) for part in parts), []
    with progress(total, "Word vectors", "words", quiet) as bar, writing_cache(cache_dir()):
        for part in parts:
            try:
                part.fill(device, wait=False)
                bar.update(len(part.index))
            except Timeout:
                taken.append(part)
        if taken:
            log.info("Waiting for another process that is computing the same vectors")
        for part in taken:
            part.fill(device, wait=True)
            bar.update(len(part.index))
