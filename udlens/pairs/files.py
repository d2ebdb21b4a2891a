"""Files of minimal pairs: udlens's own, BLiMP's, MultiBLiMP's, and a user's table."""

import csv
import json
import logging
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from udlens._util.errors import FormatError, UdlensError, require_at_least
from udlens._util.lists import listed
from udlens._util.tables import grouped
from udlens.pairs.records import (
    EXPECTED,
    NAMES,
    SEGMENTED,
    Numbered,
    Pair,
    is_header,
    pairs_of,
    plain,
    set_aside,
)
from udlens.storage.runs import unguarded
from udlens.treebank.decoding import MAX_LINE_CHARACTERS, read_lines

__all__ = ["SEGMENTED", "Pair", "find_files", "name_of", "pairs_of", "read_pairs", "sample"]

log = logging.getLogger(__name__)

_FILE = re.compile(r"\.(jsonl|tsv|csv)(\.gz)?$", re.IGNORECASE)
_LINES_ABOVE_A_HEADER = 20


def find_files(given: Sequence[str | Path]) -> list[Path]:
    """A folder stands for the files of pairs in it, and in the folders directly under it."""
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in given):
        if not path.exists():
            raise UdlensError(f"there is no file {path}; check the path")
        inside = [*path.glob("[!.]*"), *path.glob("[!.]*/[!.]*")]
        found = sorted(f for f in inside if _FILE.search(f.name)) if path.is_dir() else [path]
        if not found:
            raise UdlensError(
                f"{path} has no .jsonl, .tsv or .csv file; for a treebank, run udlens pairs first"
            )
        files += found
    if twice := [file for file, uses in Counter(map(Path.resolve, files)).items() if uses > 1]:
        raise UdlensError(
            f"{twice[0]} is given twice, so its pairs would count twice; give it once"
        )
    return files


def name_of(file: Path) -> str:
    """MultiBLiMP has a data.tsv in each language's folder."""
    stem = Path(file.name.removesuffix(".gz")).stem
    return file.resolve().parent.name if stem == "data" else stem


def read_pairs(files: Sequence[Path]) -> list[Pair]:
    """If several files have a phenomenon of one name, their names serve for their languages."""
    found = [pairs_of(_records(file), str(file), name_of(file)) for file in files]
    if len(found) == 1:
        return found[0]
    uses = Counter(key for pairs in found for key in {(p.language, p.phenomenon) for p in pairs})
    shared = any(count > 1 and not language for (language, _), count in uses.items())
    names = [name_of(file) for file in files]
    labels = names if len({*names}) == len(names) else [*map(str, files)]
    return [
        _of_file(pair, label, label if shared else "")
        for label, pairs in zip(labels, found, strict=True)
        for pair in pairs
    ]


def _of_file(pair: Pair, file: str, language: str) -> Pair:
    about = {set_aside(k, pair.about) if k == "file" else k: v for k, v in pair.about.items()}
    return replace(pair, language=pair.language or language, about=about | {"file": file})


def _records(file: Path) -> Iterable[Numbered]:
    lines = list(read_lines(file))
    if next((line for line in lines if line.strip()), "{").lstrip().startswith("{"):
        return _json_records(lines, str(file))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    for above, line in enumerate(lines[:_LINES_ABOVE_A_HEADER]):
        for delimiter in "\t,;|":
            if is_header([cell.strip('" ') for cell in line.split(delimiter)]):
                return _table_records(lines, above, delimiter, str(file))
    raise UdlensError(
        f"{file} is not a file of pairs; give JSON lines, or CSV or TSV with a header, that have "
        f"{EXPECTED}. For a treebank, run udlens pairs first"
    )


def _json_records(lines: Sequence[str], source: str) -> Iterator[Numbered]:
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.strip() else None
        except (ValueError, RecursionError):
            record = line
        if isinstance(record, dict):
            yield number, record
        elif record is not None:
            raise FormatError(source, number, "this is not one JSON object; put one on each line")


