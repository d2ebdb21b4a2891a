"""A sweep file in W&B's format: its parameters, its metric and its command line."""

import hashlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import yaml

from udlens.errors import UdlensError
from udlens.runs import read_yaml
from udlens_cli.recipes import find_config

Values = dict[str, Any]


@dataclass
class Parameter:
    """Either a list of values, or a distribution given by its quantile function."""

    values: list[Any] | None = None
    probabilities: list[float] | None = None
    quantile: Callable[[float], float] | None = None

    def at(self, share: float) -> Any:
        if self.quantile:
            return self.quantile(min(max(share, 1e-9), 1 - 1e-9))
        assert self.values
        limits = itertools.accumulate(
            self.probabilities or [1 / len(self.values)] * len(self.values)
        )
        return next(
            (v for v, limit in zip(self.values, limits, strict=True) if share < limit),
            self.values[-1],
        )


def _parameter(name: str, spec: Any) -> Parameter:
    try:
        if "value" in spec:
            return Parameter([spec["value"]])
        if "values" in spec:
            if not isinstance(spec["values"], list) or not spec["values"]:
                raise ValueError("values must be a list with something in it")
            parameter = Parameter(spec["values"], spec.get("probabilities"))
        else:
            parameter = _distribution(spec)
        parameter.at(1.0)
        return parameter
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UdlensError(
            f"the sweep parameter {name} needs value, values, or a W&B distribution with its "
            f"limits: {detail}"
        ) from None


def _distribution(spec: dict[str, Any]) -> Parameter:
    whole = isinstance(spec.get("min"), int) and isinstance(spec.get("max"), int)
    kind = spec.get("distribution", "int_uniform" if whole else "uniform")
    shape = kind.removeprefix("q_")
    if shape in ("normal", "log_normal"):
        base = NormalDist(float(spec.get("mu", 0)), float(spec.get("sigma", 1))).inv_cdf
    else:
        low, high = float(spec["min"]), float(spec["max"])
        if low > high:
            raise ValueError("min is above max")
        if kind == "int_uniform":
            return Parameter(list(range(int(low), int(high) + 1)))
        if shape not in (
            "uniform",
            "log_uniform",
            "log_uniform_values",
            "inv_log_uniform",
            "inv_log_uniform_values",
        ):
            raise ValueError(f"{kind} cannot be run locally")
        if shape.endswith("_values"):
            low, high = math.log(low), math.log(high)
        sign = -1 if shape == "inv_log_uniform" else 1

        def base(p: float) -> float:
            return sign * (low + p * (high - low))

    step = float(spec.get("q", 1))

    def quantile(share: float) -> float:
        value = math.exp(base(share)) if "log" in shape else base(share)
        return round(round(value / step) * step, 12) if kind.startswith("q_") else value

    return Parameter(quantile=quantile)


def _flat(parameters: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(parameters, dict) or not parameters:
        raise UdlensError("a sweep needs a mapping of parameters")
    flat: dict[str, Any] = {}
    for name, spec in parameters.items():
        nested = isinstance(spec, dict) and "parameters" in spec
        flat |= (
            _flat(spec["parameters"], f"{prefix}{name}.") if nested else {f"{prefix}{name}": spec}
        )
    return flat


class Sweep:
    """`options` go to every trial, and pin any parameter of the same name.

    Each of `replacements` is KEY=[values].
    """

    def __init__(self, path: Path, options: list[str], replacements: list[str]) -> None:
        self.name, self.content = path.stem, read_yaml(path)
        self.method = self.content.get("method")
        if self.method not in ("grid", "random", "bayes"):
            raise UdlensError(f"{path} needs a method: grid, random or bayes")
        command = [str(part) for part in self.content.get("command") or []]
        if "fit" not in command or "${args}" not in command:
            raise UdlensError(
                f"{path} needs a command such as: [udlens, fit, --config, tagger, '${{args}}']"
            )
        specs = _flat(self.content.get("parameters"))
        for replacement in replacements:
            key, _, text = replacement.partition("=")
            try:
                values = yaml.safe_load(text)
            except yaml.YAMLError:
                values = None
            if not isinstance(values, list):
                raise UdlensError(
                    f"--parameter {replacement} must look like 'model.beta=[0.01, 0.1]'"
                )
            specs[key] = {"values": values}
        pinned = {
            option.partition("=")[0].removeprefix("--")
            for option in options
            if option.startswith("--")
        }
        specs = {
            name: spec for name, spec in specs.items() if name == "config" or name not in pinned
        }
        self.content |= {"parameters": specs, "command": command + options}
        self.parameters = {name: _parameter(name, spec) for name, spec in specs.items()}
        release = self.parameters.get("data.release")
        if release and not all(isinstance(value, str) for value in release.values or [None]):
            raise UdlensError("put each data.release in quotes: as a number, 2.10 would become 2.1")
        metric = self.content.get("metric") or {}
        self.metric: str | None = metric.get("name")
        self.maximise = metric.get("goal", "minimize") == "maximize"
        if self.metric and self.metric.startswith("test/"):
            raise UdlensError(
                f"{path} would choose settings by {self.metric}; "
                "use a val/ metric, and keep test for the end"
            )
        if self.method == "bayes" and not self.metric:
            raise UdlensError(
                f"{path} needs a metric with a name and a goal, for a Bayesian search"
            )
        if self.method == "grid" and (
            loose := [name for name, p in self.parameters.items() if not p.values]
        ):
            raise UdlensError(f"a grid needs listed values, but {loose[0]} is a range")

    def config_hashes(self) -> dict[str, str]:
        """A hash of each config file that some trial reads."""
        words = [
            w
            for a in self.arguments({})
            for w in (a.split("=", 1) if a.startswith("--config=") else [a])
        ]
        names = [name for flag, name in itertools.pairwise(words) if flag in ("-c", "--config")]
        names += self.parameters.get("config", Parameter()).values or []
        return {name: hashlib.sha256(find_config(name).read_bytes()).hexdigest() for name in names}

    def grid(self) -> list[Values]:
        choices = [parameter.values or [] for parameter in self.parameters.values()]
        return [
            dict(zip(self.parameters, values, strict=True))
            for values in itertools.product(*choices)
        ]

    def arguments(self, values: Values) -> list[str]:
        """What follows `udlens` in a trial's command, with values written as W&B's agent does."""
        command = self.content["command"]
        flags = [f"--{name}={value}" for name, value in values.items()]
        return [
            a
            for part in command[command.index("fit") :]
            for a in (flags if part == "${args}" else [part])
        ]
