"""Validations that go on without H(Y) while it is fitted, and get its figures afterwards.

H(Y) chooses nothing in training, and its figures follow from a few sums by sentence. Those are
kept, in checkpoints too, so a run ends with the same rows whenever the fit ends.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import torch
from lightning import Callback, Trainer

from lightning_modules.base import UDModule
from udlens._util.cores import usable_cores
from udlens.bottleneck.evaluation import Columns, blind_fittings
from udlens.entropy import beside
from udlens.heads import Head
from udlens.stats.limits import rests_on_entropy
from udlens.treebank import Treebank

log = logging.getLogger(__name__)

_KNOWN_PACKAGES = ("callbacks.", "lightning_modules.", "lightning.")


class Owed(TypedDict):
    """A validation that lacks the figures of H(Y)."""

    epoch: int
    step: int
    results: dict[str, float]
    sums: Columns
    #: What callbacks keep for their `on_results_completed`.
    notes: dict[str, Any]


class Backlog:
    def __init__(self) -> None:
        self.owed: list[Owed] = []
        self._files: list[Path] = []

    def begin(self, trainer: Trainer, heads: Sequence[Head], treebanks: Sequence[Treebank]) -> None:
        """On each machine, have the cores that training leaves idle fit the models of H(Y)."""
        threads = torch.get_num_threads() if trainer.strategy.root_device.type == "cpu" else 1
        spare = usable_cores() - trainer.num_devices * threads
        words = len(heads) * sum(len(s) for treebank in treebanks for s in treebank.train)
        if trainer.local_rank or spare < 1 or words < beside.WORDS_WORTH_A_PROCESS:
            return
        fittings = blind_fittings(heads, treebanks)
        self._files = [fitting.file for fitting in fittings]
        beside.fit_beside(fittings, spare)
        if beside.under_way(self._files):
            log.info("Fitting the model of H(Y) beside training, once for this training set")

    def goes_on_without(self, trainer: Trainer) -> bool:
        """Whether the present validation leaves H(Y) for later. A collective."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        read = _is_a_users(type(trainer.lightning_module)) or any(map(_may_read_entropy, callbacks))
        later = not (read or trainer.should_stop) and beside.under_way(self._files)
        return trainer.strategy.reduce_boolean_decision(later, all=False)

    def owe(self, trainer: Trainer, results: Mapping[str, float], sums: Columns) -> None:
        step = trainer.fit_loop.epoch_loop._batches_that_stepped  # at which Lightning logs
        epoch = trainer.current_epoch
        self.owed.append(Owed(epoch=epoch, step=step, results={**results}, sums=sums, notes={}))

    def complete(self, module: UDModule) -> None:
        """Give earlier validations the figures that rest on H(Y)."""
        trainer = module.trainer
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        while self.owed:
            owed = self.owed.pop(0)
            found = module.split_results("dev", owed["sums"] | module.constant_columns("dev"))
            late = {key: value for key, value in found.items() if rests_on_entropy(key)}
            module.results = owed["results"] | late
            # With the rate again, since W&B plots two figures against each other only by row.
            rates = {key: found[key] for key in ("val/i_xt", "val/i_context") if key in found}
            log_late(trainer, late | rates, owed["epoch"], owed["step"])
            trainer.callback_metrics.update(
                {key: torch.tensor(value, dtype=torch.float64) for key, value in late.items()}
            )
            for callback in (c for c in callbacks if hasattr(c, "on_results_completed")):
                callback.on_results_completed(module, owed)


def log_late(trainer: Trainer, figures: Mapping[str, float], epoch: int, step: int) -> None:
    for logger in trainer.loggers if trainer.is_global_zero else ():
        logger.log_metrics({"epoch": epoch, **figures}, step)


def _may_read_entropy(callback: Callback) -> bool:
    """A user's own hooks may read any figure, and Lightning's those that they monitor or name."""
    hooks = (getattr(callback, name) for name in dir(Callback) if name.startswith("on_"))
    named = (str(getattr(callback, option, "")) for option in ("monitor", "filename"))
    return any(map(_is_a_users, hooks)) or any(map(rests_on_entropy, named))


def _is_a_users(code: object) -> bool:
    return not str(getattr(code, "__module__", "")).startswith(_KNOWN_PACKAGES)
