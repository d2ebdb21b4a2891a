"""Where beta, the price of a nat in the tags, comes from.

It is given (`BetaPolicy`), steered to one rate (`TargetRate`), or steered to a range of rates
(`RateRange`). `policy_for` chooses, and nothing else needs to know which is in force. Annealing
sets the `beta` of the first kind between epochs.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor

from udlens._util.errors import UdlensError, require_positive
from udlens._util.fitting import eval_mode
from udlens._util.precision import full_precision
from udlens.bottleneck import steering
from udlens.bottleneck.base import Bottleneck
from udlens.bottleneck.curve import Curve, position_for_step
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.rates import RateTable, mean_rate, turn_to_rate
from udlens.bottleneck.temperatures import fit_temperatures
from udlens.bottleneck.variational import VariationalBottleneck
from udlens.data.examples import ParserExamples
from udlens.heads.calibration import CALIBRATION_WORDS

log = logging.getLogger(__name__)

#: Beta and gamma.
Weights = tuple[float | Tensor, float | Tensor]

DEFAULT_BETA = 0.001
TOLERANCE = 0.1
_INTERVAL, _WORDS = 5, 2000


class BetaPolicy:
    """Beta as it is given. `warmup` is the share of training over which it rises from 0."""

    #: Whether beta follows from a rate, so that scores at different times cannot be compared.
    steered: ClassVar[bool] = False

    def __init__(self, beta: float, gamma: float | None, warmup: float) -> None:
        self._beta: float | Tensor = beta
        self.gamma, self.warmup = gamma, warmup
        #: For a curve model: what each rate takes, and the one to evaluate at. Unset: its highest.
        self.rate_table: RateTable | None = None
        self.rate: float | None = None

    @property
    def beta(self) -> float:
        """The value in force. A steered one is read from the device, which no step should do."""
        return float(self._beta)

    @beta.setter
    def beta(self, beta: float) -> None:
        self._beta = beta

    def weights(self, progress: float = 1.0) -> tuple[float, float]:
        """Beta and gamma, when this share of training is done."""
        warmth = min(1.0, progress / self.warmup) if self.warmup else 1.0
        return warmth * self.beta, warmth * (self.beta if self.gamma is None else self.gamma)

    def follow(
        self, network: ParserNetwork, dev: ParserExamples, step: int, total_steps: float
    ) -> None:
        """Call it before each training batch, if beta is `steered`."""

    @contextmanager
    def training_step(self, step: int) -> Iterator[float | Tensor]:
        """Set the bottleneck for one step, and give the weight of that step's loss."""
        yield 1.0

    def steer(
        self, progress: float, batch_rate: Callable[[], Tensor], total_steps: float
    ) -> Weights:
        """The weights for a batch, once its mean rate can be asked for."""
        return self.weights(progress)

    def calibrate(self, network: ParserNetwork, dev: ParserExamples, quick: bool) -> None:
        """Fit the heads' temperatures, at every rate that the model has."""
        network.temperatures = fit_temperatures(network, dev.sample(CALIBRATION_WORDS))

    def turn(self, network: ParserNetwork) -> None:
        """Set a model to `rate`, which only a curve model can be."""
        if self.rate is not None:
            turn_to_rate(network, self.rate_table, self.rate)
        elif self.rate_table:
            self.rate_table.turn(network, 0.0)

    def warn_if_missed(self, rate: float) -> None:
        """Given the finished model's rate on its own dev."""

    def state_dict(self) -> dict[str, float]:
        """What resuming needs, beside the network's weights."""
        return {}

    def load_state_dict(self, state: dict[str, float]) -> None:
        pass