def _table_records(lines: Sequence[str], above: int, delimiter: str, source: str) -> list[Numbered]:
    # Where each line is a row by its tabs, a quote that joined two lines would swallow pairs.
    widths = {line.count("\t") for line in lines[above:] if line.strip()}
    whole_lines = delimiter == "\t" and len(widths) == 1

    def read(quoting: Any) -> list[Numbered]:
        text = (line + "\n" for line in lines[above:])
        reader = csv.reader(
            text, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True
        )
        records, start = list[Numbered](), above + 1
        try:
            written = next(reader)
            header = [*map(plain, written)]
            read_twice = {n for n in header if header.count(n) > 1} & {*sum(NAMES.values(), ())}
            if read_twice:
                raise csv.Error(f"two columns are called {min(read_twice)}")
            start += 1
            for cells in reader:
                _check_cells(header, cells, whole_lines)
                if "".join(cells).strip() and [*map(plain, cells)] != header:
                    records.append((start, dict(zip_longest(written, map(unguarded, cells)))))
                start = above + reader.line_num + 1
        except csv.Error as error:
            cure = f"put quotes around a cell that has {delimiter!r}, and double any inside it"
            raise FormatError(source, start, f"the table is faulty ({error}); {cure}") from None
        return records

    try:
        return read(csv.QUOTE_MINIMAL)
    except FormatError:
        if delimiter != "\t":
            raise
        return read(csv.QUOTE_NONE)  # TSV is as often written with its quotes as plain text


def _check_cells(header: Sequence[str], cells: Sequence[str], whole_lines: bool) -> None:
    if "".join(cells[len(header) :]).strip():
        raise csv.Error(f"a row has {len(cells)} cells, and the header {len(header)}")
    broken = {name for name, cell in zip(header, cells, strict=False) if "\n" in cell.strip()}
    if broken & {*(header if whole_lines else NAMES["sentence_good"] + NAMES["sentence_bad"])}:
        raise csv.Error("a quote makes a cell run over a line's end")


def sample(
    pairs: Sequence[Pair],
    most: int | None,
    seed: int,
    *,
    phenomena: Sequence[str] | None = None,
    min_distance: int | None = None,
    min_attractors: int | None = None,
) -> list[Pair]:
    """At most so many random pairs of each language's phenomenon, in their order.

    They are drawn from those of the given `phenomena`, and with at least that distance and so
    many attractors.
    """
    require_at_least(0, min_distance=min_distance, min_attractors=min_attractors)
    if phenomena:
        pairs = _of_phenomena(pairs, listed(phenomena))
    for name, least in (("distance", min_distance), ("attractors", min_attractors)):
        if least:
            pairs = _with_at_least(pairs, name, least)
    order = list(range(len(pairs)))
    random.Random(seed).shuffle(order)
    groups = grouped(order, lambda number: (pairs[number].language, pairs[number].phenomenon))
    kept = [number for numbers in groups.values() for number in numbers[:most]]
    return [pairs[number] for number in sorted(kept)]


def _of_phenomena(pairs: Sequence[Pair], phenomena: Sequence[str]) -> list[Pair]:
    known = dict.fromkeys(pair.phenomenon for pair in pairs)
    if unknown := [name for name in phenomena if name not in known]:
        raise UdlensError(f"there are no pairs for {unknown[0]}; choose from {', '.join(known)}")
    return [pair for pair in pairs if pair.phenomenon in phenomena]


def _with_at_least(pairs: Sequence[Pair], name: str, least: int) -> list[Pair]:
    counted = [pair for pair in pairs if name in pair.about]
    if not counted:
        raise UdlensError(
            f"min_{name} is {least}, but no pair has a number for its {name}; give them a column "
            f"{name} of whole numbers, or leave that option out"
        )
    if (highest := max(pair.about[name] for pair in counted)) < least:
        raise UdlensError(f"min_{name} is {least}, which leaves no pair; give at most {highest}")
    if unknown := len(pairs) - len(counted):
        log.warning("%d of %d pairs give no %s, and are left out.", unknown, len(pairs), name)
    return [pair for pair in counted if pair.about[name] >= least]
