"""A sweep file in W&B's format: its parameters, its metric and its command line."""

import itertools
import math
import os
from pathlib import Path
from typing import Any

from udlens._util.errors import UdlensError
from udlens._util.safe_yaml import parse_yaml
from udlens.storage.runs import read_yaml
from udlens_cli.main import option_names
from udlens_cli.recipes import find_config
from udlens_cli.sweeps.parameters import read_parameter

Values = dict[str, Any]
#: The most trials in one call.
MAX_TRIALS = 10_000


def _flat(parameters: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(parameters, dict) or not parameters:
        raise UdlensError("a sweep needs a mapping of parameters")
    flat: dict[str, Any] = {}
    for name, spec in parameters.items():
        if isinstance(spec, dict) and "parameters" in spec:
            flat |= _flat(spec["parameters"], f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = spec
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
            values = parse_yaml(text, f"--parameter {key}")
            if not isinstance(values, list):
                raise UdlensError(
                    f"--parameter {replacement} must look like 'model.beta=[0.01, 0.1]'"
                )
            specs[key] = {"values": values}
        for name in {*option_names(options)} - {"config"}:
            specs.pop(name, None)
        self.content |= {"parameters": specs, "command": command + options}
        self.parameters = {name: read_parameter(name, spec) for name, spec in specs.items()}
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
        loose = [name for name, parameter in self.parameters.items() if not parameter.values]
        if self.method == "grid" and loose:
            raise UdlensError(f"a grid needs listed values, but {loose[0]} is a range")

    def _given(self, values: Values, *flags: str) -> list[str]:
        """The values that a trial's command has for an option."""
        words: list[str] = []
        for argument in self.arguments(values):
            words += argument.split("=", 1) if argument.startswith("--") else [argument]
        return [value for flag, value in itertools.pairwise(words) if flag in flags]

    def wandb_option(self, name: str) -> str | None:
        """The project or the entity: from the options, the environment or the file, in turn."""
        given = self._given({}, f"--wandb.{name}")
        value = given[-1] if given else os.environ.get(f"WANDB_{name.upper()}")
        value = value or self.content.get(name)
        return str(value) if value else None

    def config_names(self, values: Values) -> list[str]:
        """The configs that a trial reads."""
        return self._given(values, "-c", "--config")

    def configs(self) -> dict[str, bytes]:
        """The content of each config file that some trial reads."""
        names = self.config_names({})
        if "config" in self.parameters:
            names += map(str, self.parameters["config"].values or [])
        return {name: find_config(name).read_bytes() for name in names}

    def grid(self, count: int | None = None) -> list[Values]:
        """Every combination of values, or the first `count`."""
        choices = [(parameter.values or [])[:count] for parameter in self.parameters.values()]
        size = math.prod(map(len, choices))
        if min(size, count or size) > MAX_TRIALS:
            raise UdlensError(
                f"this grid has more than {MAX_TRIALS:,} trials; "
                "list fewer values, or use method: random"
            )
        combinations = itertools.islice(itertools.product(*choices), count)
        return [dict(zip(self.parameters, values, strict=True)) for values in combinations]

    def arguments(self, values: Values) -> list[str]:
        """What follows `udlens` in a trial's command, with values written as W&B's agent does."""
        command = self.content["command"]
        flags = [f"--{name}={value}" for name, value in values.items()]
        parts = (flags if part == "${args}" else [part] for part in command[command.index("fit") :])
        return [*itertools.chain.from_iterable(parts)]
