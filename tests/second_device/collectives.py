"""A process group that keeps NCCL's rules, and moves the data by gloo.

Where NCCL would hang or mix two calls' data, because the ranks disagree on what comes next, this
raises: before each collective, they compare its kind, its tensors and the line that asked for it.
"""

import hashlib
import sys
import time
import warnings

import torch
from torch import distributed
from torch._C._distributed_c10d import ProcessGroupGloo, _create_work_from_future

from udlens._util.heard import PACKAGES

from .backend import CPU, SIM

BACKEND = "simccl"
#: NCCL waits for a process that has gone, until its timeout. So does this, for so many seconds.
WAIT_FOR_THE_GONE = 30
_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}
_REDUCTIONS = {"SUM": "sum", "AVG": "mean", "PRODUCT": "prod", "MIN": "amin", "MAX": "amax"}


class LikeNccl(distributed.ProcessGroup):
    _device_types = [SIM]  # where torch puts the bytes of an object that it broadcasts
    supports_splitting = False

    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.gloo = ProcessGroupGloo(store, rank, size, timeout)

    def getBackendName(self):
        return BACKEND

    def _get_backend(self, device):
        return self

    def barrier(self, opts=None):
        self._agree("barrier", [])
        return _done([])

    def broadcast(self, tensors, opts):
        self._agree(f"broadcast from {opts.rootRank}", tensors)
        return _filled(tensors, [self._gather(tensors[0])[opts.rootRank]])

    def allgather(self, outputs, tensors, opts=None):
        self._agree("all_gather", [*tensors, *outputs[0]])
        return _filled(outputs[0], self._gather(tensors[0]))

    def allreduce(self, tensors, opts=None):
        kind = opts.reduceOp.op.name if opts else "SUM"
        if kind not in _REDUCTIONS:
            raise RuntimeError(f"NCCL cannot reduce by {kind}")
        self._agree(f"all_reduce by {kind}", tensors)
        stacked = torch.stack(self._gather(tensors[0]))
        return _filled(tensors, [getattr(stacked, _REDUCTIONS[kind])(0)])

    def _agree(self, kind, tensors):
        for tensor in tensors:
            if tensor.is_cpu:
                raise RuntimeError("No backend type associated with device type cpu")
            if tensor.dtype not in _DTYPES or not tensor.is_contiguous():
                raise RuntimeError(f"NCCL takes no {tensor.dtype} of strides {tensor.stride()}")
        call = f"{kind} of {[(t.dtype, *t.shape) for t in tensors]} at {_caller()}"
        digest = torch.tensor(list(hashlib.sha256(call.encode()).digest()), device=CPU)
        if not all(map(digest.equal, self._gather(digest))):
            raise RuntimeError(f"the ranks are out of step: rank {self.rank()} is at {call}")

    def _gather(self, tensor):
        with torch.inference_mode(False):  # gloo fills its tensors from another thread
            own = tensor.detach().to(CPU, copy=True)
            every = [torch.empty_like(own) for _ in range(self.size())]
            try:
                self.gloo.allgather([every], [own]).wait()
            except RuntimeError:
                time.sleep(WAIT_FOR_THE_GONE)
                raise
        return every


def _caller():
    frame = sys._getframe()
    while frame and frame.f_globals["__name__"].partition(".")[0] not in PACKAGES:
        frame = frame.f_back
    return frame and f"{frame.f_globals['__name__']}:{frame.f_lineno}"


def _filled(tensors, values):
    for tensor, value in zip(tensors, values, strict=True):
        with torch.inference_mode():
            tensor.held.copy_(value)
    return _done(tensors)


def _done(tensors):
    future = torch.futures.Future()
    future.set_result(tensors)
    return _create_work_from_future(future)


warnings.filterwarnings("ignore", r"barrier\(\): using the device under current context")
distributed.Backend.register_backend(BACKEND, LikeNccl, devices=[SIM.type])
