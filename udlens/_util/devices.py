"""Keeping a device, and whatever a caller has set on it, out of udlens's results.

Networks are built on the CPU and moved afterwards, so a seed gives the same starting weights on
every device. Batches and statistics are prepared there too.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from udlens._util.errors import UdlensError, first_line
from udlens._util.precision import full_precision


def usable_device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UdlensError(f"cannot use the device {str(name)!r}: {first_line(error)}") from None


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """New tensors start on the CPU, though Lightning or the caller has made a GPU the default."""
    # Only where it is needed, since a default device slows every operation.
    with nullcontext() if torch.empty(0).is_cpu else torch.device("cpu"):
        yield


@contextmanager
def evaluating_on(device: torch.device | str) -> Iterator[None]:
    """Run a frozen network so that its result is the same whatever modes the caller is in."""
    with torch.no_grad(), cpu_by_default(), full_precision(device):
        yield


@contextmanager
def own_random_state(seed: int | None = None, device: torch.device | None = None) -> Iterator[None]:
    """Draw on the CPU, and on `device` if one is given, and leave every random stream as it was.

    `torch.manual_seed` would not do here: it reseeds all the GPUs of the machine.
    """
    others = [device] if device and device.type != "cpu" else []
    kind = others[0].type if others else "cpu"
    with cpu_by_default(), torch.random.fork_rng(others, device_type=kind):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            for other in others:
                seeded = torch.Generator(other).manual_seed(seed)
                torch.get_device_module(other).set_rng_state(seeded.get_state(), other)
        yield
