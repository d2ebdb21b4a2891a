"""Pinned memory, and copies to the host that arrive late, as a GPU's do.

Until the host waits for the device, the target of a `non_blocking` copy holds garbage.
"""

import threading
from collections import deque

import torch
from torch.utils._device import _device_constructors

#: For each copy that is under way: its number, its target and its values.
_pending = deque()
_lock = threading.RLock()
_count = 0


def pinned(tensor):
    tensor.untyped_storage().pinned = True
    return tensor


def is_pinned(tensor):
    return tensor.is_cpu and getattr(tensor.untyped_storage(), "pinned", False)


def is_direct(tensor):
    """Whether a GPU can copy to and from it with no help from the host."""
    return is_pinned(tensor) and tensor.is_contiguous()


def queue(target, values):
    global _count
    with _lock:
        _count += 1
        _pending.append((_count, target, values))
        return target.fill_(torch.nan if target.is_floating_point() else 113)


def queued():
    return _count


def are_pending():
    return bool(_pending)


def finish(last=None):
    """Let the copies arrive, up to the one of this number."""
    with _lock:
        while _pending and (last is None or _pending[0][0] <= last):
            _, target, values = _pending.popleft()
            with torch.inference_mode():
                target.copy_(values)


def finish_into(tensor):
    """The device keeps the order of its queue, so it reads what an earlier copy wrote."""
    with _lock:
        place = tensor.untyped_storage().data_ptr()
        finish(
            max((n for n, t, _ in _pending if t.untyped_storage().data_ptr() == place), default=0)
        )


def _pin(tensor):
    if not tensor.is_cpu:
        raise RuntimeError("only dense CPU tensors can be pinned")
    return tensor if is_pinned(tensor) else pinned(tensor.clone())


def _empty(*args, pin_memory=False, usual=torch.empty, **kwargs):
    return pinned(usual(*args, **kwargs)) if pin_memory else usual(*args, **kwargs)


_device_constructors()  # which notes, once, the functions that heed a default device
torch.Tensor.pin_memory, torch.Tensor.is_pinned, torch.empty = _pin, is_pinned, _empty
