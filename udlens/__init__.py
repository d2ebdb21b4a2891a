"""udlens: what neural taggers and parsers know about syntax, on any UD treebank."""

from typing import TYPE_CHECKING, Any

from udlens.errors import UdlensError
from udlens.version import __version__

if TYPE_CHECKING:
    from udlens.models import Model, Parser, Tagger, load

__all__ = ["Model", "Parser", "Tagger", "UdlensError", "__version__", "load"]


def __getattr__(name: str) -> Any:
    """Import torch only once a model is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'udlens' has no attribute {name!r}")
    from udlens import models

    return getattr(models, name)
