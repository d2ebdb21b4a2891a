"""The places in a model that can be read and edited. Each kind of place is a row of `KINDS`."""

from collections.abc import Callable, Iterable, Sequence
from operator import index
from typing import Literal, NamedTuple, get_args

from torch import nn

from udlens._util.errors import UdlensError
from udlens.runtime import blocks

Kind = Literal["residual", "feed_forward", "mlp", "head", "attention"]
#: Those that a user can ask for, and of those, the ones that have a vector for each word.
Readable = Literal["residual", "feed_forward", "attention"]
Stream = Literal["residual", "feed_forward"]


class Hooking(NamedTuple):
    #: The part of a block, for a message.
    part: str
    #: The modules of a block that are hooked. There are none if it lacks the part.
    find: Callable[[nn.Module, blocks.Probe], Sequence[nn.Module]]
    #: What is taken of them. Attention weights come beside an output, and so cannot be edited.
    takes: Literal["input", "output", "weights"]
    #: Whether the units are divided among the attention heads.
    by_head: bool = False


KINDS: dict[Kind, Hooking] = {
    # [window, piece, unit]: what leaves the block, or for layer 0, what enters the first.
    "residual": Hooking("block", lambda block, _: [block], "output"),
    # [window, piece, unit]: the hidden units of the feed-forward block, and then its output.
    "feed_forward": Hooking("feed-forward block", blocks.feed_forward_exit, "input"),
    "mlp": Hooking("feed-forward block", blocks.feed_forward_output, "output"),
    # [window, piece, head, unit]: what each head gives to the output projection.
    "head": Hooking("attention head", blocks.attention_exit, "input", by_head=True),
    # [window, head, from piece, to piece].
    "attention": Hooking("attention", lambda block, _: [*block.modules()], "weights"),
}


class Site(NamedTuple):
    kind: Kind
    layer: int

    def __str__(self) -> str:
        return f"{self.kind.replace('_', '-')} site at layer {self.layer}"


def choose_layers(
    kind: Kind, layers: Iterable[int] | None, depth: int, model: str, kinds: object = Readable
) -> list[int]:
    """The layers in order. Unset: all that have this kind of site."""
    if kind not in get_args(kinds):
        raise UdlensError(f"there is no stream {kind!r}; give {' or '.join(get_args(kinds))}")
    lowest = 0 if kind == "residual" else min(depth, 1)
    try:
        given = range(lowest, depth + 1) if layers is None else layers
        layers = [index(layer) for layer in (given if isinstance(given, Iterable) else [given])]
    except TypeError:
        raise UdlensError(f"layers is {layers!r}; give whole numbers, such as [0, 4]") from None
    if lowest and 0 in layers:
        raise UdlensError(f"layer 0 has no {KINDS[kind].part}; choose layers from 1 up")
    if not layers or not all(0 <= layer <= depth for layer in layers):
        raise UdlensError(f"layers is {layers}; choose among those of {model}, 0 to {depth}")
    return sorted(set(layers))
