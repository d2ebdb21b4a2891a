"""Training one bottleneck to a chosen rate.

The rate is read on a fixed sample of dev with dropout off, since that is the one a run reports.
Every process reads the same sample with the same weights, so they agree with no collective.
"""

import logging
import math

import torch

from udlens._util.errors import UdlensError, require_positive
from udlens._util.precision import full_precision
from udlens.bottleneck import Bottleneck, VariationalBottleneck, steering
from udlens.bottleneck.curve import Curve
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.rates import mean_rate
from udlens.data.examples import ParserExamples

log = logging.getLogger(__name__)

TOLERANCE = 0.1
_INTERVAL, _WORDS = 5, 2000


class TargetRate:
    def __init__(self, target: float, bottleneck: Bottleneck) -> None:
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

    @property
    def beta(self) -> float:
        return steering.steered_beta(self.level, self.missed).item()

    def follow(
        self, network: ParserNetwork, dev: ParserExamples, step: int, total_steps: float
    ) -> None:
        """Call it before each training batch. It takes a reading when one is due."""
        if step % _INTERVAL or step == self.read_at:
            return
        with full_precision(network.device):
            rate = mean_rate(network.eval(), dev.sample(_WORDS))
        network.train()
        self.read_at, self.missed = step, steering.miss(torch.tensor(rate), self.target)
        self.level = steering.next_level(self.level, self.missed, _INTERVAL, total_steps)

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
