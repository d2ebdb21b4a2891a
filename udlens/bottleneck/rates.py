"""From a rate in nats to the position at which a curve model has it.

Training only aims at rates. What each position gives is measured on dev and kept in the
checkpoint, with the temperatures that calibrate the heads there.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from udlens._util.errors import UdlensError
from udlens.bottleneck.curve import KNOTS, Curve, positions
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.temperatures import fit_temperatures
from udlens.data.examples import ParserBatch, ParserExamples
from udlens.heads.calibration import CALIBRATION_WORDS, Temperatures
from udlens.storage.record import RateRecord, Record

_RATE_POINTS = 3 * (KNOTS - 1) + 1
#: So that a rate is accepted as the refusal prints it, to three digits.
_ROUNDING = 1.005
#: Where logarithms stop. A sampled estimate of no information may even be below zero.
_LEAST_RATE = 1e-3


@torch.no_grad()
def mean_rate(network: ParserNetwork, batches: Iterable[ParserBatch]) -> Tensor:
    """`i_xt` alone, which needs no head. The network must be in evaluation mode."""
    bottleneck, words = network.variational, 0
    total = torch.zeros((), dtype=torch.float64, device=network.device)
    assert bottleneck is not None
    for batch in batches:
        inputs = batch.inputs.to(network.device)
        code = network.encode(inputs)
        network.fix_noise(code, inputs)
        total += bottleneck.kl(code, bottleneck.marginal()).double().sum()
        words += len(code.value)
    return total / words


@dataclass
class RateTable:
    """A curve model's measured rates and temperatures, in even steps along the whole curve."""

    rates: list[float]
    temperatures: list[Temperatures]

    @classmethod
    def of(cls, network: ParserNetwork, dev: ParserExamples, max_words: int | None) -> Self:
        """Measure a curve model in evaluation mode. Its rates are read from `max_words`."""
        curve, rates, temperatures = _curve_of(network), [], []
        for position in positions(_RATE_POINTS):
            with curve.at(position):
                rates.append(mean_rate(network, dev.sample(max_words)))
        for position in positions(KNOTS):
            with curve.at(position):
                temperatures.append(fit_temperatures(network, dev.sample(CALIBRATION_WORDS)))
        return cls(torch.stack(rates).tolist(), temperatures)

    @classmethod
    def read(cls, record: Record) -> Self | None:
        saved = record.get("rate_table")
        return cls(**saved) if saved else None

    def record(self) -> RateRecord:
        return {"rates": self.rates, "temperatures": self.temperatures}

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest rate."""
        return max(min(self.rates), _LEAST_RATE), max(*self.rates, _LEAST_RATE)

    def position_of(self, rate: float) -> float:
        """Where the rate is first met on the way down from its peak, from 0 to 1."""
        peak = int(np.argmax(self.rates))
        falling = np.minimum.accumulate(np.maximum(self.rates[peak:], _LEAST_RATE))
        places = positions(len(self.rates))[peak:]
        return float(np.interp(-math.log(rate), -np.log(falling), places))

    def turn(self, network: ParserNetwork, position: float) -> None:
        """Set a curve model to a position, and to the temperatures that go with it."""
        _curve_of(network).dial.position = position
        places, network.temperatures = positions(len(self.temperatures)), {}
        for key in self.temperatures[0]:
            by_factor = np.array([fitted[key] for fitted in self.temperatures]).T
            network.temperatures[key] = [float(np.interp(position, places, t)) for t in by_factor]


def require_rate_table(rate_table: RateTable | None) -> RateTable:
    if rate_table is None:
        raise UdlensError(
            "this model has one rate only, or was saved between two validations; to choose a "
            "rate, use the best.ckpt of a run of --config vib-curve"
        )
    return rate_table


def check_rate(rate_table: RateTable | None, rate: float) -> RateTable:
    """Refuse a rate that a model with this table does not have."""
    rate_table = require_rate_table(rate_table)
    lowest, highest = rate_table.span
    if not lowest / _ROUNDING <= rate <= highest * _ROUNDING:
        raise UdlensError(
            f"the rate {rate:g} is outside this model's range, which is {lowest:.3g} to "
            f"{highest:.3g} nats a word; give one inside it, or train with other "
            "--model.bottleneck.rates"
        )
    return rate_table


def turn_to_rate(network: ParserNetwork, rate_table: RateTable | None, rate: float) -> None:
    rate_table = check_rate(rate_table, rate)
    rate_table.turn(network, rate_table.position_of(rate))


def _curve_of(network: ParserNetwork) -> Curve:
    return cast(Curve, network.bottleneck)
