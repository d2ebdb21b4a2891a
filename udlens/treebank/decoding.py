"""Bytes to numbered lines: compression, encodings and line endings as users' tools leave them."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from udlens._util.errors import FormatError, UdlensError

MAX_LINE_CHARACTERS = 4_000_000
GZIP_START = b"\x1f\x8b"
_UNDECODED = re.compile("[\ud800-\udfff\x00]")


def source_name(path: str | Path) -> str:
    return "<stdin>" if str(path) == "-" else str(path)


def read_lines(path: str | Path, content: bytes | None = None) -> Iterator[str]:
    """The lines of a file, or of standard input for `-`, without their endings.

    Only LF, CRLF and (in a file with no LF) CR end a line: U+2028 and U+0085 occur inside forms.
    Given the file's `content`, as from an archive, `path` only names it.
    """
    source, number = source_name(path), 0
    with ExitStack() as stack:
        stream: Any
        try:
            if content is not None:
                stream = io.BufferedReader(io.BytesIO(content))
            elif str(path) == "-":
                stream = sys.stdin.buffer
            else:
                stream = stack.enter_context(open(path, "rb"))
        except OSError as error:
            raise UdlensError(f"cannot read {source}: {error.strerror}") from None
        try:
            if stream.peek(2).startswith(GZIP_START):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            text = _decoded(stream)
            stack.callback(text.detach)
            while line := text.readline(MAX_LINE_CHARACTERS):
                number += 1
                if len(line) == MAX_LINE_CHARACTERS:
                    raise FormatError(
                        source, number, f"the line passes the limit of {len(line)} characters"
                    )
                if fault := _UNDECODED.search(line):
                    cause = "has a NUL byte" if fault[0] == "\x00" else "is not valid UTF-8"
                    cure = "save it as plain UTF-8" + (", or unpack it" if number == 1 else "")
                    raise FormatError(source, number, f"the text {cause}; {cure}")
                # Joined files carry a byte-order mark at the start of each part.
                yield line.rstrip("\r\n").lstrip("\ufeff")
        except UnicodeError:
            raise FormatError(
                source, number + 1, "the file is cut or wrongly encoded; save it as UTF-8"
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise FormatError(
                source, number + 1, "the gzip data is cut or damaged; fetch it again"
            ) from None


def _decoded(stream: Any) -> io.TextIOWrapper:
    start = stream.peek(4096)
    encoding = json.detect_encoding(start)
    return io.TextIOWrapper(
        stream,
        encoding=encoding,
        errors="surrogateescape" if encoding.startswith("utf-8") else "surrogatepass",
        newline="\r" if b"\r" in start[:-1] and b"\n" not in start else "\n",
    )
