"""Reading checkpoints with no Lightning."""

import io
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from udlens._util.devices import own_random_state
from udlens._util.errors import UdlensError
from udlens._util.files import atomic_write
from udlens._util.stored_names import check_stored_names
from udlens.networks.tagger import TaggerNetwork, TaggerSettings
from udlens.storage.migrations.checkpoints import migrate
from udlens.storage.record import RECORD, Record
from udlens.treebank.vocabulary import Vocabulary

_PREFIX = "network."


@dataclass
class Checkpoint:
    path: Path
    record: Record
    weights: dict[str, Any]
    resumable: bool = False
    #: The arguments of the LightningModule that wrote it.
    hyperparameters: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, saved: dict[str, Any], path: Path, named: Collection[str] = ()) -> "Checkpoint":
        """From what `torch.load` gave, which is migrated in place."""
        record = migrate(saved, path)
        check_stored_names(_sources(saved), path, named)
        weights = {
            key.removeprefix(_PREFIX): value
            for key, value in saved["state_dict"].items()
            if key.startswith(_PREFIX)
        }
        resumable = "optimizer_states" in saved
        return cls(path, record, weights, resumable, saved.get("hyper_parameters", {}))

    @property
    def task(self) -> str:
        return self.record["task"]

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_dict(self.record["vocabulary"])

    def load_into(self, network: torch.nn.Module) -> None:
        try:
            network.load_state_dict(self.weights)
        except RuntimeError as error:
            detail = " ".join(str(error).split("\n")[1:2]).strip()[:200]
            raise UdlensError(
                f"the weights in {self.path} do not fit this network; "
                f"keep its architecture options ({detail})"
            ) from None

    def tagger(self) -> TaggerNetwork:
        if self.task != "tagger":
            raise UdlensError(f"{self.path} is a {self.task}, and a tagger is needed here")
        with own_random_state():
            network = TaggerNetwork(self.vocabulary, TaggerSettings(**self.record["settings"]))
        self.load_into(network)
        network.temperatures = self.record.get("temperatures", {})
        return network.eval()


def _sources(saved: dict[str, Any]) -> list[str]:
    """Each class of word vectors that a checkpoint names, alone or as CLASS=LOCATION."""
    record = saved[RECORD]
    options = record.get("config", {}).get("data"), saved.get("datamodule_hyper_parameters")
    places = [
        own.get("embeddings") for own in (record.get("data"), *options) if isinstance(own, dict)
    ]
    classes = [place for place in places if isinstance(place, str) and "=" in place]
    return [*classes, (record.get("source") or {}).get("class_path", "")]


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    torch.save(checkpoint, content := io.BytesIO())  # on a file, it would hide why a write failed
    with atomic_write(path) as file:
        file.write(content.getbuffer())


def load_whole(path: Path) -> Any:
    """None for a cut or foreign file, which fails in a dozen ways that all have one meaning."""
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()  # torch itself does not verify the checksums
        return None if damaged else torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception:
        return None


def read_checkpoint(
    model: str | Path, named: Collection[str] = (), resuming: bool = False
) -> Checkpoint:
    """Read a checkpoint file, or the best one of a run folder. No code in it is ever run.

    `named` has the class paths that the user has given, whose packages it may name too.
    """
    path = Path(model).expanduser()
    if path.is_dir():
        path = path / "best.ckpt"
        if not path.exists():
            raise UdlensError(
                f"{model} has no best.ckpt; give a trained run's folder or a checkpoint file"
            )
    if not path.is_file():
        raise UdlensError(f"there is no checkpoint or run folder at {model}")
    if (saved := load_whole(path)) is None:
        raise UdlensError(
            f"{path} is cut, damaged or not a udlens checkpoint; "
            "copy it again, or use one that udlens fit wrote"
        )
    checkpoint = Checkpoint.of(saved if isinstance(saved, dict) else {}, path, named)
    if "study" in checkpoint.record and not resuming:
        raise UdlensError(
            f"{path} is of a study, and holds no model; it serves only udlens fit --ckpt_path"
        )
    return checkpoint
