"""The places in a model that can be read."""

from collections.abc import Iterable
from operator import index
from typing import Literal, NamedTuple, get_args

from udlens._util.errors import UdlensError

#: The kinds of site that have a vector for each word.
Stream = Literal["residual", "feed_forward"]
Kind = Literal["residual", "feed_forward", "attention"]


class Site(NamedTuple):
    """The output of a layer, the hidden units of its feed-forward block, or its attention."""

    kind: Kind
    layer: int

    def __str__(self) -> str:
        return f"{self.kind.replace('_', '-')} site at layer {self.layer}"


def choose_layers(
    kind: str, layers: Iterable[int] | None, depth: int, model: str, kinds: object = Kind
) -> list[int]:
    """The layers in order. Unset: all that have this kind of site."""
    if kind not in get_args(kinds):
        raise UdlensError(f"there is no stream {kind!r}; give {' or '.join(get_args(kinds))}")
    lowest = min(depth, int(kind != "residual"))
    try:
        given = range(lowest, depth + 1) if layers is None else layers
        layers = [index(layer) for layer in (given if isinstance(given, Iterable) else [given])]
    except TypeError:
        raise UdlensError(f"layers is {layers!r}; give whole numbers, such as [0, 4]") from None
    if lowest and 0 in layers:
        block = "feed-forward block" if kind == "feed_forward" else kind
        raise UdlensError(f"layer 0 has no {block}; choose layers from 1 up")
    if not layers or not all(0 <= layer <= depth for layer in layers):
        raise UdlensError(f"layers is {layers}; choose among those of {model}, 0 to {depth}")
    return sorted(set(layers))
