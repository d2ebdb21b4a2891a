"""A run with a folder of its own: claimed, given its loggers, and marked as finished."""

import logging
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from callbacks.modules import module_of
from callbacks.outputs import Outputs
from callbacks.provenance import model_read
from callbacks.run_logger import RunLogger
from callbacks.wandb_logger import RunWandbLogger, WandbOptions
from lightning_modules import UDModule
from lightning_modules.task import TaskModule
from udlens._util.devices import device_record
from udlens._util.errors import UdlensError
from udlens._util.files import locked, runs_dir, write_text
from udlens._util.heard import Heard
from udlens._util.tables import Row
from udlens._util.version import FORMAT_VERSION, __version__
from udlens.heads.base import named_columns
from udlens.results.measures import SPLIT_NAMES
from udlens.results.sentences import sentence_rows
from udlens.storage.provenance import provenance
from udlens.storage.record import RECORD
from udlens.storage.runs import FILES, WARNINGS, RunFolder, with_analyses, without_replaced

log = logging.getLogger(__name__)


class Reporter(Outputs, Callback):
    """Adds a run folder and a W&B run to the Trainer's loggers, as `udlens report` reads them.

    `info` describes the run in `run.json`. With no `run_dir`, a folder is made under `parent`, or
    else under `runs/`.
    The run ends with each call of the Trainer, or with `keep_open` only at `close`.
    """

    def __init__(
        self,
        run_dir: str | Path | None = None,
        config: Mapping[str, Any] | None = None,
        info: Mapping[str, Any] | None = None,
        wandb: WandbOptions | None = None,
        keep_open: bool = False,
        parent: str | Path | None = None,
    ) -> None:
        super().__init__(None)
        self.config, self.options = dict(config or {}), wandb or WandbOptions()
        self.uploads_text = self.options.text
        self.info = {"id": os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12], **(info or {})}
        #: Tells this start's weights from those of another with the same id, such as a copy.
        self.start = uuid.uuid4().hex[:8]
        self._unwritten = False
        self._named, self.keep_open = run_dir is not None, keep_open
        self.logger = RunLogger(
            run_dir or Path(parent or runs_dir()).expanduser(),
            version="" if self._named else self.info["id"],
        )
        self._wandb: RunWandbLogger | None = None
        self._held: ExitStack | None = None
        #: The command that `run.json` names. Unset: the one that started this Python.
        self.command: Sequence[str] | None = None
        #: The warnings for `run.json`, beside the DataModule's own.
        self.heard, self._listening = Heard(), ExitStack()

    @staticmethod
    def of(trainer: Trainer) -> Outputs:
        """Where a callback sends its results. The Trainer need not have a Reporter."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        return next((c for c in callbacks if isinstance(c, Reporter)), None) or Outputs(trainer)

    @property
    def folder(self) -> RunFolder:
        return self.logger.folder

    @property
    def _data(self) -> Any:
        return getattr(self.trainer, "datamodule", None)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.trainer = trainer
        self._listening.enter_context(self.heard)
        if stage != "predict" and self.logger not in trainer.loggers:
            trainer.loggers = [self.logger, *trainer.loggers]

    def open(self, trainer: Trainer, module: TaskModule) -> None:
        """Claim the folder and start W&B. This is late, so that a refused run leaves nothing."""
        training = trainer.state.fn == "fit"
        if self._held is None and trainer.is_global_zero:
            self.config = self.config or module.config()
            self.info |= {"format_version": FORMAT_VERSION, "udlens": __version__}
            self.info |= module.describe() | model_read(self._data)
            if "encoder_precision" in (data := self.config.get("data", {})):
                # So that it repeats alike on another device, and is no seed of a run in another.
                precision = data["encoder_precision"] or self.info.get("precision", "32")
                self.config["data"] = data | {"encoder_precision": precision}
            if sweep := os.environ.get("WANDB_SWEEP_ID"):
                self.info["sweep"] = sweep
            self._claim(training)
            if not any(isinstance(logger, WandbLogger) for logger in trainer.loggers):
                self._wandb = RunWandbLogger(self.options, self.folder, self.config)
                trainer.loggers = [*trainer.loggers, self._wandb]
        self.logger.final = not training
        if self._wandb:
            self._wandb.final = not training

    def _claim(self, training: bool) -> None:
        if not self._named:
            name = f"{self.info['method']}-{self.info['treebank']}"
            self.logger.folder, self._named = RunFolder.new(self.folder.path, name[:80]), True
        with ExitStack() as held:
            held.enter_context(locked(self.folder.path))
            joining = self.folder.info.get("id") == self.info["id"]
            if self.folder.info and not joining:
                raise UdlensError(f"{self.folder.path} holds another run; choose another --run_dir")
            self._held = held.pop_all()
        if joining and not training:
            self.folder.summary = without_replaced(self.folder.summary, self.config)
            self.config = with_analyses(self.folder.config, self.config)
            self._write_config()
            self.folder.update("info", self._commands())
        else:
            self._unwritten = True
            if not self.folder.info.get("finished"):  # a finished one waits for the first step
                self._write_description()
        log.info("Run folder: %s", self.folder.path)

    def _write_description(self) -> None:
        starts = [*self.folder.info.get("starts", ()), self.start]
        state = {"starts": starts, "finished": False, WARNINGS: self._warnings()}
        self.folder.update("info", self.info | self._commands() | state)
        self._write_config()
        self._unwritten = False

    def _commands(self) -> dict[str, Any]:
        """A command that resumes a run or adds to it is listed after the one that began it."""
        assert self.trainer is not None
        own = provenance(self.command) | device_record(self.trainer.strategy.root_device)
        if not self.folder.info:
            return own
        return {"later_commands": [*self.folder.info.get("later_commands", ()), own]}

    def _warnings(self) -> list[str]:
        of_data = getattr(self._data, "heard", Heard())
        return [*dict.fromkeys([*self.folder.warnings, *of_data.warnings, *self.heard.warnings])]

    def _keep_warnings(self) -> None:
        if self._held is not None and (warnings := self._warnings()) != self.folder.warnings:
            self.folder.update("info", {WARNINGS: warnings})

    def _write_config(self) -> None:
        settings = yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True)
        write_text(self.folder.path / "config.yaml", settings)

    def table(self, name: str, rows: Sequence[Row], upload: bool | Sequence[Row] = True) -> None:
        super().table(name, rows, upload)
        if rows:
            self._record(f"tables/{name}.csv", len(rows))

    def document(self, name: str, content: Any) -> None:
        super().document(name, content)
        self._record(f"tables/{name}.json", 0)

    def _record(self, file: str, rows: int) -> None:
        """So that a reader can tell when a copy of the folder has lost the file, or its end."""
        if self._held is not None:
            self.folder.update("info", {FILES: self.folder.info.get(FILES, {}) | {file: rows}})

    def close(self, finished: bool) -> None:
        self._listening.close()
        if self._held is None:
            return
        with self._held:
            self._keep_warnings()
            if finished and self.logger.history and (rows := self.folder.table("metrics.csv")):
                self._record("metrics.csv", len(rows))
            self._held, self._unwritten = None, False
            if finished:
                self.folder.update("info", {"finished": True})
            if self._wandb and self.trainer:
                self.trainer.loggers = [x for x in self.trainer.loggers if x is not self._wandb]
                self._wandb.finish(self.folder.summary if finished else None)
            self._wandb = None

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not self.keep_open:
            self.close(finished=True)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if not self.keep_open:
            self.close(finished=False)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.open(trainer, module_of(pl_module, TaskModule))

    on_validation_start = on_test_start = on_fit_start

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """A resumed run's old figures and settings stand until its weights have moved."""
        if self._unwritten:
            self._write_description()
        if trainer.is_global_zero and self.folder.summary:
            self.folder.summary = {}
            (self.folder.path / "summary.json").unlink()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning logs an epoch's loss only after the checkpoint that must hold its row."""
        results = module_of(pl_module, UDModule).training_results()
        self.logger.log_metrics({"epoch": trainer.current_epoch, **results}, self.step)
        self._keep_warnings()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" and isinstance(pl_module, UDModule):
            self._report_split("val", pl_module)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report_split("test", module_of(pl_module, UDModule))

    def _report_split(self, prefix: str, module: UDModule) -> None:
        """The exact figures, and each sentence's counts for the tests of significance."""
        self.logger.summarise(module.results)
        sums = {name: column.tolist() for name, column in module.sentence_columns().items()}
        sentences = module.data.sentences(SPLIT_NAMES[prefix])
        rows = sentence_rows(sentences, sums, named_columns(module.needs().heads))
        self.table(f"{prefix}_sentences", rows, upload=False)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.logger.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.logger.history = list(state_dict["history"])

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        run = {"config": self.config, "run_id": self.info["id"], "start": self.start}
        run["origin"] = self.info.get("origin", {})
        checkpoint[RECORD] = checkpoint.get(RECORD, {}) | run
