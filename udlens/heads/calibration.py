"""Temperatures that make probabilities mean what they say. They change no prediction.

A head has two sets, because it is read in two ways. Under its own name are those for confidences,
on the mean or likeliest tag: they minimise the Brier score of each prediction being right. Under
`sampled(name)` are those for H(Y|T), on drawn tags: they minimise the cross-entropy itself.

A temperature that suits the average leaves the surest predictions too sure and the others too
doubtful. So a confidence then has its log-odds scaled and shifted (Platt scaling), by a slope and
an offset for each factor, under `platt(name)`.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from udlens._util.staggering import Job, staggered
from udlens._util.transfers import to_host
from udlens.heads import Factor, Head
from udlens.networks.layout import Layout
from udlens.networks.matrix_tree import checked_later

#: The size of the sample of dev that temperatures are fitted on.
CALIBRATION_WORDS = 4000
BINS = 10
_COLDEST, _HOTTEST = 0.25, 20.0
_UNSCALED = (1.0, 0.0)

Temperatures = dict[str, list[float]]
#: For each batch, its costs at a temperature.
Costs = Sequence[Callable[[float], Tensor]]


def sampled(name: str) -> str:
    return f"{name} sampled"


def platt(name: str) -> str:
    return f"{name} platt"


def confidence(temperatures: Temperatures, head: Head, column: int, factor: Factor) -> Tensor:
    """[word]: the calibrated probability that the choice of the head's factor `column` is right."""
    probability = factor.probability(temperatures_of(temperatures, head.name, head)[column])
    if not (scaling := temperatures.get(platt(head.name))):
        return probability
    slope, offset = scaling[2 * column : 2 * column + 2]
    return (slope * probability.clamp(0, 1).logit() + offset).sigmoid()


def best_scaling(probability: Tensor, right: Tensor) -> list[float]:
    """The slope and offset for log-odds. A unit Gaussian prior holds them when errors are few."""
    from scipy.optimize import minimize

    uncertain = probability < 1
    log_odds = probability[uncertain].double().logit(eps=1e-9).numpy()
    signs = np.where(right[uncertain].numpy(), 1, -1)

    def cost(scaling: np.ndarray) -> float:
        margins = signs * (scaling[0] * log_odds + scaling[1])
        return np.logaddexp(0, -margins).sum() + np.square(scaling - _UNSCALED).sum() / 2

    return minimize(cost, _UNSCALED, bounds=[(0.1, 10), (-10, 10)]).x.round(2).tolist()


def temperatures_of(temperatures: Temperatures, key: str, head: Head) -> list[float]:
    return temperatures.get(key) or [1.0] * len(head.confidence_keys)


def best_temperatures(searches: Iterable[Costs]) -> list[float]:
    """For each search, the temperature with the lowest summed cost, or 1 if none does better."""
    return staggered(map(best_temperature, searches))


def best_temperature(costs: Costs) -> Job[float]:
    """SciPy's search cannot pause, so it is begun again with each total that it has asked for."""
    from scipy.optimize import minimize_scalar

    def total(log_temperature: float) -> Job[float]:
        heat = math.exp(log_temperature)
        sums = yield from checked_later(
            lambda: to_host(torch.stack([cost(heat).sum() for cost in costs]))
        )
        return sum(sums().tolist())

    bounds, known = (math.log(_COLDEST), math.log(_HOTTEST)), {0.0: (yield from total(0.0))}
    while True:
        try:
            best = minimize_scalar(
                known.__getitem__, bounds=bounds, method="bounded", options={"xatol": 0.03}
            )
        except KeyError as unknown:
            (asked,) = unknown.args
        else:
            return round(math.exp(best.x), 2) if best.fun < known[0.0] else 1.0
        known[asked] = yield from total(asked)


def gap_column(name: str, tenth: int) -> str:
    return f"gap {name} {tenth}"


def gaps_by_bin(
    name: str, confidences: Tensor, right: Tensor, counted: Tensor, layout: Layout
) -> dict[str, Tensor]:
    """For each tenth of the range of confidence, each sentence's sum of confidence minus truth."""
    bins = torch.nn.functional.one_hot((confidences * BINS).long().clamp(0, BINS - 1), BINS)
    gaps = (confidences.double() - right.double()) * counted
    by_bin = layout.sum(bins * gaps[:, None]).t()
    return {gap_column(name, i): sums for i, sums in enumerate(by_bin)}


def calibration_error(name: str, totals: dict[str, float], words: float) -> float:
    """The expected calibration error, from the sums of `gaps_by_bin` over a split."""
    return sum(abs(totals[gap_column(name, i)]) for i in range(BINS)) / words
