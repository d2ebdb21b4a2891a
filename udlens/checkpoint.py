"""Reading checkpoints, and rebuilding a network from one with no Lightning.

A checkpoint is a Lightning checkpoint of tensors and primitives with one more entry, `udlens`:
the record of what the weights mean.
"""

import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from udlens.errors import UdlensError
from udlens.networks.tagger import TaggerNetwork, TaggerSettings
from udlens.treebank.vocabulary import Vocabulary
from udlens.version import FORMAT_VERSION, check_format

if TYPE_CHECKING:
    from udlens.networks.parser import ParserNetwork


RECORD = "udlens"
_PREFIX = "network."


@dataclass
class Checkpoint:
    path: Path
    record: dict[str, Any]
    weights: dict[str, Any]
    resumable: bool = False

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
        with torch.random.fork_rng(devices=[]):
            network = TaggerNetwork(self.vocabulary, TaggerSettings(**self.record["settings"]))
        self.load_into(network)
        return network.eval()


def network_record(network: "TaggerNetwork | ParserNetwork") -> dict[str, Any]:
    """The part of the record that rebuilds a network."""
    record = {
        "format_version": FORMAT_VERSION,
        "task": "tagger",
        "vocabulary": network.vocabulary.to_dict(),
        "settings": asdict(network.settings),
    }
    if isinstance(network, TaggerNetwork):
        return record
    return record | {
        "task": "parser",
        "sizes": asdict(network.sizes),
        "bottleneck": network.bottleneck.describe(),
        "finetune": network.tuned_source is not None,
    }


def read_checkpoint(model: str | Path) -> Checkpoint:
    """Read a checkpoint file, or the best one of a run folder. No code in it is ever run."""
    path = Path(model).expanduser()
    if path.is_dir():
        path = path / "best.ckpt"
        if not path.exists():
            raise UdlensError(
                f"{model} has no best.ckpt; give a trained run's folder or a checkpoint file"
            )
    if not path.is_file():
        raise UdlensError(f"there is no checkpoint or run folder at {model}")
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not verify the checksums
            saved = (
                None
                if archive.testzip()
                else torch.load(path, map_location="cpu", weights_only=True)
            )
    except PermissionError:
        raise
    except Exception:  # a cut or foreign file fails in a dozen ways, all with one meaning
        saved = None
    if saved is None:
        raise UdlensError(
            f"{path} is cut, damaged or not a udlens checkpoint; "
            "copy it again, or use one that udlens fit wrote"
        )
    record = saved.get(RECORD) if isinstance(saved, dict) else None
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise UdlensError(f"{path} is not a udlens checkpoint; use one that udlens fit wrote")
    check_format(record["format_version"], path)
    weights = {
        k.removeprefix(_PREFIX): v for k, v in saved["state_dict"].items() if k.startswith(_PREFIX)
    }
    return Checkpoint(path, record, weights, resumable="optimizer_states" in saved)
