"""Which of a treebank's files are train, dev and test, by their names alone.

A copy or a model's predictions must never be taken for gold, so what is unclear is refused, and
what is left out is named.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.tables import grouped

log = logging.getLogger(__name__)

#: The split of files whose names give none.
DOCUMENTS = "documents"
EXTENSION = re.compile(r"\.conll(u|x|up)?(\.gz)?$", re.IGNORECASE)
_CONLLU = re.compile(r"\.conllu(\.gz)?$", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(train|dev|val|test)(?:ing|el|elopment|id|idation)?(?![a-z])")
#: What tells parts apart: -a, -2, -part3, or Czech-PDTC's -ca and -wt0.
_PART_MARKS = re.compile(r"([-_.][a-z]{1,2}|[-_.]?(part)?[0-9]++)*$")
#: Where UD's repositories keep the sources of their treebank.
_SOURCES = "not-to-release"
_NAMED_SINGLY = 10


def is_treebank_file(path: Path) -> bool:
    return bool(EXTENSION.search(path.name)) and not path.name.startswith(".")


def may_be_treebank_file(path: Path) -> bool:
    """Also x.conllu.txt and x.conllu.xz, which are not read, but which the user may have meant."""
    return ".conll" in path.name.lower() and not any(part.startswith(".") for part in path.parts)


def find_splits(folder: Path) -> dict[str, list[Path]]:
    """The files of each split, in a folder or else in the folders directly under it."""

    def found(*patterns: str) -> set[Path]:
        paths = {path for pattern in patterns for path in folder.glob(pattern)}
        return {p for p in paths if may_be_treebank_file(p.relative_to(folder)) and not p.is_dir()}

    files = found("*", "*/*")
    if any(map(is_treebank_file, files)):  # or else this may be all of a home folder
        files |= found("**/*")
    return assign_splits(folder, files)


def assign_splits(place: Path, files: Iterable[Path]) -> dict[str, list[Path]]:
    """Sort the uppermost of the treebank files under `place`, a folder or an archive."""
    files = sorted(files)
    readable = [file for file in files if is_treebank_file(file)]
    if not readable:
        cure = f"rename or unpack {files[0].name}" if files else "give one treebank's folder"
        raise UdlensError(f"{place} has no .conllu, .conllup, .conllx or .conll file; {cure}")
    depth = min(len(file.parts) for file in readable)
    chosen = _without_copies([file for file in readable if len(file.parts) == depth])
    splits = _by_name(place, chosen)
    if left := sorted(set(files) - {*chosen, *(Path(f"{file}.gz") for file in chosen)}):
        _report_left_out(place, chosen, left)
    return splits


def _report_left_out(place: Path, chosen: list[Path], left: list[Path]) -> None:
    """A stray file must not be trained on in place of the real train, which lies deeper."""

    def is_train(file: Path) -> bool:
        inner = file.relative_to(place)
        return _split_of(str(inner)) == "train" and _SOURCES not in inner.parts

    if not any(map(is_train, chosen)) and any(map(is_train, left)):
        raise UdlensError(
            f"{place} has {_listed(place, chosen)}, which would be read in place of "
            f"{_listed(place, left)}; give the folder or the file that you mean, or put all "
            "splits side by side, with the same ending"
        )
    log.warning(
        "In %s, %s %s not read. To read a file, put it beside %s, with the same ending.",
        place,
        _listed(place, left),
        "is" if len(left) == 1 else "are",
        chosen[0].relative_to(place),
    )


def _listed(place: Path, files: list[Path]) -> str:
    """Each by name, but for the many files of one subfolder."""
    names = []
    for top, group in grouped((f.relative_to(place) for f in files), lambda f: f.parts[0]).items():
        own = list(map(str, group))
        names += own if len(own) <= _NAMED_SINGLY else [f"the {len(own)} files under {top}/"]
    return ", ".join(names)


def _by_name(place: Path, files: list[Path]) -> dict[str, list[Path]]:
    folders = sorted({file.parent for file in files})
    if len(folders) > 1:
        return _by_folder(place, folders, files)
    if len(files) == 1:
        return {"train": files}
    splits = grouped(files, lambda file: _split_of(file.name))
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
    return [f for f in files if _CONLLU.search(f.name)] or files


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
