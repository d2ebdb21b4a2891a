"""Classes named by dotted path, which is how configs and checkpoints refer to extensions."""

import importlib
from typing import TypeVar

from udlens._util.errors import UdlensError

T = TypeVar("T")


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
