"""Files of minimal pairs: udlens's own, BLiMP's, MultiBLiMP's, and a user's table."""

import csv
import json
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

from udlens._util.errors import FormatError, UdlensError
from udlens._util.tables import grouped
from udlens.storage.runs import unguarded
from udlens.treebank.decoding import MAX_LINE_CHARACTERS, read_lines

#: The two sentences with a space between any two words, for a script that has none.
SEGMENTED = ("segmented_good", "segmented_bad")
#: For each thing that is read, the names that its key or column may have, the preferred first.
_NAMES = {
    "sentence_good": ("sentence_good", "sen", "good", "good_sentence", "grammatical"),
    "sentence_bad": ("sentence_bad", "wrong_sen", "bad", "bad_sentence", "ungrammatical"),
    "phenomenon": ("phenomenon", "uid"),
    "pair_id": ("pairid", "pair_id", "id", "item"),
    "category": ("linguistics_term", "category"),
    "value_good": ("value_good", "grammatical_feature"),
    "distance": ("distance", "dependency_length"),
    # MultiBLiMP's `attractors` is a list, which has the nouns of either value.
    "attractors": ("num_incongruent_attractors", "attractors"),
    **{name: (name,) for name in ("sent_id", "relation", "feature", "word_good", "word_bad")},
    **{name: (name,) for name in (*SEGMENTED, "sentence_counterfactual")},
}
_COUNTS = ("distance", "attractors")
_FILE = re.compile(r"\.(jsonl|tsv|csv)(\.gz)?$", re.IGNORECASE)
_LINES_ABOVE_A_HEADER = 20
_EXPECTED = "sentence_good and sentence_bad (or good and bad, or sen and wrong_sen)"

#: A record of a file, with the line that it starts on.
_Numbered = tuple[int, Mapping[str, Any]]


@dataclass(frozen=True)
class Pair:
    good: str
    bad: str
    phenomenon: str
    #: Whatever else is known of it, such as `distance`.
    about: Mapping[str, Any]
    #: Where it stands, for messages.
    source: str
    line: int
    #: These three are empty if it has none.
    language: str = ""
    #: What a model reads before either sentence, and is not scored on.
    prefix: str = ""
    #: The good sentence with its controller changed, so that the bad form would be right.
    counterfactual: str = ""


def pairs_of(records: Iterable[_Numbered], source: str, name: str) -> list[Pair]:
    """`name` is the phenomenon of a record that gives none."""
    pairs = []
    for line, record in records:
        keys = _keys_read(tuple(record))
        known = {name: _unless_empty(record[key]) for name, key in keys.items()}
        language = f"{record[keys['lang']]} " if "lang" in keys else ""
        good, bad, _ = (known.pop(name, None) for name in ("sentence_good", "sentence_bad", "lang"))
        if not (isinstance(good, str) and isinstance(bad, str)):
            raise FormatError(source, line, f"a pair needs two texts, as {_EXPECTED}")
        about = {key: str(value).strip() for key, value in known.items() if value is not None}
        if re.search("[\ud800-\udfff]", "".join([good, bad, *about.values()])):
            raise FormatError(source, line, "a text has half of a UTF-16 character; remove that")
        written = {key: about.pop(key) for key in _COUNTS if key in about}
        counts = {
            key: _count(key, text, source, line)
            for key, text in written.items()
            if text.lower() not in ("na", "n/a", "nan")
        }
        phenomenon = language + about.pop("phenomenon", name)
        other = {"counterfactual": about.pop("sentence_counterfactual", "")}
        texts = good.strip(), bad.strip()
        pairs.append(Pair(*texts, phenomenon, about | counts, source, line, **other))
    if not pairs:
        raise UdlensError(f"{source} has no pairs; give some, as {_EXPECTED}")
    return pairs


