"""A tensor that says it is on the device, and holds a CPU tensor that does the work."""

from functools import cache

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing

from . import copies, memory, meter, rules
from .backend import CPU, SIM, own_random_stream
from .lstm import packed_lstm

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_COPY, _LSTM, _PACK = aten.copy_.default, aten.lstm.data, aten._pack_padded_sequence.default
_TO = aten._to_copy.default


class SimTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        if held.is_inference() != torch.is_inference_mode_enabled():
            with torch.inference_mode(held.is_inference()):
                return cls.__new__(cls, held)
        self = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=SIM
        )
        self.held = held
        memory.take(held)
        return self

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return SimTensor(parts["held"])

    def __repr__(self):
        return f"sim {self.held!r}"

    def __format__(self, spec):
        meter.copied_out(self)
        return format(self.held, spec)

    def __reduce_ex__(self, protocol):
        return self.held.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return memo.setdefault(id(self), copy)

    def __setitem__(self, index, value):
        meter.assigned(self, index, value)
        super().__setitem__(index, value)

    def tolist(self):
        meter.copied_out(self)
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a sim tensor to numpy; use Tensor.cpu() first")
        meter.copied_out(self)
        return self.held.numpy(force=True)

    @classmethod
    @meter.timed
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op is _LSTM:
            return packed_lstm(*args)
        composite, random, aliasing, in_place = _traits(op)
        if composite and torch.is_inference_mode_enabled():
            return op._op_dk(_COMPOSITE, *args, **kwargs)  # autograd would have taken it apart
        rules.check(op, args, kwargs)
        meter.sent(op, args, kwargs)
        leaves = args[0].is_cpu if op is _COPY else "device" in kwargs and kwargs["device"] == CPU
        options = dict(zip(kwargs, on_cpu(tuple(kwargs.values())), strict=True)) if kwargs else {}
        if op is _COPY and args[1].is_cpu:
            copies.finish_into(args[1])
        if leaves and (op is _COPY or op is _TO):
            return _copy_out(op, args, options)
        if op is aten.mm.dtype:  # a product of halves that is summed in float32, which a CPU lacks
            return SimTensor(args[0].held.to(args[2]) @ args[1].held.to(args[2]))
        if op is aten.histc.default:  # which on CUDA takes integers too
            return SimTensor(op(args[0].held.double(), *args[1:], **options).to(args[0].dtype))
        if random and not leaves:
            with own_random_stream():
                result = op._op(*on_cpu(args), **options)
        else:
            result = op._op(*on_cpu(args), **options)
        if leaves or result is None:
            return result
        if in_place:
            return args[0]
        if op is _PACK:  # whose sizes stay on the CPU
            return SimTensor(result[0]), result[1]
        result = _on_sim(result)
        return return_and_correct_aliasing(op, args, kwargs, result) if aliasing else result


def _copy_out(op, args, options):
    queued = args[2] if len(args) > 2 else options.pop("non_blocking", False)
    if op is _TO:
        values = op._op(args[0].held, **options)
        return copies.queue(copies.pinned(torch.empty_like(values)), values) if queued else values
    if queued and copies.is_direct(args[0]):
        return copies.queue(args[0], args[1].held.clone())
    return args[0].copy_(args[1].held)


@cache
def _traits(op):
    aliases = [returned.alias_info for returned in op._schema.returns]
    first = op._schema.arguments[0].alias_info
    returns_first = len(aliases) == 1 and aliases[0] and first and first.is_write
    return (
        op.has_kernel_for_dispatch_key(_COMPOSITE),
        torch.Tag.nondeterministic_seeded in op.tags,
        any(aliases),
        bool(returns_first) and torch.Tag.inplace_view not in op.tags,
    )


def on_cpu(value):
    if isinstance(value, rules.SEQUENCES):
        return [part.held if type(part) is SimTensor else on_cpu(part) for part in value]
    if type(value) is torch.device:
        return CPU
    return value.held if isinstance(value, SimTensor) else value


def _on_sim(value):
    if isinstance(value, torch.Tensor):
        return SimTensor(value)
    return type(value)(map(_on_sim, value)) if isinstance(value, rules.SEQUENCES) else value


def _keeping_parameters(module, move, recurse=True, usual=torch.nn.Module._apply):
    """A module's parameters stay the same objects when it leaves the device, as CUDA's do.

    Torch does that for a subclass by swapping, which it cannot do to a tensor that DDP holds.
    """
    own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    on_sim = any(isinstance(tensor, SimTensor) for tensor in own)
    for child in module.children() if recurse else ():
        child._apply(move)
    if on_sim and all(move(tensor) is tensor for tensor in own):
        return module
    torch.__future__.set_swap_module_params_on_conversion(on_sim)
    try:
        return usual(module, move, recurse=False)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


torch.nn.Module._apply = _keeping_parameters
