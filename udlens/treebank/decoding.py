"""Bytes to numbered lines: compression, encodings and line endings as users' tools leave them."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from udlens._util.errors import FormatError, UdlensError

MAX_LINE_CHARACTERS = 4_000_000
GZIP_START = b"\x1f\x8b"
#: Few enough that a fault of the compression is named within some lines of its place.
_READ_BYTES = 8192
_UNDECODED = re.compile("[\ud800-\udfff\x00]")


def source_name(path: str | Path) -> str:
    return "<stdin>" if str(path) == "-" else str(path)


def read_lines(path: str | Path, content: bytes | None = None) -> Iterator[str]:
    """The lines of a file, or of standard input for `-`, without their endings.

    Only LF, CRLF and (in a file with no LF) CR end a line: U+2028 and U+0085 occur inside forms.
    Given the file's `content`, as from an archive, `path` only names it.
    """
    return chain.from_iterable(_checked_lines(path, content))


def _checked_lines(path: str | Path, content: bytes | None) -> Iterator[list[str]]:
    """Many lines at a time. All that come before a fault are given before it is raised."""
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
            for text, lines in _decoded(stream):
                place, cause = _first_fault(text, lines, number) or (len(lines), None)
                # Joined files carry a byte-order mark at the start of each part.
                if "\r" in text or "\ufeff" in text:
                    lines = [line.rstrip("\r\n").lstrip("\ufeff") for line in lines]
                yield lines[:place]
                number += place
                if cause:
                    raise FormatError(source, number + 1, cause)
        except UnicodeError:
            raise FormatError(
                source, number + 1, "the file is cut or wrongly encoded; save it as UTF-8"
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise FormatError(
                source, number + 1, "the gzip data is cut or damaged; fetch it again"
            ) from None


def _decoded(stream: Any) -> Iterator[tuple[str, list[str]]]:
    """The whole lines that each read brings, as one text and apart. No read waits for more."""
    start = stream.peek(4096)
    encoding = json.detect_encoding(start)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    ending, rest = "\r" if b"\r" in start[:-1] and b"\n" not in start else "\n", ""
    while len(rest) < MAX_LINE_CHARACTERS:
        data = stream.read1(_READ_BYTES)
        text, ended, rest = (rest + decoder.decode(data, final=not data)).rpartition(ending)
        if ended:
            yield text + ending, text.split(ending)
        if not data:
            break
    if rest:
        yield rest + ending, [rest]


def _first_fault(text: str, lines: list[str], above: int) -> tuple[int, str] | None:
    """Its place in `lines`, and its cause. The file has so many lines `above` these."""
    with suppress(UnicodeEncodeError):  # which finds a surrogate many times faster than a search
        if len(text) < MAX_LINE_CHARACTERS and b"\0" not in text.encode():
            return None
    for place, line in enumerate(lines):
        if len(line) >= MAX_LINE_CHARACTERS:
            return place, f"the line passes the limit of {MAX_LINE_CHARACTERS} characters"
        if fault := _UNDECODED.search(line):
            cause = "has a NUL byte" if fault[0] == "\x00" else "is not valid UTF-8"
            cure = "save it as plain UTF-8" + (", or unpack it" if above + place == 0 else "")
            return place, f"the text {cause}; {cure}"
    return None
