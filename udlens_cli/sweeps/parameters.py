"""A sweep's parameters: W&B's distributions, read as the Optuna ones that a search can model."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from udlens._util.errors import UdlensError

#: A Bayesian search keeps a normal parameter within this many standard deviations.
_NORMAL_REACH = 3


@dataclass
class Choice:
    """Listed values. Optuna sees their indices, since they may be lists or mappings."""

    values: Sequence[Any]
    weights: Sequence[float]

    @property
    def distribution(self) -> CategoricalDistribution:
        return CategoricalDistribution([i for i, weight in enumerate(self.weights) if weight > 0])

    def at(self, quantile: float) -> Any:
        limits = list(itertools.accumulate(self.weights))
        return self.values[min(bisect.bisect(limits, quantile * limits[-1]), len(limits) - 1)]

    def from_optuna(self, index: float) -> Any:
        return self.values[int(index)]

    def to_optuna(self, value: Any) -> int:
        return self.values.index(value)


@dataclass
class Range:
    """Numbers, rounded to a multiple of `step`, and spread evenly unless `normal` says how."""

    distribution: FloatDistribution | IntDistribution
    step: float | None = None
    normal: NormalDist | None = None

    @property
    def values(self) -> Sequence[int] | None:
        whole = self.distribution
        return range(whole.low, whole.high + 1) if isinstance(whole, IntDistribution) else None

    def at(self, quantile: float) -> Any:
        quantile = min(max(quantile, 1e-9), 1 - 1e-9)
        if self.values:
            return self.values[int(quantile * len(self.values))]
        low, high, log = self.distribution.low, self.distribution.high, self.distribution.log
        if log:
            low, high = math.log(low), math.log(high)
        point = self.normal.inv_cdf(quantile) if self.normal else low + quantile * (high - low)
        return self.from_optuna(math.exp(point) if log else point)

    def from_optuna(self, number: float) -> float:
        return round(round(number / self.step) * self.step, 12) if self.step else number

    def to_optuna(self, value: float) -> float:
        return min(max(value, self.distribution.low), self.distribution.high)


Parameter = Choice | Range


def read_parameter(name: str, spec: Any) -> Parameter:
    try:
        return _choice(spec) if "value" in spec or "values" in spec else _range(spec)
    except (KeyError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UdlensError(
            f"the sweep parameter {name} needs value, values, or a W&B distribution with its "
            f"limits: {detail}"
        ) from None


def _choice(spec: dict[str, Any]) -> Choice:
    if "value" in spec:
        return Choice([spec["value"]], [1])
    values, weights = spec["values"], spec.get("probabilities")
    if not isinstance(values, list) or not values:
        raise ValueError("values must be a list with something in it")
    if weights and (len(weights) != len(values) or min(weights) < 0 or not sum(weights) > 0):
        raise ValueError("probabilities must give one for each value")
    return Choice(values, weights or [1] * len(values))


def _range(spec: dict[str, Any]) -> Range:
    whole = isinstance(spec.get("min"), int) and isinstance(spec.get("max"), int)
    kind = spec.get("distribution", "int_uniform" if whole else "uniform")
    shape, normal = kind.removeprefix("q_"), None
    step = float(spec.get("q", 1)) if kind.startswith("q_") else None
    if step is not None and not step > 0:
        raise ValueError("q must be above 0")
    if shape in ("normal", "log_normal"):
        normal = NormalDist(float(spec.get("mu", 0)), float(spec.get("sigma", 1)))
        low, high = (normal.mean + side * _NORMAL_REACH * normal.stdev for side in (-1, 1))
        if not low < high:
            raise ValueError("sigma must be above 0")
    else:
        low, high = float(spec["min"]), float(spec["max"])
    match shape:
        case "int_uniform":
            return Range(IntDistribution(int(low), int(high)))
        case "uniform" | "normal":
            distribution = FloatDistribution(low, high)
        case "log_uniform_values" | "inv_log_uniform_values":
            distribution = FloatDistribution(low, high, log=True)
        case "log_uniform" | "log_normal":
            distribution = FloatDistribution(math.exp(low), math.exp(high), log=True)
        case "inv_log_uniform":
            distribution = FloatDistribution(math.exp(-high), math.exp(-low), log=True)
        case _:
            raise ValueError(f"{kind} cannot be run locally")
    return Range(distribution, step, normal)
