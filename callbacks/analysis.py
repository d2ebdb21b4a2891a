"""The base of callbacks that study a finished model."""

from typing import Any

import torch
from lightning import Callback, Trainer

from callbacks.reporter import Reporter


class Analysis(Callback):
    """Runs once, after the first `validate` or `test`, which is also how `udlens fit` ends.

    It runs on the first process alone, on whole splits, so it must use no collective. Held-out
    words are always dev's, so that its figures are the same whenever it is run.
    """

    _done = False

    def analyse(self, module: Any, data: Any, reporter: Reporter) -> None:
        raise NotImplementedError

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._run_once(trainer, pl_module)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._run_once(trainer, pl_module)

    def _run_once(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero and not self._done:
            self._done = True
            with torch.no_grad():
                self.analyse(module, module.data, Reporter.of(trainer))


def after_training_validation(trainer: Trainer) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking
