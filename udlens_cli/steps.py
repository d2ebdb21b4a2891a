"""The checkpoints of a series: which there are, the step of each, and whether they are distinct."""

import logging
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.files import hash_files, read_json
from udlens._util.tables import grouped
from udlens.results.across import Step
from udlens.runtime.hub import ADAPTER_CONFIG, CONFIG, WEIGHT_FILES, ModelFiles

log = logging.getLogger(__name__)

#: Such as 1000, 1_000, 20k or 1.5k.
_AMOUNT = r"([0-9]{1,3}(?:[_,][0-9]{3})+|[0-9]+(?:\.[0-9]+(?=[km]))?)([km]?)"
_NUMBER = rf"{_AMOUNT}(?![0-9a-z]|\.[0-9])"
_FACTORS = {"": 1, "k": 1000, "m": 1_000_000}
_DATE = re.compile(r"(?<![0-9])20[0-9]{2}([-_.])[01][0-9]\1[0-3][0-9](?![0-9])")
#: The ways in which a name gives its step, the surest first.
_STEPS = (
    rf"(?:step|iter|iteration)s?[-_= ]?{_NUMBER}",
    rf"(?<![0-9a-z.]){_AMOUNT}[-_ ]?(?:step|iter)s",
    rf"(?:checkpoint|ckpt)s?[-_= ]?{_NUMBER}",
    rf"^{_NUMBER}$",
)
_STAGE, _EPOCH = r"(?:stage|phase)[-_= ]?([0-9]+)", r"epoch[-_= ]?([0-9]+)"


def _number(pattern: str, name: str) -> int | None:
    if not (found := re.search(pattern, _DATE.sub("date", name.lower()))):
        return None
    digits, *unit = found.groups()
    return int(Decimal(re.sub("[_,]", "", digits)) * _FACTORS["".join(unit)])


def _step_in(name: str) -> int | None:
    return next((n for pattern in _STEPS if (n := _number(pattern, name)) is not None), None)


def _numbered_alike(names: list[str]) -> dict[str, int]:
    """Names such as model-500 and model-1000 give steps if each has one number, and no other."""
    alone = rf"^[^0-9]*{_NUMBER}[^0-9]*$"
    numbers = {name: n for name in names if (n := _number(alone, name)) is not None}
    shapes = grouped(numbers, lambda name: re.sub(_NUMBER, "", name.lower()))
    return numbers if len(shapes) == 1 and len(numbers) > 1 else {}


def _saved_step(folder: Path) -> int | None:
    """What Hugging Face's Trainer keeps beside the weights."""
    state = folder / "trainer_state.json"
    saved = read_json(state) if state.is_file() else {}
    return saved.get("global_step") if isinstance(saved, dict) else None


def _folders_in(folder: Path) -> list[str]:
    """Those with a model. Trainers keep a checkpoint under tmp-NAME while they write it."""
    names = []
    for child in sorted(folder.iterdir()):
        if child.name.startswith(("tmp", ".")):
            continue
        if any((child / file).is_file() for file in (CONFIG, ADAPTER_CONFIG)):
            names.append(child.name)
        elif child.is_dir() and _step_in(child.name) is not None:
            log.warning("%s has no %s, so it is left out.", child, CONFIG)
    if not names:
        raise UdlensError(f"{folder} holds no checkpoint-N folder with a model; give one that does")
    return names


def _labels(folder: Path, revisions: list[str]) -> dict[str, str]:
    """Each checkpoint's name, with the text that gives its step."""
    if not folder.is_dir():
        if not revisions:
            raise UdlensError(
                "give a folder that holds checkpoint-N folders, or a hub model's name and "
                "--revisions"
            )
        parts = (revision.partition("=") for revision in revisions)
        return {name: label or name for name, _, label in parts}
    present, labels = _folders_in(folder), {}
    for given in (Path(revision).name for revision in revisions):
        name, _, label = (given, "", given) if given in present else given.rpartition("=")
        if name not in present:
            raise UdlensError(f"{folder} has no folder {name or given} with a model; name one")
        labels[name] = label
    return labels or {name: name for name in present}


