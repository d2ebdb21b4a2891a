"""From what the user typed (a folder, a file, a UD name, a generated language) to splits."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from udlens.errors import UdlensError
from udlens.treebank import generated
from udlens.treebank.download import DEFAULT_RELEASE, download
from udlens.treebank.reader import read
from udlens.treebank.sentence import Sentence

HELD_OUT_OF_TRAIN = 0.10
HELD_OUT_OF_LONE_FILE = 0.15

_UD_NAME = re.compile(r"(?:UD_)?([A-Z][A-Za-z_]+(?:-[A-Za-z0-9]+)?)")
_CONLLU_FILE = re.compile(r"[^.].*\.conllu(\.gz)?", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(train|dev|val|test)(?:ing|el|elopment|id|idation)?(?![a-z])")


@dataclass
class Treebank:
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


def load_treebank(
    treebank: str | Path,
    release: str = DEFAULT_RELEASE,
    split_seed: int = 1,
    base_url: str | None = None,
) -> Treebank:
    """Read a treebank, holding dev out with `split_seed` where it has none."""
    location = str(treebank)
    if location.startswith(generated.PREFIX):
        return Treebank(location, location, *generated.Language.named(location).splits())
    path = Path(location).expanduser()
    if location and path.exists():
        location = str(path.resolve())
        name = re.sub(r"^UD_|\.conllu.*", "", Path(location).name)
    elif match := _UD_NAME.fullmatch(location):
        name = match[1]
        path = download(name, release, base_url)
    else:
        raise UdlensError(
            f"there is no treebank at {location!r}; "
            "give a folder, a CoNLL-U file, or a UD name such as Tamil-TTB"
        )
    files = find_splits(path) if path.is_dir() else {"train": [path]}
    splits = {split: _read_all(paths) for split, paths in files.items()}
    if len(splits) == 1:
        (lone,) = splits.values()
        train, dev = _hold_out(lone, HELD_OUT_OF_LONE_FILE, split_seed)
        note = (
            f"{name} has a single split. Split seed {split_seed} divided it at random into "
            f"{len(train)} train and {len(dev)} dev sentences; there is no test."
        )
        return Treebank(name, location, train, dev, note=note, lone=lone)
    train, dev, note = splits.get("train", []), splits.get("dev", []), ""
    if not dev:
        train, dev = _hold_out(train, HELD_OUT_OF_TRAIN, split_seed)
        note = (
            f"{name} has no dev file. Split seed {split_seed} held {len(dev)} random sentences "
            f"out of train as dev, leaving {len(train)}."
        )
    return Treebank(name, location, train, dev, splits.get("test", []), note)


def find_splits(folder: Path) -> dict[str, list[Path]]:
    files = sorted(f for f in folder.iterdir() if _CONLLU_FILE.fullmatch(f.name) and f.is_file())
    files = [f for f in files if not (f.suffix == ".gz" and f.with_suffix("") in files)]
    if not files:
        raise UdlensError(f"{folder} has no .conllu or .conllu.gz file; give one treebank's folder")
    if len(files) == 1:
        return {"train": files}
    splits: dict[str, list[Path]] = {}
    for file in files:
        names = _SPLIT.findall(file.name.lower())
        if not names:
            raise UdlensError(
                f"cannot tell which split {file} is; "
                "put train, dev or test in its name, or move it away"
            )
        splits.setdefault("dev" if names[-1] == "val" else names[-1], []).append(file)
    for split, parts in splits.items():
        # Parts differ by a short mark. Anything else may be a copy or a model's predictions.
        stems = {
            re.sub(r"([-_.][a-z]|[-_.]?(part)?[0-9]+)*\.conllu.*", "", p.name.lower())
            for p in parts
        }
        unmarked = any(p.name.lower().partition(".conllu")[0] in stems for p in parts)
        if len(parts) > 1 and (len(stems) > 1 or unmarked):
            raise UdlensError(
                f"{folder} has several {split} files that are not parts of one "
                f"({', '.join(p.name for p in parts)}); "
                f"move the extra ones away, or name parts like x-{split}-a.conllu"
            )
    return splits


def _read_all(paths: Sequence[Path]) -> list[Sentence]:
    sentences = [sentence for path in paths for sentence in read(path)]
    if not sentences:
        raise UdlensError(f"{paths[0]} has no sentences; fill it or move it away")
    return sentences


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
