"""Copies between the host and a device, for which the host does not wait.

A GPU works through a queue while the host runs ahead. A plain `.to(device)` or `.cpu()` holds the
host until that queue is empty, and the GPU then idles until the host has sent more.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_device(values: Tensor | np.ndarray, device: torch.device | str) -> Tensor:
    """Values that are in pinned memory are read later, so do not write to them afterwards."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if tensor.is_cpu and torch.device(device).type not in ("cpu", "meta"):
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_host(tensor: Tensor) -> Callable[[], Tensor]:
    """Queue a copy. The function waits for that copy alone, in any thread, and gives it.

    Call it once more work has been queued, and the device stays busy meanwhile.
    """
    if tensor.is_cpu:
        return tensor.detach
    copy = tensor.detach().to("cpu", non_blocking=True)
    # Torch's general event spins while it waits, and takes memory on each thread's current GPU.
    copied: Any = torch.cuda.Event(blocking=True) if tensor.is_cuda else torch.Event(tensor.device)
    copied.record(torch.accelerator.current_stream(tensor.device))

    def arrived() -> Tensor:
        copied.synchronize()
        return copy

    return arrived
