"""udlens: what neural taggers and parsers know about syntax, on any UD treebank."""

import importlib
from typing import TYPE_CHECKING, Any

from udlens._util.errors import UdlensError
from udlens._util.version import __version__

if TYPE_CHECKING:
    from udlens.models import Model, Parser, Tagger, load
    from udlens.results import load_runs

__all__ = ["Model", "Parser", "Tagger", "UdlensError", "__version__", "load", "load_runs"]


def __getattr__(name: str) -> Any:
    """Import torch only once a model is asked for, and pandas only for a table of runs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "udlens.results" if name == "load_runs" else "udlens.models"
    return getattr(importlib.import_module(home), name)
