"""One layer's packed rows in a file, which any number of processes write in parts."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from xxhash import xxh3_64_hexdigest as checksum

from udlens._util.files import Scratch, is_writable, writing_cache

#: File systems keep times to two seconds at worst, so a newer file may change and keep its own.
_SETTLED_SECONDS = 2


class RowFile:
    """`folder` holds the rows and a record. `spans` says which rows each part has.

    The record has the width, the checksum of each part that is written, any notes, and the file's
    times as of when all parts were last checked. Nothing waits for the disk, so after a crash the
    record may name a part that never got there, which its checksum then shows.
    """

    def __init__(self, folder: Path, spans: Sequence[slice]) -> None:
        self.folder, self.path, self.spans = folder, folder / "rows", spans
        self.refresh()

    def refresh(self) -> dict[str, Any]:
        """See what other processes have written. A file of the wrong size counts as empty."""
        found: dict[str, Any] = {"width": 0, "sums": {}, "notes": {}}
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((self.folder / "parts.json").read_text())
            if self.path.stat().st_size == 2 * self.spans[-1].stop * (1 + record["width"]):
                found = record | {"sums": {**record["sums"]}, "notes": {**record["notes"]}}
        self.record = found
        return found

    def has(self, part: int) -> bool:
        return str(part) in self.record["sums"]

    def write(self, part: int, packed: np.ndarray, notes: dict[str, object]) -> None:
        """`packed` is [row, cell], and contiguous."""
        digest, row_bytes = checksum(packed.data), packed[0].nbytes
        self.folder.mkdir(parents=True, exist_ok=True)
        # One writer at a time, since a network file system may not merge writes to one page.
        with FileLock(self.folder / "write.lock"):
            record = self.refresh()  # and not `self.record`, which another thread sets too
            if str(part) in record["sums"]:
                return
            self.path.touch()  # and never emptied, since a run may read rows whose record is lost
            # Plain writes, because writing through a mapping turns a full disk into a bus error.
            with self.path.open("r+b") as stream:
                stream.truncate(self.spans[-1].stop * row_bytes)
                stream.seek(self.spans[part].start * row_bytes)
                stream.write(packed.data)
            sums, notes = record["sums"] | {str(part): digest}, record["notes"] | notes
            self._note({"width": packed.shape[1] - 1, "sums": sums, "notes": notes})

    def release(self) -> None:
        """Have the system send what it holds of the file to the disk, and keep no copy."""
        if hasattr(os, "posix_fadvise"):
            with suppress(OSError), self.path.open("rb") as stream:
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _note(self, record: dict[str, Any]) -> None:
        """Under the write lock."""
        draft = self.folder / "parts.partial"
        draft.write_text(json.dumps(record))
        draft.replace(self.folder / "parts.json")
        self.record = record

    def drop_damaged(self) -> bool:
        """Count the parts whose rows have changed as not written, and say if there were any."""
        if self._is_checked():
            return False
        writable = is_writable(self.folder)
        with FileLock(self.folder / "write.lock") if writable else nullcontext():
            if self._is_checked():
                return False
            times, sums = self._times(), self.record["sums"]
            settled = time.time() - max(times) > _SETTLED_SECONDS
            sound = {
                str(part): sums[str(part)]
                for part, span in enumerate(self.spans)
                if self.has(part) and checksum(self.mapped()[span].data) == sums[str(part)]
            }
            if sound != sums:
                with writing_cache(self.folder):
                    self._note(self.record | {"sums": sound})
            elif settled and writable:
                with suppress(OSError), self.path.open("r+b") as stream:  # it only saves time
                    os.fsync(stream.fileno())  # what was checked may have been in memory alone
                    self._note(self.record | {"checked": times})
        return sound != sums

    def _times(self) -> list[float]:
        status = self.path.stat()
        return [status.st_mtime, status.st_ctime]

    def _is_checked(self) -> bool:
        self.refresh()
        return not self.record["sums"] or self.record.get("checked") == self._times()

    def mapped(self) -> np.ndarray:
        """[row, cell]. Each read maps it anew, so that no page stays charged to the process."""
        shape = self.spans[-1].stop, 1 + self.record["width"]
        return np.asarray(np.memmap(self.path, np.float16, "r", shape=shape))


class ScratchFile(RowFile):
    """One that lasts as long as this object."""

    def __init__(self, spans: Sequence[slice]) -> None:
        self._scratch = Scratch()
        super().__init__(self._scratch.path, spans)
