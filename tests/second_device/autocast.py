"""Mixed precision by CUDA's rules, which are not the CPU's. Torch's own header lists them."""

import re
from functools import partial, reduce
from pathlib import Path

import torch

from .rules import tensors_in

_KEY = "AutocastPrivateUse1"
_OFF = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEY))
_HEADER = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()


def _listed(policy):
    macro = re.search(rf"#define AT_FORALL_{policy}\(_\)(.*?)\n\n", _HEADER, re.S)[1]
    for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", macro):
        yield getattr(getattr(torch.ops.aten, name), overload or "default")


def _is_cast(value):
    on_sim = isinstance(value, torch.Tensor) and value.device.type == "sim"
    return on_sim and value.is_floating_point() and value.dtype != torch.float64


def _cast(value, dtype):
    if isinstance(value, list | tuple):
        return [_cast(part, dtype) for part in value]
    return value.to(dtype) if _is_cast(value) else value


def _widest(args):
    dtypes = [tensor.dtype for tensor in tensors_in(args) if _is_cast(tensor)]
    return reduce(torch.promote_types, dtypes, torch.get_autocast_dtype("sim"))


def _run(op, choose_dtype, *args, **kwargs):
    with torch._C._ExcludeDispatchKeyGuard(_OFF):
        return op(*_cast(args, choose_dtype(args)), **kwargs)


_POLICIES = {
    "LOWER_PRECISION_FP": lambda _: torch.get_autocast_dtype("sim"),
    "FP32": lambda _: torch.float32,
    "FP32_SET_OPT_DTYPE": lambda _: torch.float32,
    "PROMOTE": _widest,
}
_others, _library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_others.fallback(torch.library.fallthrough_kernel, _KEY)
for _policy, _choose_dtype in _POLICIES.items():
    for _op in _listed(_policy):
        _library.impl(_op, partial(_run, _op, _choose_dtype), _KEY)
