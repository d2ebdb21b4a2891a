"""The operations that `SimTensor` cannot pass on: those that make a first tensor, and the LSTM."""

import torch
from torch.utils._pytree import tree_map_only

from . import copies, meter
from .backend import CPU, SIM
from .lstm import packed_lstm
from .tensor import SimTensor, on_cpu

aten = torch.ops.aten


def _made_on_sim(op):
    @meter.timed
    def kernel(*args, **kwargs):
        return SimTensor(op(*on_cpu(args), **kwargs | {"device": CPU}))

    return kernel


@meter.timed
def _copy_from(source, target, non_blocking=False):
    meter.sent(aten.copy_.default, (target, source, non_blocking), {})
    copies.finish_into(on_cpu(source))
    on_cpu(target).copy_(on_cpu(source))
    return target


def _by_way_of_the_cpu(make):
    def made(data, *args, device=None, **kwargs):
        if device is None and not isinstance(data, torch.Tensor):
            device = torch.empty(0).device  # the default in force
        if device is None or torch.device(device).type != "sim":
            return make(data, *args, device=device, **kwargs)
        if isinstance(data, torch.Tensor):
            return data.to(SIM, kwargs.get("dtype"))
        return make(data, *args, device=CPU, **kwargs).to(SIM)

    return made


def _load(file, map_location=None, *args, usual=torch.load, **kwargs):
    if not str(map_location).startswith("sim"):
        return usual(file, map_location, *args, **kwargs)
    return tree_map_only(torch.Tensor, lambda t: t.to(SIM), usual(file, CPU, *args, **kwargs))


_library = torch.library.Library("aten", "IMPL")
for _op in aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step, aten.eye.m:
    _library.impl(_op, _made_on_sim(_op), "PrivateUse1")
_library.impl("_copy_from", _copy_from, "PrivateUse1")
_library.impl("lstm.data", packed_lstm, "AutogradPrivateUse1")
torch.tensor, torch.as_tensor = map(_by_way_of_the_cpu, (torch.tensor, torch.as_tensor))
torch.load = _load
