"""Which of a treebank's files are train, dev and test, by their names alone.

A copy or a model's predictions must never be taken for gold, so what is unclear is refused.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from udlens._util.errors import UdlensError

log = logging.getLogger(__name__)

#: The split of files whose names give none.
DOCUMENTS = "documents"
EXTENSION = re.compile(r"\.conll(u|x|up)?(\.gz)?$", re.IGNORECASE)
_CONLLU = re.compile(r"\.conllu(\.gz)?$", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(train|dev|val|test)(?:ing|el|elopment|id|idation)?(?![a-z])")
#: What tells parts apart: -a, -2, -part3, or Czech-PDTC's -ca and -wt0.
_PART_MARKS = re.compile(r"([-_.][a-z]{1,2}|[-_.]?(part)?[0-9]++)*$")


def is_treebank_file(path: Path) -> bool:
    return bool(EXTENSION.search(path.name)) and not path.name.startswith(".")


def find_splits(folder: Path) -> dict[str, list[Path]]:
    """The files of each split, in a folder or else in the folders directly under it."""
    for pattern in ("*", "[!.]*/*"):
        if files := [f for f in folder.glob(pattern) if is_treebank_file(f) and f.is_file()]:
            break
    return assign_splits(folder, files)


def assign_splits(place: Path, files: Iterable[Path]) -> dict[str, list[Path]]:
    """Sort the uppermost of the treebank files under `place`, a folder or an archive."""
    files = sorted(files)
    if not files:
        raise UdlensError(
            f"{place} has no .conllu, .conllup, .conllx or .conll file; give one treebank's folder"
        )
    depth = min(len(file.parts) for file in files)
    files = _without_copies([file for file in files if len(file.parts) == depth])
    folders = sorted({file.parent for file in files})
    if len(folders) > 1:
        return _by_folder(place, folders, files)
    if len(files) == 1:
        return {"train": files}
    splits: dict[str, list[Path]] = {}
    for file in files:
        splits.setdefault(_split_of(file.name), []).append(file)
    if DOCUMENTS not in splits:
        for split, parts in splits.items():
            _check_parts(place, split, parts)
    elif len(splits) > 1:
        raise UdlensError(
            f"cannot tell which split {splits[DOCUMENTS][0]} is, though other files name theirs; "
            "put train, dev or test in its name, or move it away"
        )
    return splits


def _split_of(name: str) -> str:
    names = _SPLIT.findall(name.lower()) or [DOCUMENTS]
    return "dev" if names[-1] == "val" else names[-1]


def _without_copies(files: list[Path]) -> list[Path]:
    """Drop a file's own gzip, and other formats where there is CoNLL-U: they are its sources."""
    present = set(files)
    files = [f for f in files if not (f.suffix == ".gz" and f.with_suffix("") in present)]
    others = [f for f in files if not _CONLLU.search(f.name)]
    if 0 < len(others) < len(files):
        log.warning(
            "%s has .conllu files, so %s is not read (%d such in all). To read a file, end its "
            "name in .conllu.",
            others[0].parent,
            others[0].name,
            len(others),
        )
        return [f for f in files if _CONLLU.search(f.name)]
    return files


def _by_folder(place: Path, folders: list[Path], files: list[Path]) -> dict[str, list[Path]]:
    """Folders called train, dev and test, each with its documents."""
    named = {_split_of(f.name): f for f in folders if _SPLIT.fullmatch(f.name.lower())}
    if len(named) < len(folders):
        shown = ", ".join(str(folder.relative_to(place)) for folder in folders[:5])
        raise UdlensError(
            f"{place} has treebank files in {len(folders)} folders ({shown}); give one treebank's "
            "folder, or call the folders train, dev and test"
        )
    return {split: [f for f in files if f.parent == folder] for split, folder in named.items()}


def _check_parts(place: Path, split: str, parts: Sequence[Path]) -> None:
    """Parts differ by a short mark, which each of them has."""
    names = [EXTENSION.sub("", part.name.lower()) for part in parts]
    stems = {_PART_MARKS.sub("", name) for name in names}
    if len(parts) > 1 and (len(stems) > 1 or stems & set(names)):
        raise UdlensError(
            f"{place} has several {split} files that are not parts of one "
            f"({', '.join(p.name for p in parts)}); "
            f"move the extra ones away, or name parts like x-{split}-a.conllu"
        )
