"""From what the user typed (a folder, an archive, a file, a UD name, a language) to splits."""

import logging
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from udlens._util.errors import FormatError, UdlensError
from udlens.treebank import generated
from udlens.treebank.archive import ARCHIVE, is_archive, read_archive
from udlens.treebank.copies import find_copy, unseen
from udlens.treebank.decoding import read_lines
from udlens.treebank.download import DEFAULT_RELEASE, download
from udlens.treebank.gold import Check, SplitError, fault_of
from udlens.treebank.reader import parse_conllu
from udlens.treebank.sentence import Sentence, fingerprint
from udlens.treebank.splits import (
    DOCUMENTS,
    EXTENSION,
    assign_splits,
    find_splits,
    may_be_treebank_file,
)

log = logging.getLogger(__name__)

HELD_OUT_OF_TRAIN = 0.10
HELD_OUT_OF_LONE_FILE = 0.15

_UD_NAME = re.compile(r"(?:UD_)?([A-Z][A-Za-z_]+(?:-[A-Za-z0-9]+)?)")


@dataclass
class Treebank:
    """A treebank's sentences, by split."""

    name: str
    #: What finds this treebank again, from any working directory.
    location: str
    train: list[Sentence]
    dev: list[Sentence]
    test: list[Sentence] = field(default_factory=list)
    #: How the splits came about, when they are not the treebank's own.
    note: str = ""
    #: All sentences in order, if there was only one file or split.
    lone: list[Sentence] = field(default_factory=list)
    #: The place and fault of each sentence that was skipped.
    skipped: list[str] = field(default_factory=list)


def split_fingerprints(treebank: Treebank, named: Sequence[str] = ()) -> dict[str, str]:
    """A hash of each split with its annotation, and with any other columns that are `named`."""
    splits = {"train": treebank.train, "val": treebank.dev, "test": treebank.test}
    return {
        key: fingerprint(own, annotation=True, named=named) for key, own in splits.items() if own
    }


def load_treebank(
    treebank: str | Path,
    release: str = DEFAULT_RELEASE,
    split_seed: int = 1,
    base_url: str | None = None,
    skip_faulty: bool = False,
    check: Check | None = None,
) -> Treebank:
    """Read a treebank, holding dev out with `split_seed` where it has none.

    Held-out text that copies train is left out, with a warning.

    `check` sees each split, and raises FormatError for a sentence that the task cannot use. With
    `skip_faulty`, such sentences and unreadable ones are left out and listed, not refused.
    """
    location = str(treebank)
    faults: list[FormatError] = []
    if location.startswith(generated.PREFIX):
        loaded = Treebank(location, location, *generated.Language.named(location).splits())
    else:
        name, location, path = _locate(location, release, base_url)
        loaded = _divide(name, location, _read_splits(path, faults, skip_faulty), split_seed)
        loaded = without_seen_text(loaded, loaded.train)
    if skip_faulty and check:
        # After the division, so that tasks which skip different sentences still share their dev.
        loaded = _without_faulty(loaded, check, faults)
    if faults:
        loaded.skipped = [str(fault) for fault in faults]
        log.warning("Faulty sentences skipped: %d. The first is at %s", len(faults), faults[0])
    if check:
        _check_splits(loaded, check)
    return loaded


def _locate(location: str, release: str, base_url: str | None) -> tuple[str, str, Path]:
    """The treebank's name, what finds it again, and its place on disk."""
    path = Path(location).expanduser()
    if location and path.exists():
        location = str(path.resolve())
        name = EXTENSION.sub("", ARCHIVE.sub("", Path(location).name))
        return re.sub(r"^UD_|\.conllu.*", "", name), location, path
    if match := _UD_NAME.fullmatch(location):
        return match[1], location, download(match[1], release, base_url)
    raise UdlensError(
        f"there is no treebank at {location!r}; "
        "give a folder, a zip or tar archive, a CoNLL-U file, or a UD name such as Tamil-TTB"
    )


