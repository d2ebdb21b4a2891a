"""Callbacks that the tests pass by class path, to look inside other processes or to stop them."""

import json
import multiprocessing
import os
import signal
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

import torch
from filelock import FileLock
from lightning import Callback
from torch.distributed.distributed_c10d import _set_pg_timeout

from callbacks.analysis import Analysis
from udlens.embeddings import EmbeddingSource
from udlens.entropy import beside


class SaveWeights(Callback):
    """Each process's weights, its buffers summed over all steps, and its last dev figures."""

    def __init__(self, folder: str):
        self.folder, self.sums = folder, defaultdict(float)

    def on_train_batch_end(self, trainer, pl_module, *_):
        # Now, since DDP copies the first process's buffers over the others' in the next pass.
        for name, buffer in pl_module.named_buffers():
            self.sums[f"sum of {name}"] += buffer.double()

    def on_train_end(self, trainer, pl_module):
        state = pl_module.network.state_dict() | self.sums | pl_module.results
        torch.save(state, f"{self.folder}/rank{trainer.global_rank}.pt")


class RequireDevice(Callback):
    """So that no test of a device passes by running somewhere else."""

    def __init__(self, device: str):
        self.device = device

    def on_validation_batch_start(self, trainer, pl_module, batch, *_):
        if pl_module.task == "attention":
            tensors = [*pl_module.study._models[0].network.parameters()]
        elif hasattr(pl_module, "study"):
            tensors = [*pl_module.inputs.model.backbone.model.parameters()]
        else:
            tensors = [*pl_module.parameters(), *pl_module.buffers(), batch.inputs.layout.owner]
        assert {tensor.device.type for tensor in tensors} == {self.device}


class MeterSteps(Callback):
    """On the simulated device: what the second epoch's steps cost, with all that is between."""

    #: By run folder: the counts, and each step's words by sentence.
    found: ClassVar[dict] = {}

    def on_train_epoch_start(self, trainer, pl_module):
        from second_device.meter import metered

        self.meter, self.steps = ExitStack(), []
        if trainer.current_epoch == 1:
            self.found[Path(trainer.log_dir)] = self.meter.enter_context(metered()), self.steps

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.steps.append([sentence.forms for sentence in batch.sentences])
        if batch_idx + 1 == trainer.num_training_batches:
            self.meter.close()


class StillFitting(Callback):
    """For the first process, which alone starts one, the fit of H(Y) seems never to end."""

    def setup(self, trainer, pl_module, stage):
        beside.under_way = lambda files: trainer.is_global_zero


class FailOnFirstRank(Callback):
    """Each process takes a lock for as long as it lives. The first then finds its disk full."""

    def __init__(self, folder: str):
        self.folder = folder

    def on_train_batch_start(self, trainer, *_):
        file = Path(self.folder, f"rank{trainer.global_rank}.lock")
        self.held = FileLock(file).acquire()
        file.with_suffix(".held").touch()
        trainer.strategy.barrier()
        if trainer.is_global_zero:
            raise OSError(28, "No space left on device")


class Signal(Callback):
    """Sends the signal in SPY_SIGNAL, as `epoch:number`, in the middle of that epoch."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        epoch, _, number = os.environ.get("SPY_SIGNAL", "").partition(":")
        if epoch == str(trainer.current_epoch) and batch_idx == 3 and trainer.is_global_zero:
            time.sleep(trainer.world_size - 1)  # so that the others are further on in the step
            # A shell's background job inherits an ignored SIGINT.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.kill(os.getpid(), int(number))


class Stall(Callback):
    """Touches the file SPY_STALL in the first step, and then waits until it is told to stop."""

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if file := os.environ.get("SPY_STALL"):
            Path(file).touch()
            for _ in range(600):
                time.sleep(0 if trainer.received_sigterm else 0.1)


class SlowAnalysis(Analysis):
    """Takes longer than the run's collectives may wait. No process may go on before it ends."""

    def __init__(self, file: str):
        self.file = Path(file)

    def analyse(self, module, data, reporter):
        time.sleep(2)
        self.file.touch()

    def on_validation_end(self, trainer, pl_module):
        if trainer.state.fn != "fit":
            trainer.strategy.barrier()
            _set_pg_timeout(timedelta(seconds=0.5))
            super().on_validation_end(trainer, pl_module)
            _set_pg_timeout(timedelta(minutes=5))
            assert self.file.exists()


class FailFirstStep(Callback):
    def on_train_batch_start(self, *_):
        raise OSError(12, "Cannot allocate memory")


class Tallied(EmbeddingSource):
    """Each process adds a byte for each word that it reads to a file of its own in `location`."""

    def identify(self):
        return "tallied", 0

    def load(self):
        return torch.nn.Identity()

    def type_vectors(self, words):
        return torch.tensor([[len(word), ord(word[0])] for word in words]).float()

    def token_vectors(self, sentences):
        with Path(self.location, f"{os.getpid()}.words").open("ab") as tally:
            tally.write(bytes(sum(map(len, sentences))))
        return self.type_vectors([word for sentence in sentences for word in sentence])


def describe_process():
    facts = {
        "preloaded": "udlens_cli.sweeps.preload" in sys.modules,
        "cuda": torch.cuda.is_initialized(),
        "threads": torch.get_num_threads(),
        "gpus": os.environ["CUDA_VISIBLE_DEVICES"],
        "start_method": multiprocessing.get_start_method(),
    }
    print(json.dumps(facts))
