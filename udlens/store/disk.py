"""A matrix on the disk that is written in parts, by any number of processes, and read by row."""

import json
import os
import time
import zlib
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from udlens._util.files import Scratch, is_writable, write_json, writing_cache
from udlens.store.rows import PackedRows, pack

#: File systems keep times to two seconds at worst, so a newer file may change and keep its own.
_SETTLED_SECONDS = 2


class RowFile(PackedRows):
    """`folder` holds the rows, and a record of their width and of the parts that are written.

    The record has each part's checksum, and the file's times as of when all were last checked.
    """

    def __init__(self, folder: Path, count: int) -> None:
        super().__init__(count)
        self.folder, self.path = folder, folder / "rows"
        self.refresh()

    def refresh(self) -> None:
        """A file of the wrong size counts as empty."""
        self.record = {"width": 0, "parts": [], "sums": {}}
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((self.folder / "parts.json").read_text())
            if self.path.stat().st_size == 2 * self.count * (record["width"] + 1):
                self.record = record | {"parts": [*record["parts"]], "sums": {**record["sums"]}}

    def write(self, part: int, index: np.ndarray, vectors: Tensor, **notes: object) -> None:
        """A part counts as written only once its rows are on the disk."""
        rows = pack(vectors).cpu().numpy()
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
            sums = self.record["sums"] | {str(part): zlib.crc32(rows.tobytes())}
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
        return zlib.crc32(self.packed(index).numpy().data) == self.record["sums"].get(str(part))

    def packed(self, index: np.ndarray) -> Tensor:
        """Each read maps the file anew, so that no page stays charged to the process."""
        mapped = np.memmap(self.path, np.float16, "r", shape=(self.count, self.shape[1] + 1))
        return torch.from_numpy(np.asarray(mapped)[index])


class ScratchFile(RowFile):
    """One that lasts as long as this object."""

    def __init__(self, count: int) -> None:
        self._scratch = Scratch()
        super().__init__(self._scratch.path, count)