def _read_splits(
    path: Path, faults: list[FormatError], skip_faulty: bool
) -> dict[str, list[Sentence]]:
    contents: dict[Path, bytes] = {}
    if path.is_dir():
        files = find_splits(path)
    elif is_archive(path):
        members = read_archive(path, may_be_treebank_file)
        contents = {path / name: data for name, data in members.items()}
        files = assign_splits(path, contents)
    else:
        files = {"train": [path]}

    def read_file(file: Path) -> list[Sentence]:
        lines = read_lines(file, contents.get(file))
        return list(parse_conllu(lines, str(file), faults.append if skip_faulty else _refuse))

    splits = {}
    for split, paths in files.items():
        parts = [read_file(file) for file in paths]
        if not any(parts):
            if faults:
                raise _all_faulty(str(paths[0]), faults)
            raise UdlensError(f"{paths[0]} has no sentences; fill it or move it away")
        if copy := find_copy(parts):
            raise UdlensError(
                f"{copy}, so one may be a copy or a model's predictions; move it away"
            )
        splits[split] = [sentence for part in parts for sentence in part]
    return splits


def without_seen_text(treebank: Treebank, train: Sequence[Sentence]) -> Treebank:
    """Leave out of dev what repeats `train`, and out of test what repeats either."""
    dev = unseen("dev", treebank.dev, train)
    return replace(treebank, dev=dev, test=unseen("test", treebank.test, [*train, *dev]))


def _divide(name: str, location: str, splits: dict[str, list[Sentence]], seed: int) -> Treebank:
    if len(splits) == 1:
        (lone,) = splits.values()
        train, dev = _hold_out(lone, HELD_OUT_OF_LONE_FILE, seed)
        cause = f"{name} has a single split."
        if DOCUMENTS in splits:
            files = len({sentence.source for sentence in lone})
            cause = f"No file of {name} names a split, so all {files} are joined."
        note = (
            f"{cause} Split seed {seed} divided it at random into "
            f"{len(train)} train and {len(dev)} dev sentences; there is no test."
        )
        return Treebank(name, location, train, dev, note=note, lone=lone)
    train, dev, note = splits.get("train", []), splits.get("dev", []), ""
    if not dev:
        train, dev = _hold_out(train, HELD_OUT_OF_TRAIN, seed)
        note = (
            f"{name} has no dev file. Split seed {seed} held {len(dev)} random sentences "
            f"out of train as dev, leaving {len(train)}."
        )
    return Treebank(name, location, train, dev, splits.get("test", []), note)


def _hold_out(
    sentences: list[Sentence], share: float, seed: int
) -> tuple[list[Sentence], list[Sentence]]:
    rng = random.Random(seed)
    order = sorted(range(len(sentences)), key=lambda _: rng.random())
    held = set(order[: max(1, round(share * len(sentences)))])
    return (
        [s for i, s in enumerate(sentences) if i not in held],
        [s for i, s in enumerate(sentences) if i in held],
    )


def _without_faulty(treebank: Treebank, check: Check, faults: list[FormatError]) -> Treebank:
    faulty = set()

    def sound(split: str, sentences: list[Sentence]) -> list[Sentence]:
        for sentence in sentences:
            if fault := fault_of(sentence, check):
                faults.append(fault)
                faulty.add(id(sentence))
        kept = [sentence for sentence in sentences if id(sentence) not in faulty]
        if sentences and not kept:
            raise _all_faulty(f"the {split} split of {treebank.name}", faults)
        return kept

    return replace(
        treebank,
        train=sound("train", treebank.train),
        dev=sound("dev", treebank.dev),
        test=sound("test", treebank.test),
        lone=[sentence for sentence in treebank.lone if id(sentence) not in faulty],
    )


def _check_splits(treebank: Treebank, check: Check) -> None:
    try:
        # A lone split is checked as it came, so that the first fault in the file is the one named.
        splits = [treebank.lone] if treebank.lone else (treebank.train, treebank.dev, treebank.test)
        for sentences in filter(None, splits):
            check(sentences)
    except SplitError:
        raise
    except FormatError as fault:
        _refuse(fault)


def _refuse(fault: FormatError) -> NoReturn:
    cause = f"{fault.cause}. Mend it, or leave such sentences out with --data.skip_faulty true"
    raise FormatError(fault.source, fault.line, cause) from None


def _all_faulty(what: str, faults: Sequence[FormatError]) -> UdlensError:
    return UdlensError(f"{what} has no sound sentence; the last fault is at {faults[-1]}")
