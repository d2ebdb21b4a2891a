"""Stopping several processes on SIGTERM, which is how a cluster ends or preempts a job."""

import signal
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException


class StopBetweenBatches(Callback):
    """Only notes the signal, and stops when the batch is over.

    Lightning's own handler starts a broadcast from wherever the signal finds each process. That
    puts their collectives out of order, and NCCL then hangs or mixes up two calls' data.
    """

    _told = False

    def _listen(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning has just set its handler, and restores the earlier one when it is done."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_told", True))

    def _stop_if_told(self, *_: Any, **__: Any) -> None:
        if self._told:
            raise SIGTERMException

    on_fit_start = on_validation_start = on_test_start = _listen
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _stop_if_told
