"""What would cost time on a GPU, counted: bytes that cross, waits of the host, and operations.

    with metered() as counts:
        ...

A GPU works through a queue while the host runs ahead. The host waits for that queue to empty when
it reads a value, when a result's shape depends on values, and at a copy, unless that is
`non_blocking` and its side on the host is pinned.
"""

import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, wraps

import torch

from . import copies
from .rules import tensors_in

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
#: CUDA reads back whether these succeeded, or how much work they need.
_CHECKED = {
    aten._linalg_check_errors,
    aten._linalg_eigh,
    aten._linalg_eigvals,
    aten._linalg_svd,
    aten.cholesky,
    aten.cholesky_inverse,
    aten.linalg_eig,
    aten.linalg_lstsq,
    aten.linalg_matrix_exp,
    aten.linalg_pinv,
}
_PACKAGES = ("udlens", "callbacks", "datamodules", "lightning_modules")


@dataclass
class Counts:
    bytes_in: int = 0
    bytes_out: int = 0
    operations: int = 0
    #: CPU time: of the whole process, and inside the device's operations. The rest is the host's.
    seconds: float = 0
    device_seconds: float = 0
    #: The waits, by the line of udlens that caused them.
    waited_at: Counter = field(default_factory=Counter)

    @property
    def waits(self):
        return self.waited_at.total()

    @property
    def host_seconds(self):
        return self.seconds - self.device_seconds


_running = []
_inside = threading.local()
#: How many operations there have been while a meter ran.
_sent = 0


@contextmanager
def metered():
    _running.append(counts := Counts())
    started = time.process_time()
    try:
        yield counts
    finally:
        counts.seconds = time.process_time() - started
        _running.pop()


def timed(kernel):
    """Count the time of these calls as the device's."""

    @wraps(kernel)
    def call(*args, **kwargs):
        if not _meters() or getattr(_inside, "kernel", False):
            return kernel(*args, **kwargs)
        started, _inside.kernel, meters = time.thread_time(), True, _meters()
        try:
            return kernel(*args, **kwargs)
        finally:
            _inside.kernel = False
            for counts in meters:
                counts.device_seconds += time.thread_time() - started

    return call


class Event:
    """Stands in for `torch.Event`. To wait for one idles a GPU only if nothing was sent since."""

    def __init__(self, device=None, **_):
        self._sent = self._copies = None

    def record(self, stream=None):
        self._sent, self._copies = _sent, copies.queued()

    def synchronize(self):
        timed(copies.finish)(self._copies)
        if self._sent == _sent and threading.current_thread() is threading.main_thread():
            _wait()


@contextmanager
def unmetered():
    """For this thread alone, since a backward pass runs on two at once."""
    paused, _inside.unmetered = getattr(_inside, "unmetered", False), True
    try:
        yield
    finally:
        _inside.unmetered = paused


def _meters():
    return [] if getattr(_inside, "unmetered", False) else _running.copy()


def copied_in(tensor, non_blocking=False):
    for counts in _meters():
        counts.bytes_in += tensor.nbytes
    if not non_blocking:
        _wait()


def copied_out(tensor, non_blocking=False):
    for counts in _meters():
        counts.bytes_out += tensor.nbytes
    if not non_blocking:
        _wait()


def sent(op, args, kwargs):
    """Count one operation, of which at least one argument or the result is on the device."""
    global _sent
    if op.is_view or not (_meters() or copies.are_pending()):
        return
    _sent += 1
    for counts in _meters():
        counts.operations += 1
    packet = op.overloadpacket
    if packet is aten.copy_:
        target, source, *rest = args
        non_blocking = rest[0] if rest else kwargs.get("non_blocking")
        if target.is_cpu:
            copied_out(target, non_blocking and copies.is_direct(target))
        elif source.is_cpu:
            copied_in(target, non_blocking and copies.is_direct(source))
    elif packet is aten._to_copy:
        if kwargs.get("device") == torch.device("cpu"):
            copied_out(args[0], kwargs.get("non_blocking"))
    elif packet in _INDEXING:
        _indexed(packet, args)
    elif kwargs.get("check_errors") or (_reads_values(op) and kwargs.get("output_size") is None):
        _wait()


def assigned(tensor, index, value):
    """For `tensor[index] = value`. CUDA copies a number from the host, unless it fills a mask."""
    indices = list(tensors_in([index]))
    masks = [place.dtype == torch.bool for place in indices]
    if indices and masks != [True] and (not torch.is_tensor(value) or value.is_cpu):
        copied_in(torch.empty((), dtype=tensor.dtype, device="cpu"))


def _indexed(packet, args):
    # A mask that is filled with one number needs no count of its places.
    fills = packet is not aten.index and args[2].numel() == 1
    for index in tensors_in(args[1]):
        if index.is_cpu:
            copied_in(index)
        elif index.dtype == torch.bool and not fills:
            _wait()


@cache
def _reads_values(op):
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return op.overloadpacket in _CHECKED or not tags.isdisjoint(op.tags)


def _wait():
    timed(copies.finish)()
    for counts in _meters():
        counts.waited_at[_line()] += 1


def _line():
    frame = sys._getframe()
    while frame := frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_PACKAGES):
            return f"{module}:{frame.f_lineno}"
    return "elsewhere"


torch.Event = Event
torch.accelerator.synchronize = lambda device=None: _wait()
