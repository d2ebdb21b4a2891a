"""Studies of a frozen language model. They train nothing, and so are one validation loop.

A study is a list of jobs. The processes share them out, and the first joins what they found.
"""

import logging
from collections import ChainMap
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict
from pkgutil import resolve_name
from typing import Any, Protocol, cast

from lightning_modules.task import TaskModule
from udlens._util.devices import gathering
from udlens._util.errors import UdlensError
from udlens._util.tables import Tables
from udlens._util.version import __version__
from udlens.channel.settings import ChannelSettings
from udlens.circuits.settings import CircuitSettings
from udlens.dictionaries.options import DictionaryOptions
from udlens.features.study import FeatureSettings
from udlens.jobs import Inputs, Study
from udlens.runtime.old_reading import reading_of
from udlens.storage.checkpoint import Checkpoint
from udlens.studies import STUDIES
from udlens.usage.interventions import EditSettings
from udlens.usage.judging import JudgeSettings

log = logging.getLogger(__name__)


class StudyData(Protocol):
    title: str

    def inputs(self) -> Inputs: ...
    def fingerprints(self) -> dict[str, str]: ...


class StudyModule(TaskModule):
    """The model is the DataModule's, and is no submodule: there is nothing to wrap or save."""

    study: Study

    def __init__(self, task: str, settings: Any = None) -> None:
        super().__init__()
        self.task, self.entry, self.settings = task, STUDIES[task], settings
        if settings:
            named = settings.named() if isinstance(settings, DictionaryOptions) else settings
            self.save_hyperparameters(asdict(named))
        #: What the latest validation found, by the name of each table.
        self.tables: Tables = {}
        #: The checkpoint of a stopped run that this one goes on with.
        self.resumed: Checkpoint | None = None
        #: During a validation, what each job gave that need not be done again, by its number.
        self.found: dict[int, Any] = {}

    @property
    def data(self) -> StudyData:
        if getattr(data := self._datamodule(), "reads", None) != self.entry.reads:
            name = "Causal" if self.entry.reads == "contrasts" else self.task.capitalize()
            raise UdlensError(f"give the Trainer a {name}DataModule")
        return cast(StudyData, data)

    def running(self) -> AbstractContextManager[None]:
        """What the jobs are planned and done in."""
        return self.inputs.running()

    def plan(self) -> Study:
        return resolve_name(str(self.entry.study))(self.inputs, self.settings)

    def setup(self, stage: str) -> None:
        """Load the model and plan the jobs, so that a run that is refused leaves no folder."""
        super().setup(stage)
        if stage != "validate":
            raise UdlensError(f"a {type(self).__name__} trains nothing; call trainer.validate")
        if self.trainer.precision != "32-true" and self.trainer.is_global_zero:
            log.info("The model runs in --data.encoder_precision, whatever the trainer's is.")
        self.inputs, self.found = self.data.inputs(), {}
        with self.running():
            self.study = self.plan()
        if self.resumed:
            self._check_unchanged(self.resumed)

    def identity(self) -> dict[str, Any]:
        """Beside the settings, all that decides what the jobs give."""
        return {
            "the model or its precision": self.inputs.source.key(),
            "the data": self.data.fingerprints(),
            "the chat template": self.study.recorded.get("template"),
            "the dictionary": self.study.recorded.get("dictionary"),
            "udlens": __version__,
        }

    def _check_unchanged(self, resumed: Checkpoint) -> None:
        for name, value in self.identity().items():
            if resumed.record["study"].get(name) != value:
                raise UdlensError(
                    f"{name} has changed since the run of {resumed.path} began; restore it, or "
                    "start a new run in another --run_dir"
                )

    def on_validation_epoch_start(self) -> None:
        self._held = ExitStack()
        self._gather = self._held.enter_context(gathering(self.trainer.world_size))

    def validation_step(self, job: int, batch_idx: int) -> None:
        if job >= 0 and job not in self.found:
            with self.running():
                self.found[job] = self.study.run(self.study.jobs[job])

    def on_validation_epoch_end(self) -> None:
        with self._held:
            found = ChainMap(*self._gather(self.found))
        if len(found) < len(self.study.jobs):
            raise UdlensError(
                "a study needs all its batches; leave limit_val_batches and fast_dev_run out"
            )
        self.tables = self.study.tables([found[job] for job in sorted(found)])
        self.results = self.study.summary(self.tables)

    def describe(self) -> dict[str, Any]:
        source, model = self.inputs.source, self.inputs.model
        about = {
            "task": self.task,
            "method": self.task,
            "score": "accuracy",
            "treebank": self.data.title,
            "fingerprints": self.data.fingerprints(),
            "reading": reading_of(source.describe()),
            "vectors": source.key(),
            "depth": source.depth,
            "targets": [self.entry.target],
        }
        if model:
            about["scoring"] = "masked" if model.masked else "left to right"
        return about | dict(self.study.recorded)


class AttentionModule(StudyModule):
    """Scores each attention head as a predictor of each relation."""

    def __init__(self) -> None:
        super().__init__("attention")


class DictionaryModule(StudyModule):
    """Ranks a sparse dictionary's features, with the options of `udlens probe --dictionary`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("dictionary", FeatureSettings(*args, **kwargs))


class JudgeModule(StudyModule):
    """Scores a decoder or a masked model on minimal pairs, with `udlens.lens.JudgeSettings`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("judge", JudgeSettings(*args, **kwargs))


class CausalModule(StudyModule):
    """Edits a model at each layer. It takes the options of `udlens.lens.EditSettings`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("causal", EditSettings(*args, **kwargs))


class CircuitModule(StudyModule):
    """Finds circuits, with `udlens.lens.CircuitSettings`, on a `CausalDataModule`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("circuit", CircuitSettings(*args, **kwargs))


class ChannelModule(StudyModule):
    """Measures the nats used, with `udlens.lens.ChannelSettings`, on a `CausalDataModule`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("channel", ChannelSettings(*args, **kwargs))
