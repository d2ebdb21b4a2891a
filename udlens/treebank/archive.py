"""A zip or tar archive, read into memory, so that no name in it ever becomes a path to write."""

import gzip
import io
import logging
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from udlens._util.errors import UdlensError, first_line
from udlens.treebank.decoding import GZIP_START
from udlens.treebank.splits import is_treebank_file

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 10**9
MAX_MEMBERS = 100_000
#: A browser numbers a second download before its last ending, as in x.tar (1).gz.
ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar[-_ ()0-9]*\.(gz|bz2|xz))$", re.IGNORECASE)
_PIECE = 2**20
#: zipfile raises RuntimeError for a password or an unknown compression, and bz2 raises OSError.
DAMAGE = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


class DamagedArchive(UdlensError):
    """An archive that cannot be read to its end."""


@dataclass
class _Member:
    name: str
    size: int
    #: Opens it, unless it is a link or a device.
    open: Callable[[], IO[bytes] | None] | None


def is_archive(path: Path) -> bool:
    """By its content, whatever it is called. One that is too damaged for that goes by its name."""
    if ARCHIVE.search(path.name):
        return True
    with suppress(*DAMAGE):  # the reader of single files will say what is wrong
        return path.is_file() and (_is_zip(path) or _starts_as_tar(path))
    return False


def _is_zip(path: Path) -> bool:
    """`is_zipfile` goes by the end, so it would miss a cut zip, and take a tar that ends in one."""
    with path.open("rb") as stream:
        return stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _starts_as_tar(path: Path) -> bool:
    """`is_tarfile` would also take a file that begins with zeros."""
    with tarfile.open(path) as file:
        return file.next() is not None


def read_archive(
    archive: Path, wanted: Callable[[Path], bool], limit: int = MAX_UNPACKED_BYTES
) -> dict[Path, bytes]:
    """The content of each `wanted` file, by its path inside the archive.

    `limit` bounds the bytes of all its files, wanted or not, and of any gzip inside those wanted.
    """
    contents, unpacked = dict[Path, bytes](), 0
    try:
        members = _zip_members if _is_zip(archive) else _tar_members
        for count, member in enumerate(members(archive, limit), 1):
            unpacked += member.size
            _check_limits(archive, unpacked, count, limit)
            inner = Path(member.name.replace("\\", "/"))
            if inner.anchor or ".." in inner.parts:
                raise UdlensError(
                    f"{archive} has {member.name[:100]!r}, which points outside it; "
                    "pack the treebank's folder again, from the folder above it"
                )
            if not wanted(inner):
                continue
            stream = member.open() if member.open else None
            if stream is None:
                if is_treebank_file(inner):
                    raise UdlensError(f"{archive} has {inner} as a link; pack the file itself")
                continue
            with stream:
                content = stream.read(member.size)
            if inner in contents:
                if contents[inner] != content:
                    raise UdlensError(
                        f"{archive} has two different files called {inner}; pack it again with "
                        "the one that you mean"
                    )
                log.warning("%s has %s twice. It is read once.", archive, inner)
            contents[inner] = content
            if content.startswith(GZIP_START):
                unpacked += _size(gzip.GzipFile(fileobj=io.BytesIO(content)), limit)
                _check_limits(archive, unpacked, count, limit)
    except DAMAGE as error:
        raise DamagedArchive(
            f"cannot unpack {archive} ({first_line(error)}); fetch it again, or unpack it yourself "
            "and give the folder"
        ) from None
    return contents


def _check_limits(archive: Path, unpacked: int, members: int, limit: int) -> None:
    if unpacked > limit or members > MAX_MEMBERS:
        raise UdlensError(
            f"{archive} passes the limit of {limit / 1e9:g} GB unpacked or "
            f"{MAX_MEMBERS:,} files; unpack it yourself, and give one treebank's folder"
        )


def _size(stream: io.BufferedIOBase | IO[bytes], limit: int) -> int:
    """How much is left of a stream, counted no further than the limit."""
    size = 0
    while size <= limit and (piece := stream.read(_PIECE)):
        size += len(piece)
    return size


def _zip_members(archive: Path, limit: int) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as file:
        entries = file.infolist()
        _check_limits(archive, sum(entry.file_size for entry in entries), len(entries), limit)
        for entry in entries:
            if not entry.is_dir():
                yield _Member(entry.filename, entry.file_size, partial(file.open, entry))


def _tar_members(archive: Path, limit: int) -> Iterator[_Member]:
    with tarfile.open(archive) as file:
        for entry in file:
            opener = partial(file.extractfile, entry) if entry.isfile() else None
            yield _Member("." if entry.isdir() else entry.name, entry.size, opener)
        # tarfile takes a cut for the end. Only the closing zeros and checksum show it is whole.
        rest = _size(file.fileobj, limit)  # type: ignore[arg-type]
        if rest < tarfile.BLOCKSIZE:
            raise EOFError("it ends too early")
