"""The guard that every command writes through: an output replaces only an earlier one of its kind.

The guard goes by what a file holds. So it need not know what a command reads, nor by which path,
link or pipe: a treebank, a checkpoint or a file of stimuli is safe under any name.

CoNLL-U alone does not show who wrote it, since predictions look like gold. The cache therefore
keeps a hash of each such output. Any other CoNLL-U file may gain annotation, but never lose any.
"""

import gzip
import hashlib
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from udlens._util.errors import UdlensError
from udlens._util.files import atomic_write, cache_dir, hash_files, write_text
from udlens.treebank.columns import HEADER
from udlens.treebank.decoding import GZIP_START
from udlens.treebank.reader import read

STDOUT = ("-", "/dev/stdout")
_START_BYTES = 2**16


class Kind(NamedTuple):
    """What a message calls a kind of output, and a pattern for how each such file begins."""

    name: str
    start: bytes


CONLLU = Kind("CoNLL-U", rb"(\xef\xbb\xbf)?(# *global\.columns|(\s*#[^\r\n]*)*+\s*[0-9.-]+\t)")
PAIRS = Kind(
    "an output of udlens pairs",
    rb'(\{"|\xef\xbb\xbf)sentence_good\b.*\bsent_id\b.*\bcontroller\b.*\battractors\b',
)
TAGS = Kind("a file of tags", rb"(?s).{8}\{.*tags_checksum")
VECTORS = Kind("a file of tensors from udlens embed", rb'(?s).{8}\{"__metadata__": \{"model": ')
WORD_COLUMNS = "sentence sent_id word region form surprisal pieces shared unknown".split()
#: The header is whole, so a table to which a user has added columns is not one.
SURPRISALS = Kind("a table from udlens surprisal", "[,\t]".join(WORD_COLUMNS).encode() + b"\n")
COMPARISON = Kind("a table from udlens compare", rb"first,run,split,target,measure,")
PAGE = Kind("a page from udlens report", rb"(?s)<!doctype html>.*<title>udlens report</title>")
RUNS = Kind("a table of runs from udlens report", rb"run,path,task,method,")


def separator_of(path: str | Path) -> str:
    """That of a table with this name, or nothing if it is not named as one."""
    table = re.search(r"\.([ct])sv(\.gz)?$", str(path).lower())
    return {"c": ",", "t": "\t"}[table[1]] if table else ""


def has_content(path: str | Path) -> bool:
    """Whether writing there would replace anything. A pipe or a device holds nothing."""
    return str(path) not in STDOUT and Path(path).is_file() and Path(path).stat().st_size > 0


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if start.startswith(GZIP_START):
        with suppress(zlib.error):  # a safetensors file may begin so by chance
            return zlib.decompressobj(wbits=31).decompress(start, _START_BYTES)
    return start


def check_output(path: str | Path, kind: Kind) -> None:
    """What `open_output` would refuse at once. Call it before the work whose result goes there."""
    if Path(path).is_dir():
        raise UdlensError(f"{path} is a folder; name a file to write")
    if has_content(path) and (start := _start(Path(path))) and not re.match(kind.start, start):
        raise UdlensError(
            f"{path} is left as it was, because what it held before is not {kind.name}; "
            "write elsewhere, or remove it first"
        )
    mined = kind is PAIRS and has_content(path) and _receipt(Path(path)).is_file()
    if mined and not _is_untouched(Path(path)):
        raise UdlensError(
            f"{path} is left as it was, because it has been edited since udlens pairs wrote it; "
            "write elsewhere, or remove it first"
        )


def check_folder_for(folder: Path, names: Iterable[str | Path]) -> None:
    """For a folder that holds no earlier results, and is to get files or folders of these names."""
    if folder.exists() and not folder.is_dir():
        raise UdlensError(f"{folder} is a file; name a folder")
    for path in (folder / name for name in names):
        if any(path.iterdir()) if path.is_dir() else has_content(path):
            raise UdlensError(
                f"{folder} already holds {path.relative_to(folder)}, which the results could "
                "replace; choose another folder, or move that away"
            )


@contextmanager
def open_output(path: str | Path, kind: Kind = CONLLU) -> Iterator[Any]:
    """A stream of bytes, which replaces `path` only if the block finishes and nothing is lost.

    `-` is standard output, and a name in `.gz` is compressed. Write CoNLL-U by whole sentences.
    """
    check_output(path, kind)
    users = kind is CONLLU and has_content(path) and not _is_untouched(Path(path))
    with ExitStack() as stack:
        stream: Any = sys.stdout.buffer
        if str(path) not in STDOUT:
            stream = stack.enter_context(atomic_write(path))
        if str(path).endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        if users:
            yield (keeping := _Keeping(Path(path), stream))
            keeping.finish()
        else:
            yield stream
        stream.flush()
    if kind in (CONLLU, PAIRS) and has_content(path) and not users:
        with suppress(OSError):  # neither needs a cache
            write_text(_receipt(Path(path)), hash_files([Path(path)]))


def _receipt(path: Path) -> Path:
    return cache_dir() / "outputs" / hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]


def _is_untouched(path: Path) -> bool:
    """Whether udlens made this file, and nobody has changed it since."""
    receipt = _receipt(path)
    return receipt.is_file() and receipt.read_bytes() == hash_files([path]).encode()


class _Keeping:
    """Passes sentences on to a stream while each has all that the one it replaces had."""

    def __init__(self, path: Path, stream: Any) -> None:
        self._path, self._stream, self._earlier = path, stream, read(path)

    def write(self, sentences: bytes) -> None:
        texts = sentences.decode().split("\n\n")[:-1]
        for text, earlier in zip(texts, self._earlier, strict=False):
            if not _entries(earlier.lines) <= _entries(text.split("\n")):
                raise self._loss(earlier.first_line)
        self._stream.write(sentences)

    def flush(self) -> None:
        self._stream.flush()

    def finish(self) -> None:
        if rest := next(self._earlier, None):
            raise self._loss(rest.first_line)

    def _loss(self, line: int) -> UdlensError:
        return UdlensError(
            f"{self._path} is left as it was, because it may be gold, and the output would not "
            f"keep what its sentence at line {line} has; write elsewhere, or remove it first"
        )


def _entries(lines: Iterable[str]) -> set[tuple[str, int, str]]:
    """All that a sentence's lines say, by row and column. Each item of FEATS or MISC is one."""
    rows = (line.split("\t") for line in lines if not HEADER.match(line))
    return {
        (cells[0], column, entry.strip())
        for cells in rows
        for column, cell in enumerate(cells)
        for entry in cell.split("|")
        if entry.strip() != "_"
    }
