"""Every option acts, or is refused.

An option asks for nothing at its default, or at a value that a shipped config or the checkpoint
has: those serve many kinds of run.
"""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udlens._util.errors import UdlensError
from udlens.storage.runs import flatten, read_yaml
from udlens_cli import recipes
from udlens_cli.main import option_names

if TYPE_CHECKING:
    from udlens_cli.training.request import Request
    from udlens_cli.training.rules import Rule

log = logging.getLogger(__name__)

#: Set for a local sweep's trial, as W&B's agent sets WANDB_SWEEP_ID for its own.
TRIAL = "UDLENS_TRIAL"


def is_shipped(config: Path) -> bool:
    return config.resolve().is_relative_to(recipes.CONFIGS.resolve())


def is_stored(config: Path) -> bool:
    """Whether it is a run's `config.yaml` or a copy, which has even the Trainer's rarest option."""
    lists_all = "trainer.barebones" in flatten(read_yaml(config))
    return lists_all or config.with_name("run.json").exists()


def decline(option: str, why: str, stored: bool = False) -> None:
    """Refuse an idle option, unless it is a stored run's, or a sweep's and so for other trials."""
    if not (stored or TRIAL in os.environ or "WANDB_SWEEP_ID" in os.environ):
        raise UdlensError(f"--{option} would have no effect: {why}. Leave it out")
    log.info("--%s has no part in this run: %s.", option, why)


def refuse_idle(
    rules: Iterable["Rule"],
    request: "Request",
    settings: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> list[str]:
    """The idle options that are not refused."""
    asked = _without(flatten(settings), flatten(defaults))
    if request.checkpoint:
        asked = _without(asked, flatten(request.checkpoint.record["config"]))
    for file in filter(is_shipped, request.files):
        own = flatten(read_yaml(file))
        if file.parent != recipes.RECIPES:  # a fragment is there for the analysis that it turns on
            own = {key: value for key, value in own.items() if not key.endswith(".enabled")}
        asked = _without(asked, own)
    stored = [flatten(read_yaml(file)) for file in filter(is_stored, request.files)]
    typed = {name: place for place, name in enumerate(option_names(request.arguments))}
    unused = []
    for rule in rules:
        for option in rule.options:
            keys = [key for key in asked if f"{key}.".startswith(f"{option}.")]
            overridden = rule.switch in typed and typed[rule.switch] > typed.get(option, -1)
            if keys and not overridden and rule.holds():
                own = {key: asked.pop(key) for key in keys}
                decline(option, rule.why, any(not _without(own, file) for file in stored))
                unused.append(option)
    return unused


def _without(settings: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are set, and not as in `others`."""
    return {
        key: value for key, value in settings.items() if value not in (None, [], others.get(key))
    }
