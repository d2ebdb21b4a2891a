"""Writes that either finish or leave the old file alone, and the user's cache folder."""

import errno
import hashlib
import json
import logging
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from udlens._util.errors import UdlensError

log = logging.getLogger(__name__)

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_dir() -> Path:
    import platformdirs

    return Path(os.environ.get("UDLENS_CACHE") or platformdirs.user_cache_dir("udlens"))


def runs_dir() -> Path:
    return Path(os.environ.get("UDLENS_RUNS") or "runs")


def activations_dir() -> Path:
    return Path(os.environ.get("UDLENS_ACTIVATIONS") or cache_dir() / "activations")


@contextmanager
def writing_cache(folder: Path) -> Iterator[None]:
    """Turn a failure to write under `folder`, which is part of the cache, into advice."""
    if not is_writable(folder):
        raise UdlensError(
            f"cannot write the cache at {folder}; set UDLENS_CACHE to a folder that you can "
            "write to"
        )
    try:
        yield
    except OSError as error:
        elsewhere = error.filename is None or not Path(error.filename).is_relative_to(folder)
        if elsewhere and error.errno not in (*NO_ROOM, errno.EIO, errno.ENOLCK):
            raise
        raise UdlensError(
            f"cannot write the cache at {folder}: {error.strerror or error}. "
            "Free some space, or set UDLENS_CACHE to another folder"
        ) from None


class Scratch:
    """A folder that lasts as long as this object. It is in the cache, as /tmp may be small."""

    def __init__(self) -> None:
        with writing_cache(cache_dir() / "scratch"):
            self.path = Path(tempfile.mkdtemp(dir=cache_dir() / "scratch"))
        weakref.finalize(self, _remove_own, self.path, os.getpid())


def _remove_own(folder: Path, process: int) -> None:
    if os.getpid() == process:  # and not a forked worker
        shutil.rmtree(folder, ignore_errors=True)


def hash_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which is created if it is missing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Open `path` for writing, so that it changes only if the block finishes.

    If the writing fails, the OSError names `path`.
    """
    path = Path(path)
    if path.is_dir():
        raise UdlensError(f"{path} is a folder; name a file to write")
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        with _naming(path, path), path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    with _naming(path, partial):
        try:
            with partial.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _naming(path: Path, written: Path) -> Iterator[None]:
    """An error in writing names no file, or else a temporary one that the user has never seen."""
    try:
        yield
    except OSError as error:
        if error.filename == str(written) or (error.filename is None and error.errno in NO_ROOM):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def write_text(path: str | Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode())


def write_json(path: str | Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UdlensError(f"{path} is not valid JSON ({error}); restore or remove it") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a run or sweep folder, so that two commands never write to it at once."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UdlensError(
            f"another command is writing to {folder}; wait, or choose another --run_dir"
        ) from None
    with lock:
        yield


def fill_once(folder: Path, fill: Callable[[Path], None], whole: Callable[[Path], bool]) -> Path:
    """Make the cache entry `folder` by calling `fill`, unless a whole one is there.

    One process fills while the others wait. The entry appears by a rename after its files are on
    disk, so neither a kill nor a full disk can leave a part of it under the real name.
    """
    from filelock import FileLock, Timeout

    if whole(folder):
        return folder
    partial = folder.with_name(folder.name + ".partial")
    lock = FileLock(folder.with_name(folder.name + ".lock"))
    with writing_cache(folder.parent):
        try:
            lock.acquire(timeout=1)
        except Timeout:
            log.info("Waiting for another process to fill %s", folder)
            lock.acquire()
        try:
            if not whole(folder):
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                fill(partial)
                for file in partial.iterdir():
                    with file.open("rb+") as stream:
                        os.fsync(stream.fileno())
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            lock.release()
    return folder


def cached_bytes(file: Path, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, kept in `file` beside its hash, and made again if the two differ.

    It is for what takes only seconds, so a cache that cannot be written is no fault.
    """

    def fill(folder: Path) -> None:
        (folder / file.name).write_bytes(make())
        (folder / "sha256").write_text(hash_files([folder / file.name]))

    def whole(folder: Path) -> bool:
        try:
            return (folder / "sha256").read_bytes() == hash_files([file]).encode()
        except OSError:
            return False

    if not whole(file.parent):
        if not is_writable(file.parent.parent):
            return make()
        fill_once(file.parent, fill, whole)
    return file.read_bytes()
