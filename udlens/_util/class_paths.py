"""Classes named by dotted path, which is how configs and checkpoints refer to extensions."""

import importlib
import re
from typing import Any, TypeVar

from udlens._util.errors import UdlensError

T = TypeVar("T")

_EARLIER_BOTTLENECK = re.compile(
    r"udlens\.networks\.((?:(?:bottleneck|variational|clusters|curve)\.)?"
    r"(?:Identity|PCA|MLP|GoldPOS|Clusters|(?:Gaussian|Categorical)(?:Curve)?))"
)


def class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def import_class(path: str, base: type[T]) -> type[T]:
    """The subclass of `base` at `path`. Nothing else is ever handed back to be called."""
    module, _, name = path.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UdlensError(f"cannot import {path} ({error}); put it on PYTHONPATH") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UdlensError(f"{path} is not a subclass of {base.__name__}")
    return found


def with_todays_paths(settings: Any) -> Any:
    """Stored settings, with each bottleneck that ships with udlens named as it is today.

    The earlier paths still import, but would pass for other settings than today's.
    """
    if isinstance(settings, dict):
        return {key: with_todays_paths(value) for key, value in settings.items()}
    if isinstance(settings, str) and (match := _EARLIER_BOTTLENECK.fullmatch(settings)):
        return "udlens.bottleneck." + match[1].replace("bottleneck.", "base.")
    return settings
