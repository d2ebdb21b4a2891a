"""The device's memory. It is all free, except in this block, whose tensors are counted:

with memory_of(2**20) as memory:
    ...
"""

import weakref
from contextlib import contextmanager
from dataclasses import dataclass

import torch


@dataclass
class Memory:
    size: int = 2**33
    used: int = 0
    peak: int = 0

    def release(self, size):
        self.used -= size


_limited = []


@contextmanager
def memory_of(size=Memory.size):
    _limited.append(memory := Memory(size))
    try:
        yield memory
    finally:
        _limited.pop()


def take(held):
    """A view takes nothing more."""
    if not _limited or hasattr(storage := held.untyped_storage(), "counted"):
        return
    memory, size = _limited[-1], storage.nbytes()
    if memory.used + size > memory.size:
        raise torch.OutOfMemoryError(f"sim has {memory.size - memory.used} bytes for {size}")
    storage.counted = True
    memory.used += size
    memory.peak = max(memory.peak, memory.used)
    weakref.finalize(storage, memory.release, size)


def _now():
    return _limited[-1] if _limited else Memory()


torch.accelerator.get_memory_info = lambda device=None: (_now().size - _now().used, _now().size)
torch.accelerator.memory_allocated = lambda device=None: _now().used
torch.accelerator.memory_reserved = lambda device=None: _now().used
torch.accelerator.empty_cache = lambda: None
