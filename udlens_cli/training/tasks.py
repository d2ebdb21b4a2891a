"""What each `task` of a config trains. Classes go by path, so that reading this imports nothing."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from datamodules import TreebankDataModule
    from lightning_modules import UDModule


@dataclass(frozen=True)
class Task:
    module: str
    data: str
    #: If not, it is a study of a frozen model, which has no checkpoints.
    trains: bool = True

    def classes(self) -> tuple[type["UDModule"], type["TreebankDataModule"]]:
        return resolve_name(self.module), resolve_name(self.data)


TASKS = {
    "tagger": Task("lightning_modules:TaggerModule", "datamodules:TaggerDataModule"),
    "parser": Task("lightning_modules:ParserModule", "datamodules:ParserDataModule"),
    "lens": Task("lightning_modules:LensModule", "datamodules:LensDataModule"),
    "attention": Task(
        "lightning_modules:AttentionModule", "datamodules:AttentionDataModule", False
    ),
    "causal": Task("lightning_modules:CausalModule", "datamodules:CausalDataModule", False),
    "judge": Task("lightning_modules:JudgeModule", "datamodules:JudgeDataModule", False),
}
