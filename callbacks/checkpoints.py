"""`last.ckpt` after every epoch and `best.ckpt` by dev, each replaced in one step."""

import os
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from callbacks.reporter import Reporter
from udlens.checkpoint import RECORD

_ONLY_FOR_RESUMING = (
    "optimizer_states",
    "lr_schedulers",
    "callbacks",
    "loops",
    "current_model_state",
)


class Checkpoints(Checkpoint):
    """Checkpoints fall between epochs, where the data order and the random stream start afresh.

    A run that is stopped in any way thus repeats at most one epoch, and repeats it exactly.
    """

    def __init__(self) -> None:
        self.best_score: float | None = None
        #: Set by a callback that chooses the best checkpoint itself, through `save_best`.
        self.chosen_elsewhere = False
        self._weights_only = False

    @staticmethod
    def of(trainer: Trainer) -> "Checkpoints":
        return next(c for c in trainer.checkpoint_callbacks if isinstance(c, Checkpoints))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        folder = Reporter.of(trainer).folder
        if not trainer.strategy.broadcast(folder.best.exists()):
            self.best_score = None
        if trainer.global_step == 0:
            self._save(trainer, folder.last)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """Have the very last weights validated too, wherever the schedule of validations falls."""
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.global_step == trainer.max_steps or (last_epoch and trainer.is_last_batch):
            trainer.check_val_every_n_epoch, trainer.should_stop = 1, True

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking or self.chosen_elsewhere:
            return
        score = pl_module.selection_score()
        if score is not None and (self.best_score is None or score > self.best_score):
            self.save_best(trainer, score)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer, Reporter.of(trainer).folder.last)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best_score is None and not self.chosen_elsewhere:  # no validation could be chosen
            self.save_best(trainer, -float("inf"))

    def save_best(self, trainer: Trainer, score: float) -> None:
        """A collective: every process must call it."""
        self.best_score = score
        self._save(trainer, Reporter.of(trainer).folder.best, weights_only=True)

    def _save(self, trainer: Trainer, path: Path, weights_only: bool = False) -> None:
        # Lightning's own `weights_only` skips the callbacks, and so would lose averaged weights.
        self._weights_only, partial = weights_only, path.with_name(f".{path.name}.partial")
        trainer.save_checkpoint(partial, weights_only=False)
        self._weights_only = False
        if trainer.is_global_zero:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[RECORD] = checkpoint.get(RECORD, {}) | {
            "step": trainer.global_step,
            "epoch": trainer.fit_loop.epoch_progress.current.ready,
        }
        for key in _ONLY_FOR_RESUMING if self._weights_only else ():
            checkpoint.pop(key, None)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]
