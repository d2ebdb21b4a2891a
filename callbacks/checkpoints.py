"""`last.ckpt` after every epoch and `best.ckpt` by dev, each replaced in one step."""

from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from callbacks.modules import module_of
from lightning_modules import UDModule
from udlens._util.errors import UdlensError
from udlens.storage.checkpoint import write_checkpoint
from udlens.storage.migrations.checkpoints import migrate
from udlens.storage.record import RECORD
from udlens.storage.runs import RunFolder

_ONLY_FOR_RESUMING = (
    "optimizer_states",
    "lr_schedulers",
    "callbacks",
    "loops",
    "backlog",
    "current_model_state",
)


class _InPlaceIO(TorchCheckpointIO):
    """Lightning's own goes through the temporary folder, and leaves a part if the disk fills."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, Path(path))


class Checkpoints(Checkpoint):
    """Checkpoints fall between epochs, where the data order and the random stream start afresh.

    A run that is stopped in any way thus repeats at most one epoch, and repeats it exactly.

    Args:
        dirpath: Unset: the run folder, or else the folder of the Trainer's first logger.
    """

    def __init__(self, dirpath: str | Path | None = None) -> None:
        self.dirpath = dirpath
        self.best_score: float | None = None
        #: Set by a callback that chooses the best checkpoint itself, through `save_best`.
        self.chosen_elsewhere = False
        self._weights_only = False

    @staticmethod
    def of(trainer: Trainer) -> "Checkpoints":
        if found := Checkpoints.find(trainer):
            return found
        raise UdlensError("add Checkpoints() to the Trainer's callbacks")

    @staticmethod
    def find(trainer: Trainer) -> "Checkpoints | None":
        return next((c for c in trainer.checkpoint_callbacks if isinstance(c, Checkpoints)), None)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        folder = self.folder = RunFolder(Path(self.dirpath or trainer.log_dir or "."))
        if trainer.global_step == 0 or not trainer.strategy.broadcast(folder.best.exists()):
            self.best_score = None
        if trainer.global_step == 0:
            self._save(trainer, folder.last)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """Have the very last weights validated too, wherever the schedule of validations falls."""
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        ending = trainer.should_stop or trainer.global_step == trainer.max_steps
        if ending or (last_epoch and trainer.is_last_batch):
            trainer.check_val_every_n_epoch, trainer.should_stop = 1, True

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking or self.chosen_elsewhere:
            return
        score = module_of(pl_module, UDModule).selection_score()
        if score is not None and (self.best_score is None or score > self.best_score):
            self.save_best(trainer, score)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer, self.folder.last)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best_score is None and not self.chosen_elsewhere:  # no validation could be chosen
            self.save_best(trainer, -float("inf"))

    def save_best(self, trainer: Trainer, score: float) -> None:
        """A collective: every process must call it."""
        self.best_score = score
        self._save(trainer, self.folder.best, weights_only=True)

    def _save(self, trainer: Trainer, path: Path, weights_only: bool = False) -> None:
        # Lightning's own `weights_only` skips the callbacks, and so would lose averaged weights.
        self._weights_only = weights_only
        usual, trainer.strategy.checkpoint_io = trainer.strategy.checkpoint_io, _InPlaceIO()
        try:
            trainer.save_checkpoint(path, weights_only=False)
        finally:
            self._weights_only, trainer.strategy.checkpoint_io = False, usual

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        for key in _ONLY_FOR_RESUMING if self._weights_only else ():
            checkpoint.pop(key, None)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]


def rewrite(path: Path, module: UDModule) -> None:
    """Keep in a checkpoint what has since been fitted to its frozen weights."""
    saved = torch.load(path, map_location="cpu", weights_only=True)
    saved[RECORD] = migrate(saved, path) | module.record()
    saved["state_dict"] = module.state_dict()
    write_checkpoint(saved, path)