class TargetRate(BetaPolicy):
    """Beta is steered until the tags have one chosen rate.

    The rate is read on a fixed sample of dev with dropout off, since that is the one a run reports.
    Every process reads the same sample with the same weights, so they agree with no collective.
    """

    steered = True

    def __init__(
        self, target: float, bottleneck: Bottleneck, gamma: float | None, warmup: float
    ) -> None:
        require_positive(target_rate=target)
        name = type(bottleneck).__name__
        if isinstance(bottleneck, Curve):
            raise UdlensError(
                f"a {name} learns a range of rates; leave out target_rate, and choose one with "
                "--rate after training"
            )
        if not isinstance(bottleneck, VariationalBottleneck):
            raise UdlensError(
                f"{name} has no rate to steer; use target_rate with vib-continuous or vib-discrete"
            )
        if bottleneck.discrete and target >= (most := math.log(bottleneck.size)):
            raise UdlensError(
                f"target_rate is {target:g}, and {bottleneck.size} tags hold under {most:.3g} "
                "nats; lower it, or raise --model.bottleneck.size"
            )
        self.target = target
        self.level, self.missed = steering.first_level(torch.tensor(target)), torch.zeros(())
        self.read_at = -1
        super().__init__(self._steered_beta().item(), gamma, warmup)

    def _steered_beta(self) -> Tensor:
        return steering.steered_beta(self.level, self.missed)

    def follow(
        self, network: ParserNetwork, dev: ParserExamples, step: int, total_steps: float
    ) -> None:
        due = step % _INTERVAL == 0 and step != self.read_at
        if due and step / total_steps >= self.warmup:
            with full_precision(network.device), eval_mode(network):
                rate = mean_rate(network, dev.sample(_WORDS))
            self.read_at, self.missed = step, steering.miss(rate.float(), self.target)
            self.level = steering.next_level(self.level, self.missed, _INTERVAL, total_steps)
        self._beta = self._steered_beta()

    def steer(
        self, progress: float, batch_rate: Callable[[], Tensor], total_steps: float
    ) -> Weights:
        if progress < self.warmup:  # no rate has been read yet, so beta is still on the host
            return self.weights(progress)
        return self._beta, self._beta if self.gamma is None else self.gamma

    def warn_if_missed(self, rate: float) -> None:
        if abs(rate / self.target - 1) > TOLERANCE:
            log.warning(
                "The rate on dev is %.3g nats, not the target of %g. Train for more epochs%s.",
                rate,
                self.target,
                ", or with larger tags" if rate < self.target else "",
            )

    def state_dict(self) -> dict[str, float]:
        return {"level": self.level.item(), "missed": self.missed.item(), "read_at": self.read_at}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.level, self.missed = torch.tensor(state["level"]), torch.tensor(state["missed"])
        self.read_at = int(state["read_at"])
        self._beta = self._steered_beta()


class RateRange(BetaPolicy):
    """Each step trains one position of a curve, whose own beta is steered to give its rate."""

    steered = True

    def __init__(self, curve: Curve, beta: float, gamma: float | None, warmup: float) -> None:
        super().__init__(beta, gamma, warmup)
        self._curve = curve

    @contextmanager
    def training_step(self, step: int) -> Iterator[float | Tensor]:
        with self._curve.at(position_for_step(step)):
            # Or the low rates, whose beta is large, would have most of the say in shared weights.
            yield 1 / (1 + self._curve.held_beta().double())

    def steer(
        self, progress: float, batch_rate: Callable[[], Tensor], total_steps: float
    ) -> Weights:
        beta = self._curve.steer(batch_rate(), total_steps)
        return beta, beta if self.gamma is None else self.gamma

    def calibrate(self, network: ParserNetwork, dev: ParserExamples, quick: bool) -> None:
        self.rate_table = RateTable.of(network, dev, CALIBRATION_WORDS if quick else None)
        self.turn(network)

    def turn(self, network: ParserNetwork) -> None:
        super().turn(network)
        self.beta = self._curve.beta


def policy_for(
    bottleneck: Bottleneck, beta: float, gamma: float | None, warmup: float, rate: float | None
) -> BetaPolicy:
    if rate is not None:
        return TargetRate(rate, bottleneck, gamma, warmup)
    if isinstance(bottleneck, Curve):
        return RateRange(bottleneck, beta, gamma, warmup)
    return BetaPolicy(beta, gamma, warmup)
