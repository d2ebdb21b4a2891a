"""How long a run is."""

import math

from lightning import Trainer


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
