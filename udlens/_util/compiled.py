"""Loops compiled by Numba, and a place to keep their machine code.

Numba keeps it beside the source, or else under the home folder, and raises where it can write to
neither. Importing this module gives it a third place, which serves umap's loops as well.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar

import numba

from udlens._util.files import cache_dir, is_writable

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    """Compile a function on its first call, to run without the GIL, and keep the result."""
    return numba.njit(cache=True, nogil=True, **options)


def _provide_cache() -> None:
    try:
        kernel()(_provide_cache)  # which looks for a place, and compiles nothing
    except RuntimeError:
        folder = str(cache_dir() / "numba")
        if not is_writable(cache_dir() / "numba"):
            folder = tempfile.mkdtemp(prefix="udlens-numba-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.environ["NUMBA_CACHE_DIR"] = folder
        numba.config.reload_config()


_provide_cache()
