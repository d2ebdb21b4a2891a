"""`torch.sim`, the counterpart of `torch.cuda`. It has a random stream of its own."""

import os
from contextlib import contextmanager

import torch
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

_CpuGenerator = torch.Generator


class _AnyGenerator(type(_CpuGenerator)):
    def __instancecheck__(cls, value):
        return isinstance(value, _CpuGenerator)


class Generator(_CpuGenerator, metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`. On the device, a seed gives other draws than on the CPU."""

    def __new__(cls, device="cpu"):
        on_sim = torch.device(device).type == "sim"
        return super().__new__(cls) if on_sim else _CpuGenerator(device)

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return SIM

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ 0x5EED)


class _Backend(_DummyBackendModule):
    forked = False

    def manual_seed_all(self, seed):
        _stream.manual_seed(seed)

    def get_rng_state(self, device=None):
        return _stream.get_state()

    def set_rng_state(self, state, device=None):
        _stream.set_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def _is_in_bad_fork(self):
        return self.forked


@contextmanager
def own_random_stream():
    """Have the CPU's kernels draw from the device's stream."""
    usual = torch.get_rng_state()
    torch.set_rng_state(_stream.get_state())
    try:
        yield
    finally:
        _stream.set_state(torch.get_rng_state())
        torch.set_rng_state(usual)


os.environ["USE_HUB_KERNELS"] = "0"  # transformers has none for this device
_setup_privateuseone_for_python_backend("sim", _Backend())
SIM, CPU = torch.device("sim", 0), torch.device("cpu")
_stream = Generator(SIM)
os.register_at_fork(after_in_child=lambda: setattr(_Backend, "forked", True))
torch.Generator = Generator
