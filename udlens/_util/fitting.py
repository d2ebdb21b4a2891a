"""The one training loop, for whatever is fitted with no Trainer: probes, priors and H(Y).

A caller brings the weights, the batches and the loss. Learning rates follow the same schedules
here as under Lightning.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

B = TypeVar("B")

Schedule = Literal["one-cycle", "constant"]
WARM_UP = 0.1


def learning_rate_factor(schedule: Schedule, step: int, steps: float) -> float:
    """One cycle: a linear rise over the first tenth, then a linear fall to zero."""
    if schedule == "constant" or math.isinf(steps):
        return 1.0
    rising, falling = (step + 1) / (WARM_UP * steps + 1), (steps - step) / ((1 - WARM_UP) * steps)
    return max(0.0, min(rising, falling, 1.0))


def falling_over(steps: int) -> Callable[[int], float]:
    """A learning rate that falls in a straight line to zero."""
    return lambda step: 1 - step / steps


@contextmanager
def trainable() -> Iterator[None]:
    """Make and fit weights in here, since analyses are called with gradients turned off."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """Turn dropout off for a while, in the midst of training or not."""
    training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(training)


def fit(
    optimizer: Optimizer,
    loss: Callable[[B], Tensor],
    epochs: Iterable[Iterable[B]],
    rate_factor: Callable[[int], float] = lambda step: 1.0,
    after_step: Callable[[int], object] = lambda steps_done: None,
    after_epoch: Callable[[], bool | None] = lambda: None,
) -> None:
    """Take a step on each batch of each epoch. Training ends early if `after_epoch` gives True."""
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)
    for batches in epochs:
        for batch in batches:
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
            rates.step()
            after_step(rates.last_epoch)
        if after_epoch():
            return


class Best:
    """The values that some weights had when their held-out loss was lowest."""

    def __init__(
        self, weights: Iterable[Tensor], patience: float = math.inf, min_gain: float = 0.0
    ) -> None:
        self._weights, self._patience, self._min_gain = list(weights), patience, min_gain
        self._values: list[Tensor] = []
        self._lowest, self._stale = math.inf, 0
        self._lowest_noted: Tensor | None = None

    def offer(self, loss: float) -> bool:
        """Note the present weights' loss. True once `patience` in a row have gained too little."""
        self._stale = 0 if loss < self._lowest - self._min_gain else self._stale + 1
        if loss < self._lowest or not self._values:
            self._values = [weights.detach().clone() for weights in self._weights]
            self._lowest = min(self._lowest, loss)
        return self._stale >= self._patience

    @torch.no_grad()
    def note(self, loss: Tensor) -> None:
        """In place of `offer`, where training never stops early: the loss stays on its device."""
        if self._lowest_noted is None:
            self._values = [weights.clone() for weights in self._weights]
            self._lowest_noted = torch.full_like(loss, math.inf)
        better = loss < self._lowest_noted
        self._lowest_noted = loss.where(better, self._lowest_noted)
        for kept, weights in zip(self._values, self._weights, strict=True):
            torch.where(better, weights, kept, out=kept)

    def restore(self) -> None:
        """With no loss offered, the weights stay as they are."""
        if self._values:
            assign(self._weights, self._values)


@torch.no_grad()
def assign(targets: Iterable[Tensor], values: Iterable[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.copy_(value)