def _plain(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


@lru_cache(16)
def _keys_read(keys: tuple[str, ...]) -> dict[str, str]:
    """For each thing that a record with these keys has, the key that gives it."""
    given = {_plain(key): key for key in keys}
    wanted = _NAMES | ({"lang": ("lang",)} if "wrong_sen" in given else {})
    found = {name: [given[key] for key in own if key in given] for name, own in wanted.items()}
    return {name: own[0] for name, own in found.items() if own}


def _unless_empty(value: Any) -> Any:
    """None if it is empty, in a file or in pandas."""
    empty = not value.strip() if isinstance(value, str) else str(value) in ("None", "nan", "<NA>")
    return None if empty else value


def _count(name: str, text: str, source: str, line: int) -> int:
    """MultiBLiMP's distance is below 0 where the verb comes first."""
    if not (whole := re.fullmatch(r"[-+−]?([0-9]{1,6})(?:[.,]0{1,2})?", text)):
        raise FormatError(
            source, line, f"{name} is {text[:40]!r}; give a whole number, or rename that column"
        )
    return int(whole[1])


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
    """A phenomenon that several files have, as two languages' may, takes each file's name."""
    found = [pairs_of(_records(file), str(file), name_of(file)) for file in files]
    uses = Counter(name for own in found for name in {pair.phenomenon for pair in own})
    names = [name_of(file) for file in files]
    labels = names if len({*names}) == len(names) else [*map(str, files)]
    return [
        replace(pair, phenomenon=f"{label} {pair.phenomenon}")
        if uses[pair.phenomenon] > 1
        else pair
        for label, own in zip(labels, found, strict=True)
        for pair in own
    ]


def _records(file: Path) -> Iterable[_Numbered]:
    lines = list(read_lines(file))
    if next((line for line in lines if line.strip()), "{").lstrip().startswith("{"):
        return _json_records(lines, str(file))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    for above, line in enumerate(lines[:_LINES_ABOVE_A_HEADER]):
        for delimiter in "\t,;|":
            header = {_plain(cell.strip('" ')) for cell in line.split(delimiter)}
            if all(header & {*_NAMES[key]} for key in ("sentence_good", "sentence_bad")):
                return _table_records(lines, above, delimiter, str(file))
    raise UdlensError(
        f"{file} is not a file of pairs; give JSON lines, or CSV or TSV with a header, that have "
        f"{_EXPECTED}. For a treebank, run udlens pairs first"
    )


def _json_records(lines: Sequence[str], source: str) -> Iterator[_Numbered]:
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.strip() else None
        except (ValueError, RecursionError):
            record = line
        if isinstance(record, dict):
            yield number, record
        elif record is not None:
            raise FormatError(source, number, "this is not one JSON object; put one on each line")


def _table_records(
    lines: Sequence[str], above: int, delimiter: str, source: str
) -> list[_Numbered]:
    # Where each line is a row by its tabs, a quote that joined two lines would swallow pairs.
    widths = {line.count("\t") for line in lines[above:] if line.strip()}
    whole_lines = delimiter == "\t" and len(widths) == 1

    def read(quoting: Any) -> list[_Numbered]:
        text = (line + "\n" for line in lines[above:])
        reader = csv.reader(
            text, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True
        )
        records, start = list[_Numbered](), above + 1
        try:
            header = [_plain(cell) for cell in next(reader)]
            read_twice = {n for n in header if header.count(n) > 1} & {*sum(_NAMES.values(), ())}
            if read_twice:
                raise csv.Error(f"two columns are called {min(read_twice)}")
            start += 1
            for cells in reader:
                _check_cells(header, cells, whole_lines)
                if "".join(cells).strip() and [*map(_plain, cells)] != header:
                    records.append((start, dict(zip_longest(header, map(unguarded, cells)))))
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
    if broken & {*(header if whole_lines else _NAMES["sentence_good"] + _NAMES["sentence_bad"])}:
        raise csv.Error("a quote makes a cell run over a line's end")


def sample(pairs: Sequence[Pair], most: int | None, seed: int) -> list[Pair]:
    """At most so many random pairs of each phenomenon, in their order."""
    order = list(range(len(pairs)))
    random.Random(seed).shuffle(order)
    phenomena = grouped(order, lambda number: pairs[number].phenomenon)
    kept = [number for numbers in phenomena.values() for number in numbers[:most]]
    return [pairs[number] for number in sorted(kept)]
