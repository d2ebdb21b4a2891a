"""What `run.json` says of how a run was started, so that it can be repeated."""

import os
import platform
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from udlens._util.version import __version__

#: The variable through which a command that starts runs, such as a sweep, tells them of itself.
STARTED_BY = "UDLENS_STARTED_BY"
#: Those whose version can move a figure.
_LIBRARIES = (
    "torch", "lightning", "transformers", "tokenizers", "peft", "accelerate", "numpy", "scipy",
    "scikit-learn", "numba", "umap-learn", "snowballstemmer",
)  # fmt: skip


def provenance(command: Sequence[str] | None = None) -> dict[str, Any]:
    """With no `command`, it is the one that started this Python."""
    from importlib.metadata import version

    started_by = os.environ.get(STARTED_BY)
    own = {"udlens": __version__, "python": platform.python_version()}
    return {
        "command": _storable(shlex.join(command or sys.orig_argv)),
        **({"started_by": _storable(started_by)} if started_by else {}),
        "versions": own | {name: version(name) for name in _LIBRARIES},
    }


def _storable(text: str) -> str:
    """An argument may hold bytes that are no text."""
    return text.encode(errors="backslashreplace").decode()
