"""The options of any DataModule that reads a model, from the spec that declares them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import LightningDataModule

from udlens.runtime.spec import ReadingSpec


def located(name: str) -> str:
    """An option in a form that works from any folder."""
    path = Path(name).expanduser()
    return str(path.resolve() if path.exists() else name)


class Reads(LightningDataModule):
    """It stands last among a class's bases, and takes the options that no other has."""

    def __init__(self, **reading: Any) -> None:
        super().__init__()
        self.spec = ReadingSpec(**reading)
        self.save_hyperparameters(asdict(self.spec))