def checkpoints(model: str, revisions: list[str]) -> dict[Step, str]:
    """What `--data.embeddings` calls each checkpoint, in the order of training."""
    folder = Path(model).expanduser()
    labels, local = _labels(folder, revisions), folder.is_dir()
    places = {n: str((folder / n).resolve()) if local else f"{model}@{n}" for n in labels}
    named = {name: n for name, label in labels.items() if (n := _step_in(label)) is not None}
    alike = {} if named else _numbered_alike([*labels])
    if local and not revisions:
        copies = _copies(places, named or alike)
        labels = {name: label for name, label in labels.items() if name not in copies}
    saved = {name: _saved_step(folder / name) for name in labels if name not in named}
    known = {name: number for name, number in saved.items() if number is not None}
    known = named | (known or alike)
    if unknown := [name for name in labels if name not in known]:
        raise UdlensError(
            f"{unknown[0]} does not name its step; list the checkpoints after --revisions, with "
            f"this one as {unknown[0]}=STEP or left out"
        )
    steps: dict[Step, str] = {}
    for name, stage in _stages(labels, known).items():
        step = Step(stage, known[name])
        if (other := steps.setdefault(step, places[name])) != places[name]:
            raise UdlensError(
                f"{other} and {places[name]} are both {step}; leave one out with --revisions"
            )
    return dict(sorted(steps.items()))


def _copies(places: Mapping[str, str], numbered: Collection[str]) -> list[str]:
    """Folders such as best or final that hold a numbered checkpoint again, and so add nothing."""
    if not (others := [name for name in places if name not in numbered]):
        return []
    hashes = {name: _weights_of(Path(place)) for name, place in places.items()}
    originals = {hashes[name]: name for name in numbered if hashes[name]}
    copies = [name for name in others if hashes[name] in originals]
    for name in copies:
        log.info("%s has the weights of %s, which is read.", name, originals[hashes[name]])
    return copies


def _stages(labels: Mapping[str, str], numbers: Mapping[str, int]) -> dict[str, int | None]:
    """Epochs are taken for stages only if the steps begin anew in each."""
    stages = {name: _number(_STAGE, label) for name, label in labels.items()}
    if lacking := [name for name, stage in stages.items() if stage is None]:
        if len(lacking) < len(stages):
            raise UdlensError(
                f"{lacking[0]} names no stage, though others do; list the checkpoints after "
                f"--revisions, with this one as {lacking[0]}=stage1-step{numbers[lacking[0]]} or so"
            )
        epochs = {n: e for n, label in labels.items() if (e := _number(_EPOCH, label)) is not None}
        order = [numbers[name] for name in sorted(epochs, key=lambda n: (epochs[n], numbers[n]))]
        if len(epochs) == len(labels) and order != sorted({*order}):
            return {**epochs}
    return stages


def _weights_of(folder: Path) -> str | None:
    """A hash of a model's weights alone. Those of a hub model are not here before its first run."""
    patterns = (*WEIGHT_FILES, "adapter_model.*")
    files = sorted(file for pattern in patterns for file in folder.glob(pattern))
    return hash_files(files) if files else None


class DistinctWeights:
    """Two steps with the same weights cannot both be what their names say."""

    def __init__(self) -> None:
        self._steps: dict[str, Step] = {}

    def check(self, step: Step, files: ModelFiles) -> None:
        if step in self._steps.values() or not (weights := _weights_of(files.folder)):
            return
        if (other := self._steps.setdefault(weights, step)) != step:
            raise UdlensError(
                f"{other} and {step} have the same weights, so one is not the step that it names; "
                "list the checkpoints after --revisions, and leave that one out"
            )
