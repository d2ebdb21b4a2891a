"""How long a run is."""

import math

from lightning import Trainer

from udlens._util.errors import UdlensError


def limited(batches: int, limit: int | float) -> int:
    """An epoch's batches under one of Lightning's limits, which is a count or a fraction."""
    return min(batches, limit) if isinstance(limit, int) else int(batches * limit)


def total_steps(trainer: Trainer, batches: int) -> float:
    """Optimiser steps in the whole run, or infinity.

    Lightning's own estimate starts the first data iterator, before a checkpoint has said which
    epoch it is for.
    """
    batches = limited(batches, trainer.limit_train_batches)
    epochs = math.inf if trainer.max_epochs in (None, -1) else trainer.max_epochs or 0
    steps = math.ceil(batches / trainer.accumulate_grad_batches) * epochs
    return max(1, steps if trainer.max_steps == -1 else min(steps, trainer.max_steps))


def check_length(trainer: Trainer, schedules: list[str]) -> None:
    """`schedules` names the options in force that move from a run's start to its end."""
    if trainer.max_epochs == -1 and trainer.max_steps == -1 and schedules:
        raise UdlensError(
            f"this run has no set length, so {' and '.join(schedules)} would never move; give "
            "--trainer.max_epochs or max_steps (max_time may stand beside them)"
        )
