"""Keeping a device, and whatever a caller has set on it, out of udlens's results.

Networks are built on the CPU and moved afterwards, so a seed gives the same starting weights on
every device. Batches and statistics are prepared there too.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import numpy as np
import torch

from udlens._util.batching import power_of_two
from udlens._util.errors import UdlensError, first_line
from udlens._util.precision import full_precision

CPU = torch.device("cpu")
_PATIENCE = timedelta(days=7)


def default_device() -> torch.device:
    """A GPU if there is one. Apple's and some of Intel's lack the float64 that trees need."""
    found = torch.accelerator.current_accelerator(check_available=True)
    return CPU if found is None or found.type in ("mps", "xpu") else found


def free_memory(device: torch.device) -> int:
    """The bytes that this process can still take on a GPU, with those that torch holds unused."""
    unused = torch.accelerator.memory_reserved(device) - torch.accelerator.memory_allocated(device)
    return torch.accelerator.get_memory_info(device)[0] + unused


def at_once(item_bytes: int, device: torch.device, cpu_bytes: int = 2**26) -> int:
    """How many items to work on together: at least one, and on a GPU a share of what is free.

    That share is a power of two, so that a sum's order seldom follows the free memory.
    """
    room = cpu_bytes if device.type == "cpu" else power_of_two(min(free_memory(device) // 4, 2**33))
    return max(1, room // max(1, item_bytes))


def usable_device(name: str | torch.device = "auto") -> torch.device:
    try:
        return torch.empty(0, device=default_device() if name == "auto" else name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UdlensError(f"cannot use the device {str(name)!r}: {first_line(error)}") from None


def device_record(device: torch.device) -> dict[str, str]:
    """For `run.json`."""
    model = {"gpu": torch.cuda.get_device_name(device)} if device.type == "cuda" else {}
    return {"device": device.type} | model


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
    """Draw on the CPU, and on `device` if one is given, and leave every random stream as it was."""
    others = [device] if device and device.type != "cpu" else []
    kind = others[0].type if others else "cpu"
    with cpu_by_default(), torch.random.fork_rng(others, device_type=kind):
        if seed is not None:
            reseed(int(seed), device)
        yield


def reseed(seed: int, device: torch.device | None = None) -> None:
    """Seed the CPU and one device, where `torch.manual_seed` would reseed all the GPUs."""
    torch.default_generator.manual_seed(seed)
    if device and device.type != "cpu":
        seeded = torch.Generator(device).manual_seed(seed)
        torch.get_device_module(device).set_rng_state(seeded.get_state(), device)


def run_seed() -> int:
    """The one that `seed_everything` was given."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


def derived_seed(seed: int, *purpose: int) -> int:
    """A seed that follows from a run's own and from `purpose` alone, such as an epoch and rank."""
    return int(np.random.SeedSequence([seed, *purpose]).generate_state(1)[0])


@contextmanager
def ending_together(processes: int) -> Iterator[None]:
    """Hold all processes at the block's end."""
    with gathering(processes) as gather:
        yield
        gather(None)


@contextmanager
def gathering(processes: int) -> Iterator[Callable[[Any], list[Any]]]:
    """All processes enter together. Whenever each calls what this gives, it gets all their values.

    That call waits for longer than an ordinary collective would, and needs no device.
    """
    if processes == 1:
        yield lambda value: [value]
        return
    group = torch.distributed.new_group(backend="gloo", timeout=_PATIENCE)

    def gather(value: Any) -> list[Any]:
        found = [value] * processes
        with torch.inference_mode(False), cpu_by_default():
            torch.distributed.all_gather_object(found, value, group)
        return found

    yield gather
    torch.distributed.destroy_process_group(group)
