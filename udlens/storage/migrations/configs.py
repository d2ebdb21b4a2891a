"""Earlier settings, as a `config.yaml`, a checkpoint or a sweep holds them."""

import re
from typing import Any

_EARLIER_BOTTLENECK = re.compile(
    r"\budlens\.networks\.((?:(?:bottleneck|variational|clusters|curve)\.)?"
    r"(?:Identity|PCA|MLP|GoldPOS|Clusters|(?:Gaussian|Categorical)(?:Curve)?))\b"
)


def migrate_config(settings: Any) -> Any:
    """The settings, with each bottleneck that ships with udlens named as it is today."""
    if isinstance(settings, dict):
        return {key: migrate_config(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return [migrate_config(value) for value in settings]
    if isinstance(settings, str):
        return _EARLIER_BOTTLENECK.sub(_todays_path, settings)
    return settings


def _todays_path(match: re.Match[str]) -> str:
    return "udlens.bottleneck." + match[1].replace("bottleneck.", "base.")
