"""What CUDA refuses of an operation, and the CPU lets pass."""

from functools import cache

import torch

aten = torch.ops.aten
SEQUENCES = (list, tuple)

#: These take their indices, or their lengths, from the CPU as well.
_SECOND_ON_THE_HOST = {
    aten.index,
    aten.index_put,
    aten.index_put_,
    aten._index_put_impl_,
    aten._pack_padded_sequence,
}
#: These, and most elementwise operations, read a CPU tensor with no axes as a number.
_TAKE_A_NUMBER = {
    aten.fill,
    aten.fill_,
    aten.index_fill,
    aten.index_fill_,
    aten.index_put,
    aten.index_put_,
    aten._index_put_impl_,
    aten.masked_fill,
    aten.masked_fill_,
}
_TAKE_NO_NUMBER = {aten.addcdiv, aten.addcmul, aten.clamp, aten.lerp}
_PRODUCTS = {aten.addmm, aten.addmv, aten.baddbmm, aten.bmm, aten.dot, aten.mm, aten.mv}


def check(op, args, kwargs):
    """Raise if CUDA would. At least one of the arguments is on the device."""
    if torch.sim._is_in_bad_fork():
        raise RuntimeError(f"{op}: sim cannot be used in a forked process")
    copies, multiplies, second_on_the_host = _kind(op)
    if copies:
        return
    generator = kwargs.get("generator")
    if generator is not None and generator.device.type == "cpu":
        raise RuntimeError(f"{op}: a CPU generator cannot draw on sim")
    if multiplies and not (args[1].is_floating_point() or args[1].is_complex()):
        raise RuntimeError(f"{op} is not implemented for {args[1].dtype} on sim")
    if op.overloadpacket is aten._pack_padded_sequence and not args[1].is_cpu:
        raise RuntimeError(f"{op}: the lengths must be on the CPU")
    checked = [args[0], *args[2:]] if second_on_the_host else args
    for tensor in tensors_in([*checked, *kwargs.values()] if kwargs else checked):
        if tensor.is_cpu and not _is_read_as_a_number(op, tensor, args):
            raise RuntimeError(f"{op}: expected all tensors on one device, but found sim and cpu")


@cache
def _kind(op):
    packet = op.overloadpacket
    return op is aten.copy_.default, packet in _PRODUCTS, packet in _SECOND_ON_THE_HOST


def _is_read_as_a_number(op, tensor, args):
    written = op._schema.is_mutable and tensor is args[0]
    elementwise = torch.Tag.pointwise in op.tags or op.name().startswith("aten::_foreach_")
    allowed = op.overloadpacket in _TAKE_A_NUMBER or elementwise
    return allowed and not (tensor.dim() or written or op.overloadpacket in _TAKE_NO_NUMBER)


def tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, SEQUENCES):
            yield from tensors_in(value)
