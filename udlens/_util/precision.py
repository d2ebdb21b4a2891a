"""Float32 that is float32 on a GPU too.

By default cuDNN rounds the inputs of LSTMs and convolutions to TF32's ten bits, and a script may
ask the same of matrix products. That suits training, but a published figure must not depend on it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def full_precision(device: torch.device | str) -> Iterator[None]:
    """No mixed precision and no TF32, whatever the Trainer or the caller has turned on."""
    with (
        torch.autocast(torch.device(device).type, enabled=False),
        torch.autocast("cpu", enabled=False),
        without_tf32(),
    ):
        yield


@contextmanager
def without_tf32() -> Iterator[None]:
    backends: Any = torch.backends
    switches = backends.cuda.matmul, backends.cudnn.rnn, backends.cudnn.conv
    with ExitStack() as restore:
        for switch in switches:
            restore.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        # Torch raises where this older switch disagrees with the newer, so they move together.
        with suppress(RuntimeError):
            if (level := torch.get_float32_matmul_precision()) != "highest":
                restore.callback(torch.set_float32_matmul_precision, level)
                torch.set_float32_matmul_precision("highest")
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
