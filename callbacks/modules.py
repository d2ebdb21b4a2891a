"""From the plain LightningModule that a hook is given to the kind that a callback needs."""

from typing import TypeVar

from lightning import LightningModule

from lightning_modules.task import TaskModule
from udlens._util.errors import UdlensError

M = TypeVar("M", bound=TaskModule)


def module_of(module: LightningModule, kind: type[M]) -> M:
    if not isinstance(module, kind):
        raise UdlensError(
            f"one of the callbacks needs a {kind.__name__}, not a {type(module).__name__}; "
            "leave it out"
        )
    return module
