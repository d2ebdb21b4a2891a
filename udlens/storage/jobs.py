"""What an unfinished study keeps: `last.ckpt` with its settings, and a file for each finished job.

Each process writes the files of its own jobs, so none waits for another, and any number of
processes can go on from them.
"""

import shutil
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from udlens.storage.checkpoint import load_whole, write_checkpoint
from udlens.storage.record import RECORD


@dataclass
class FinishedJobs:
    #: Its `last.ckpt`.
    checkpoint: Path

    @property
    def _folder(self) -> Path:
        return self.checkpoint.with_suffix(".jobs")

    def begin(self, record: dict[str, Any]) -> None:
        self.discard()
        write_checkpoint(
            {RECORD: record, "state_dict": {}, "optimizer_states": []}, self.checkpoint
        )

    def keep(self, name: str, found: Any) -> None:
        """A process that cannot see the checkpoint, as on a node with its own disk, keeps none."""
        if self.checkpoint.exists():
            write_checkpoint({"found": _plain(found)}, self._folder / f"{name}.pt")

    def read(self, names: list[str]) -> dict[int, Any]:
        """By their places in `names`. A job whose file is damaged counts as not done."""
        files = {place: load_whole(self._folder / f"{name}.pt") for place, name in enumerate(names)}
        return {place: _restored(saved["found"]) for place, saved in files.items() if saved}

    def discard(self) -> None:
        self.checkpoint.unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)


def _plain(value: Any) -> Any:
    """As tensors and primitives. A tuple holds a kind of thing, and then its content."""
    match value:
        case str():
            return str(value)
        case np.ndarray() | np.generic():
            return "array", torch.from_numpy(np.array(value))
        case tuple():
            return "tuple", [*map(_plain, value)], getattr(value, "_fields", None)
        case list():
            return [*map(_plain, value)]
        case dict():
            return "dict", [_plain([*item]) for item in value.items()]
        case None | int() | float() | torch.Tensor():
            return value
    raise TypeError(f"a job cannot give a {type(value).__name__}")


def _restored(value: Any) -> Any:
    match value:
        case list():
            return [*map(_restored, value)]
        case ("array", tensor):
            return tensor.numpy()[()]
        case ("tuple", items, fields):
            items = _restored(items)
            return namedtuple("Found", fields)(*items) if fields else tuple(items)
        case ("dict", items):
            return dict(_restored(items))
    return value
