"""A matrix on the disk that is written in parts, by any number of processes, and read by row.

Values take two bytes each. A row is divided by the power of two that brings it into float16's
range, and has that power in a last cell, so that no value is clipped.
"""

import json
import os
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from udlens._util.batching import CHUNK_WORDS
from udlens._util.files import is_writable, write_json, writing_cache

_LARGEST = torch.finfo(torch.float16).max
#: File systems keep times to two seconds at worst, so a newer file may change and keep its own.
_SETTLED_SECONDS = 2


def as_stored(vectors: Tensor) -> Tensor:
    """Rounded as in the store. Prediction rounds too, and so sees what evaluation saw.

    The result is in half precision, unless a value would not fit.
    """
    return _unpacked(_packed(vectors))


def _packed(vectors: Tensor) -> Tensor:
    peak = vectors.abs().amax(-1, keepdim=True).float()
    power = (torch.frexp(peak).exponent - 15).where(peak > _LARGEST, 0).float()
    scaled = vectors / power.exp2() if power.any() else vectors
    return torch.cat([scaled.half(), power.half()], dim=-1)


def _unpacked(rows: Tensor) -> Tensor:
    values, power = rows[..., :-1], rows[..., -1:]
    return values.float() * power.float().exp2() if power.any() else values


class Matrix:
    shape: tuple[int, ...]

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        raise NotImplementedError

    def blocks(self) -> Iterator[Tensor]:
        """All rows, a few at a time."""
        for start in range(0, self.shape[0], CHUNK_WORDS):
            yield self.rows(np.arange(start, min(start + CHUNK_WORDS, self.shape[0])))


class RowFile(Matrix):
    """`folder` holds the rows, and a record of their width and of the parts that are written.

    The record has each part's checksum, and the file's times as of when all were last checked.
    """

    def __init__(self, folder: Path, count: int) -> None:
        self.folder, self.path, self.count = folder, folder / "rows", count
        self.refresh()

    def refresh(self) -> None:
        """See what other processes have written. A file of the wrong size counts as empty."""
        self.record: dict[str, Any] = {"width": 0, "parts": []}
        try:
            record = json.loads((self.folder / "parts.json").read_text())
            if self.path.stat().st_size == 2 * self.count * (record["width"] + 1):
                self.record = {**record, "parts": list(record["parts"])}
        except (OSError, ValueError, KeyError, TypeError):
            pass
        self.shape = (self.count, self.record["width"])

    def has(self, part: int) -> bool:
        return part in self.record["parts"]

    def write(self, part: int, index: np.ndarray, vectors: Tensor, **notes: object) -> None:
        """A part counts as written only once its rows are on the disk."""
        rows = _packed(vectors).cpu().numpy()
        self.folder.mkdir(parents=True, exist_ok=True)
        # One writer at a time, since a network file system may not merge writes to one page.
        with FileLock(self.folder / "write.lock"):
            self.refresh()
            if self.has(part):
                return
            # Plain writes, because writing through a mapping turns a full disk into a bus error.
            with self.path.open("r+b" if self.record["parts"] else "wb") as stream:
                stream.truncate(self.count * rows[0].nbytes)
                for run in np.split(np.arange(len(index)), np.flatnonzero(np.diff(index) != 1) + 1):
                    stream.seek(index[run[0]] * rows[0].nbytes)
                    stream.write(rows[run].tobytes())
                stream.flush()
                os.fsync(stream.fileno())
            parts = sorted([*self.record["parts"], part])
            sums = self.record.get("sums", {}) | {str(part): zlib.crc32(rows.tobytes())}
            self._note(**notes, width=vectors.shape[1], parts=parts, sums=sums)

    def _note(self, **changes: object) -> None:
        write_json(self.folder / "parts.json", self.record | changes, indent=None)
        self.refresh()

    def drop_damaged(self, indices: Mapping[int, np.ndarray]) -> bool:
        """Count the parts whose rows have changed as not written, and say if there were any.

        `indices` has each part's rows.
        """
        if self._is_checked():
            return False
        writable = is_writable(self.folder)
        with FileLock(self.folder / "write.lock") if writable else nullcontext():
            if self._is_checked():
                return False
            times, parts = self._times(), self.record["parts"]
            settled = time.time() - max(times) > _SETTLED_SECONDS
            sound = [part for part in parts if self._is_sound(part, indices[part])]
            if sound != parts:
                with writing_cache(self.folder):
                    self._note(parts=sound)
            elif settled and writable:
                with suppress(OSError):  # it only saves time
                    self._note(checked=times)
        return sound != parts

    def _times(self) -> list[float]:
        status = self.path.stat()
        return [status.st_mtime, status.st_ctime]

    def _is_checked(self) -> bool:
        self.refresh()
        return not self.record["parts"] or self.record.get("checked") == self._times()

    def _is_sound(self, part: int, index: np.ndarray) -> bool:
        return zlib.crc32(self.packed(index).data) == self.record["sums"].get(str(part))

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        return _unpacked(torch.from_numpy(self.packed(index)))[..., column].contiguous()

    def packed(self, index: np.ndarray) -> np.ndarray:
        """Each read maps the file anew, so that no page stays charged to the process."""
        mapped = np.memmap(self.path, np.float16, "r", shape=(self.count, self.shape[1] + 1))
        return np.asarray(mapped)[index]


class StackedRows(Matrix):
    """[row, file, unit], with zeros after the units of a narrower file."""

    def __init__(self, files: Sequence[RowFile]) -> None:
        self.files = files
        self.shape = (files[0].count, len(files), max(file.shape[1] for file in files))

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        files = self.files[column] if isinstance(column, slice) else [self.files[column]]
        stacked = np.empty((*np.shape(index), len(files), self.shape[2] + 1), np.float16)
        for place, file in enumerate(files):
            own, width = file.packed(index), file.shape[1]
            stacked[..., place, : width + 1] = own
            if width < self.shape[2]:
                stacked[..., place, width:-1], stacked[..., place, -1] = 0, own[..., -1]
        rows = _unpacked(torch.from_numpy(stacked))
        return rows if isinstance(column, slice) else rows[..., 0, :]
