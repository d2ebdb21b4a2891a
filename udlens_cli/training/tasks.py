"""The classes of each `task` of a config. They go by path, so reading this imports nothing."""

from dataclasses import dataclass

from udlens.studies import STUDIES
from udlens.studies.entry import Reads


@dataclass(frozen=True)
class Task:
    #: A study that trains nothing has none of its own, and no checkpoints.
    module: str | None
    data: str

    @property
    def trains(self) -> bool:
        return self.module is not None


_DATA: dict[Reads, str] = {
    "pairs": "datamodules:JudgeDataModule",
    "treebank": "datamodules:CausalDataModule",
    "samples": "datamodules:AttentionDataModule",
}
TASKS = {
    "tagger": Task("lightning_modules:TaggerModule", "datamodules:TaggerDataModule"),
    "parser": Task("lightning_modules:ParserModule", "datamodules:ParserDataModule"),
    "lens": Task("lightning_modules:LensModule", "datamodules:LensDataModule"),
    **{task: Task(None, _DATA[entry.reads]) for task, entry in STUDIES.items() if entry.study},
}
