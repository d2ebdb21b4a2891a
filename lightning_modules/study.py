"""Studies of a frozen language model. They train nothing, and so are one validation loop.

A study is a list of jobs. The processes share them out, and the first joins what they found.
"""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, Protocol, cast

from lightning_modules.checks import check_trainer
from lightning_modules.task import TaskModule
from udlens._util.devices import gathering, run_seed
from udlens._util.errors import UdlensError
from udlens._util.tables import Tables
from udlens.embeddings.source import EmbeddingSource
from udlens.embeddings.spec import reading_of
from udlens.pairs.files import Pair
from udlens.probing.attention import AttentionHeads
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.sites import Stream
from udlens.treebank import Sentence, Treebank
from udlens.usage.edits import METHODS, Method
from udlens.usage.interventions import EditSettings, Interventions
from udlens.usage.judging import Judging

log = logging.getLogger(__name__)


class Study(Protocol):
    @property
    def jobs(self) -> Sequence[Any]: ...

    def run(self, job: Any) -> Any: ...
    def tables(self, found: Sequence[Any]) -> Tables: ...
    def summary(self, tables: Tables) -> dict[str, float]: ...


class StudyData(Protocol):
    model: LanguageModel
    title: str
    treebank: Treebank
    pairs: list[Pair]
    layers: list[int] | None
    max_words: int
    source: EmbeddingSource
    control: bool

    def fingerprints(self) -> dict[str, str]: ...
    def sentences(self, split: str) -> list[Sentence]: ...


class StudyModule(TaskModule):
    """The model is the DataModule's, and is no submodule: there is nothing to wrap or save."""

    study: Study

    def __init__(self) -> None:
        super().__init__()
        #: What the latest validation found, by the name of each table.
        self.tables: Tables = {}

    @property
    def subject(self) -> StudyData:
        if getattr(data := self._datamodule(), "task", None) != self.task:
            raise UdlensError(f"give the Trainer a {self.task.capitalize()}DataModule")
        return cast(StudyData, data)

    def plan(self) -> Study:
        raise NotImplementedError

    def running(self) -> AbstractContextManager[None]:
        """What the jobs are planned and done in."""
        return self.subject.model.running(self.trainer.strategy.root_device)

    def setup(self, stage: str) -> None:
        """Load the model and plan the jobs, so that a run that is refused leaves no folder."""
        check_trainer(self.trainer)
        if stage != "validate":
            raise UdlensError(f"a {type(self).__name__} trains nothing; call trainer.validate")
        if self.trainer.precision != "32-true" and self.trainer.is_global_zero:
            log.info("The model runs in --data.encoder_precision, whatever the trainer's is.")
        with self.running():
            self.study = self.plan()

    def on_validation_epoch_start(self) -> None:
        self._found: dict[int, Any] = {}
        self._held = ExitStack()
        self._gather = self._held.enter_context(gathering(self.trainer.world_size))

    def validation_step(self, job: int, batch_idx: int) -> None:
        if job >= 0:
            with self.running():
                self._found[job] = self.study.run(self.study.jobs[job])

    def on_validation_epoch_end(self) -> None:
        with self._held:
            found = {
                job: result for own in self._gather(self._found) for job, result in own.items()
            }
        if len(found) < len(self.study.jobs):
            raise UdlensError(
                "a study needs all its batches; leave limit_val_batches and fast_dev_run out"
            )
        self.tables = self.study.tables([found[job] for job in sorted(found)])
        self.results = self.study.summary(self.tables)

    def describe(self) -> dict[str, Any]:
        data = self.subject
        return {
            "task": self.task,
            "method": self.task,
            "score": "accuracy",
            "treebank": data.title,
            "fingerprints": data.fingerprints(),
            "reading": reading_of(data.source.describe()),
            "vectors": data.source.key(),
            "depth": data.source.depth,
        } | self._about()

    def _about(self) -> dict[str, Any]:
        scoring = "masked" if self.subject.model.masked else "left to right"
        return {"targets": ["pairs"], "scoring": scoring}


class AttentionModule(StudyModule):
    """Scores each attention head as a predictor of each relation."""

    task = "attention"

    def running(self) -> AbstractContextManager[None]:
        return nullcontext()

    def plan(self) -> Study:
        data, device = self.subject, self.trainer.strategy.root_device
        train, dev = map(data.sentences, ("train", "dev"))
        return AttentionHeads(data.source, train, dev, data.layers, data.control, device)

    def _about(self) -> dict[str, Any]:
        return {"targets": ["tree"]}


class JudgeModule(StudyModule):
    """Scores a decoder or a masked model on minimal pairs."""

    task = "judge"

    def plan(self) -> Study:
        return Judging(self.subject.model, self.subject.pairs, self.subject.layers)


class CausalModule(StudyModule):
    """Edits a model at each layer, and measures what that does to agreement.

    Args:
        phenomena: Relations with features, such as nsubj_Number or det_Gender. Unset: all that
            the treebank has enough pairs for.
        methods: Any of swap, means, probe, das and erase. das takes as long as the rest together.
        max_pairs: The most to measure on, for each phenomenon. Half have either value.
        folds: For cross-fitting, if dev has fewer pairs than that.
        das_steps: For each learned direction.
        das_batch: The pairs in one such step.
        das_learning_rate: Adam's, at its peak.
        silenced: The shares of a layer's units to silence, by PDI and at random. [] skips that.
        stream: Whose units are silenced: a layer's output's, or its feed-forward block's.
        ranking_words: The most words of train on which units are ranked.
    """

    task = "causal"

    def __init__(
        self,
        phenomena: list[str] | None = None,
        methods: list[Method] = list(METHODS),  # noqa: B006
        max_pairs: int = EditSettings.max_pairs,
        folds: int = EditSettings.folds,
        das_steps: int = EditSettings.das_steps,
        das_batch: int = EditSettings.das_batch,
        das_learning_rate: float = EditSettings.das_learning_rate,
        silenced: list[float] = list(EditSettings.silenced),  # noqa: B006
        stream: Stream = EditSettings.stream,
        ranking_words: int = EditSettings.ranking_words,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        own = {name: value for name, value in self.hparams.items() if not name.startswith("_")}
        self.settings = EditSettings(**own)

    def plan(self) -> Study:
        data, seed = self.subject, run_seed()
        return Interventions(
            data.model, data.treebank, data.layers, data.max_words, self.settings, seed
        )
