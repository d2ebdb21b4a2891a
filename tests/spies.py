"""Callbacks that the tests pass by class path, to look inside other processes or to stop them."""

import os
import signal

import torch
from lightning import Callback


class SaveWeights(Callback):
    def __init__(self, folder: str):
        self.folder = folder

    def on_train_end(self, trainer, pl_module):
        torch.save(pl_module.network.state_dict(), f"{self.folder}/rank{trainer.global_rank}.pt")


class Signal(Callback):
    """Sends the signal in SPY_SIGNAL, as `epoch:number`, in the middle of that epoch."""

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        epoch, _, number = os.environ.get("SPY_SIGNAL", "").partition(":")
        if epoch == str(trainer.current_epoch) and batch_idx == 3:
            # A shell's background job inherits an ignored SIGINT.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.kill(os.getpid(), int(number))
