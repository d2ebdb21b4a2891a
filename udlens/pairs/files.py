"""Files and folders of minimal pairs, and the choice of some pairs from them."""

import logging
import os
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from udlens._util.errors import UdlensError, require_at_least
from udlens._util.lists import listed
from udlens._util.tables import grouped
from udlens.pairs.columns import set_aside
from udlens.pairs.formats import records_in
from udlens.pairs.records import Pair, pairs_of

log = logging.getLogger(__name__)

#: In a folder, the first kind must hold pairs, and the second is read if it does.
_FILE = re.compile(r"\.(jsonl|tsv|csv)(\.gz)?$", re.IGNORECASE)
_POSSIBLE = re.compile(r"\.((txt|tab|json|ndjson)(\.gz)?|xls[xmb]?|ods)$", re.IGNORECASE)
_NO_DATA = re.compile(r"^(readme|licen[cs]e)|\.(md|pdf|png|jpg|py|sh)$", re.IGNORECASE)
#: Also what Excel, an editor or macOS leaves beside a file.
_HIDDEN = (".", "~$", "__MACOSX")


def find_files(given: Sequence[str | Path]) -> list[Path]:
    """A folder stands for the files of pairs in it, at any depth."""
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in given):
        if not path.exists():
            raise UdlensError(f"there is no file {path}; check the path")
        files += _files_of_pairs(path) if path.is_dir() else [path]
    if twice := [file for file, uses in Counter(map(Path.resolve, files)).items() if uses > 1]:
        raise UdlensError(
            f"{twice[0]} is given twice, so its pairs would count twice; give it once"
        )
    return files


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, unless they lead back to a folder above."""
    if folder.resolve() in above:
        return
    try:
        inside = sorted(path for path in folder.iterdir() if not path.name.startswith(_HIDDEN))
    except OSError as error:
        raise UdlensError(f"cannot read {folder}: {error.strerror}") from None
    for path in inside:
        yield from _files_under(path, (*above, folder.resolve())) if path.is_dir() else [path]


def _files_of_pairs(folder: Path) -> list[Path]:
    found, unread = [], []
    for file in _files_under(folder):
        if _FILE.search(file.name) or (_POSSIBLE.search(file.name) and _holds_pairs(file)):
            found.append(file)
        elif not _NO_DATA.search(file.name):
            unread.append(str(file.relative_to(folder)))
    if not found:
        raise UdlensError(
            f"{folder} has no file of pairs, such as .jsonl, .csv or .xlsx; unpack an archive, and "
            "for a treebank, run udlens pairs first"
        )
    if unread:
        notice = "%s: these files do not look like pairs, and are not read: %s."
        log.warning(notice, folder, _some(unread))
    return found


def _holds_pairs(file: Path) -> bool:
    """By its first lines. A fault further down is for the reader to refuse."""
    with suppress(UdlensError):
        return bool(records_in(file))
    return False


def _some(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def name_of(file: Path) -> str:
    """MultiBLiMP has a data.tsv in each language's folder."""
    stem = Path(file.name.removesuffix(".gz")).stem
    return Path(os.path.abspath(file)).parent.name if stem == "data" else stem


def read_pairs(files: Sequence[Path]) -> list[Pair]:
    """A workbook with several sheets of pairs counts as a folder, and each sheet as a file."""
    found: dict[Path, list[Pair]] = {}
    for file in files:
        every, path = records_in(file), Path(os.path.abspath(file))
        sheets = {sheet: records for sheet, records in every.items() if records}
        if unread := [sheet for sheet in every if sheet not in sheets]:
            log.warning("%s: hidden or with no header, and not read: %s.", file, _some(unread))
        for sheet, records in sheets.items():
            place = path / f"{sheet}.sheet" if len(sheets) > 1 else path
            source = f"{file}, sheet {sheet}" if sheet else str(file)
            found[place] = pairs_of(records, source, sheet if len(sheets) > 1 else name_of(file))
    return found.popitem()[1] if len(found) == 1 else _joined(found)


def _joined(found: dict[Path, list[Pair]]) -> list[Pair]:
    """Each pair gets its file's name. That is its language too, if files share a phenomenon."""
    names, pairs = _names_apart([*found]), []
    phenomena = {file: {pair.phenomenon for pair in own} for file, own in found.items()}
    uses = Counter(name for own in phenomena.values() for name in own)
    shared = any(uses[p.phenomenon] > 1 and not p.language for own in found.values() for p in own)
    # Where the names repeat from folder to folder, those of the folders serve.
    places = [(os.path.dirname(names[file]), name) for file in found for name in phenomena[file]]
    by_folder = len({*places}) == len(places) and all(folder for folder, _ in places)
    for file, name in names.items():
        as_in_blimp = phenomena[file] == {name} and uses[name] == 1
        label = os.path.dirname(name) if by_folder else "" if as_in_blimp else name
        for pair in found[file]:
            kept = {
                set_aside(k, pair.about) if k == "file" else k: v for k, v in pair.about.items()
            }
            language = pair.language or (label if shared else "")
            pairs.append(replace(pair, language=language, about=kept | {"file": name}))
    groups = grouped(pairs, lambda pair: f"{pair.language} {pair.phenomenon}")
    if pooled := [key for key, own in groups.items() if len({p.about["file"] for p in own}) > 1]:
        notice = "Several files are pooled in each of these, which --by file splits: %s."
        log.warning(notice, _some(pooled))
    return pairs


def _names_apart(files: Sequence[Path]) -> dict[Path, str]:
    """Their names if those differ, and else as much of their paths as it takes."""
    root = os.path.commonpath(files)
    paths = [file.relative_to(root) for file in files]
    choices = [[*map(name_of, files)], [str(path.with_suffix("")) for path in paths]]
    names = next((names for names in choices if len({*names}) == len(files)), [*map(str, paths)])
    return dict(zip(files, names, strict=True))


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
    kept = []
    # Apart, so that a language has the same sample whichever others are given.
    for order in grouped(range(len(pairs)), lambda number: pairs[number].language).values():
        random.Random(seed).shuffle(order)
        for numbers in grouped(order, lambda number: pairs[number].phenomenon).values():
            kept += numbers[:most]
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
