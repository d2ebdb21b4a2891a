"""What the terminal shows: a bar within an epoch and a line after it, or a study's jobs."""

import logging
import time
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar

from callbacks.modules import module_of
from callbacks.reporter import Reporter
from lightning_modules import UDModule
from lightning_modules.study import StudyModule
from udlens._util.progress import progress
from udlens.results.measures import each_epoch_keys

log = logging.getLogger(__name__)


class EpochLines(Callback):
    """Prints each new row of the run folder's `metrics.csv`."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started, self._printed = time.monotonic(), len(Reporter.of(trainer).history)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if module_of(pl_module, UDModule).validating_in_training:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        history = Reporter.of(trainer).history
        scores = [f"val/{name}" for name in module_of(pl_module, UDModule).score_names]
        length = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
        for row in history[self._printed :]:
            keys = [key for key in ("train/loss", *scores, *each_epoch_keys()) if key in row]
            if shown := "  ".join(f"{key} {row[key]:.4g}" for key in keys):
                seconds = time.monotonic() - self._started
                log.info("Epoch %d%s  %s  (%.0f s)", row["epoch"], length, shown, seconds)
        self._printed = len(history)


class VanishingBar(TQDMProgressBar):
    """Shows progress within an epoch, and then makes way for its line."""

    def on_train_epoch_start(self, trainer: Trainer, *_: object) -> None:
        self.train_progress_bar = self.init_train_tqdm()
        self.train_progress_bar.leave = False
        super().on_train_epoch_start(trainer)
        self.train_progress_bar.set_description(f"Epoch {trainer.current_epoch + 1}")

    def on_train_start(self, *_: object) -> None:
        pass

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        super().on_train_batch_end(trainer, *args, **kwargs)
        if trainer.is_last_batch:
            self.train_progress_bar.close()

    def on_train_end(self, *_: object) -> None:
        pass


class JobProgress(Callback):
    """Counts the first process's share of a study's jobs, also where the output is a file."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = module_of(pl_module, StudyModule)
        self._left = {*range(0, len(module.study.jobs), trainer.world_size)} - module.found.keys()
        title, jobs = module.entry.title, len(self._left)
        log.info("%s: 0 of %d jobs", title, jobs)
        self._bar = progress(jobs, title, "jobs", hidden=not trainer.is_global_zero)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        *_: Any,
        **__: Any,
    ) -> None:
        if batch in self._left:
            self._bar.update()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
