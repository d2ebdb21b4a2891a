"""Attention masks that are built with no look at their values.

`transformers` asks whether a batch has any padding, to leave the mask out if it has none. On a GPU
that holds the host until all earlier batches have run, and nearly every batch is padded anyway.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any

_lock = Lock()
#: How many passes are under way, in all threads, and what the first of them found.
_passes = 0
_usual: dict[str, Callable[..., Any]] = {}


def _always_built(build: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if options.get("attention_mask") is not None:
        options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return build(*args, **options)


@contextmanager
def masks_unseen() -> Iterator[None]:
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as builders

    global _passes
    with _lock:
        if not _passes:
            _usual.update({kind: builders[kind] for kind in ("sdpa", "eager")})
            builders.update({kind: partial(_always_built, own) for kind, own in _usual.items()})
        _passes += 1
    try:
        yield
    finally:
        with _lock:
            _passes -= 1
            if not _passes:
                builders.update(_usual)
