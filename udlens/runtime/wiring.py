"""What reads the residual stream in each block, for a model that normalises before each part.

There the stream is a sum of what the embedding, the heads and the feed-forward blocks wrote, and
each reader could be given a sum of its own. The readers are found by behaviour, since families
fuse and order their queries, keys and values in many ways.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.transfers import to_device
from udlens.runtime.backbone import Backbone
from udlens.runtime.blocks import linear_maps
from udlens.runtime.sites import Site

Input = Literal["query", "key", "value"]
#: A module's first argument and its output, in the order in which the modules ended.
_Calls = dict[nn.Module, tuple[Tensor, Tensor]]

#: Of a head's output, when its inputs are about 1.
_SMALLEST_CHANGE = 1e-4


class Unwired(Exception):
    """A model has no such readers, for the reason that this gives."""


class Reader(NamedTuple):
    kind: Input
    #: Those that it serves. Under grouped-query attention, a key or a value serves several.
    heads: tuple[int, ...]


@dataclass
class Wiring:
    """Of one block."""

    norm: nn.Module
    #: The linear maps that make the queries, keys and values, and the output projection.
    maps: list[nn.Module]
    exit: nn.Module
    #: The feed-forward block's, which may be the attention's too.
    second_norm: nn.Module
    #: Whether the feed-forward block reads the stream without this block's heads.
    parallel: bool
    #: The width of a head.
    unit: int
    #: For each map, what each run of so many of its outputs is.
    readers: list[list[Reader]] = field(default_factory=list)
    #: For each map and the exit, [output, input].
    weights: dict[nn.Module, Tensor] = field(default_factory=dict)


def in_this_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    thread = get_ident()
    return lambda *args: hook(*args) if get_ident() == thread else None


def wiring_of(backbone: Backbone) -> list[Wiring]:
    if len(blocks := [*dict.fromkeys(backbone.stack or ())]) != backbone.depth:
        raise Unwired("its layers share a block")
    exits = [backbone.modules(Site("head", layer + 1))[0] for layer in range(len(blocks))]
    calls: list[_Calls] = [{} for _ in blocks]

    def keep(own: _Calls, module: nn.Module, args: tuple, output: object) -> None:
        if args and isinstance(args[0], Tensor) and isinstance(output, Tensor):
            own[module] = args[0].clone(), output.clone()

    sites = [Site("residual", layer) for layer in range(len(blocks) + 1)]
    with ExitStack() as hooks:
        for exit in exits:  # heads that happen to write nothing would not show what reads them
            raised = in_this_thread(lambda _, __, written: written + 1)
            hooks.enter_context(exit.register_forward_hook(raised))
        for block, own in zip(blocks, calls, strict=True):
            for module in block.modules():
                hooks.enter_context(
                    module.register_forward_hook(in_this_thread(partial(keep, own)))
                )
        ids = torch.tensor([backbone.probe_ids(0)])
        streams = backbone.run(ids, torch.ones_like(ids), sites).activations
    found = [
        _block_wiring(backbone, layer + 1, exits[layer], calls[layer], streams[sites[layer]])
        for layer in range(len(blocks))
    ]
    _find_readers(backbone, found)
    return found


def _block_wiring(
    backbone: Backbone, layer: int, exit: nn.Module, calls: _Calls, stream: Tensor
) -> Wiring:
    linear = linear_maps(list(backbone.stack or ())[layer - 1])
    ran = [module for module in calls if module in linear]
    maps, stream = ran[: ran.index(exit)], stream.flatten()
    fed = calls[maps[0]][0]

    def away(given: Tensor, other: Tensor) -> float:
        return float((given.flatten().to(other) - other).norm() / other.norm())

    norms = [
        module
        for module, (given, made) in calls.items()
        if given.numel() == made.numel() == len(stream) and not linear_maps(module)
    ]
    first = [m for m in norms if not away(calls[m][0], stream) and torch.equal(calls[m][1], fed)]
    if not first or not all(torch.equal(calls[module][0], fed) for module in maps):
        raise Unwired("its attention does not read the residual stream through a norm alone")
    # Dropout is no norm, though what it passes on may be nearly all of the stream.
    later = [m for m in norms if m is not first[0] and not torch.equal(*calls[m])]
    attended = stream + calls[exit][1].flatten().to(stream)
    beside = [m for m in later if not away(calls[m][0], stream)]
    after = [m for m in later if away(calls[m][0], attended) <= backbone.noise]
    second, parallel = (beside or after or first)[0], bool(beside or not after)
    unit = calls[exit][0].shape[-1] // backbone.heads(layer)
    weights = {module: _weights(module, calls[module][0]) for module in (*maps, exit)}
    if any(len(weights[module]) % unit for module in maps):
        raise Unwired("its queries, keys and values differ in width")
    return Wiring(first[0], maps, exit, second, parallel, unit, weights=weights)


def _weights(module: Any, given: Tensor) -> Tensor:
    """A map with an adapter, or with quantised weights, is asked what it makes of each axis."""
    weight = module.weight
    ordinary = type(weight) is nn.Parameter and weight.dtype == given.dtype and not weight.is_meta
    if ordinary and not hasattr(module, "base_layer"):
        return weight if isinstance(module, nn.Linear) else weight.t()
    width = given.shape[-1]
    made = module(torch.eye(width + 1, width, dtype=given.dtype, device=given.device))
    return (made[:-1] - made[-1]).t()


def _find_readers(backbone: Backbone, wirings: list[Wiring]) -> None:
    """Only a value matters to a piece that stands alone, and a query to no other piece."""
    alone, within = _changed_heads(backbone, wirings, 1), _changed_heads(backbone, wirings, 4)
    for wiring, single, several in zip(wirings, alone, within, strict=True):
        kinds = np.where(several[:, 2:].any((1, 2)), "key", "query")
        kinds = np.where(single.any((1, 2)), "value", kinds)
        served, start = several.max(1), 0
        for module in wiring.maps:
            own = range(start, start := start + len(wiring.weights[module]) // wiring.unit)
            heads = [tuple(np.flatnonzero(served[i]).tolist()) for i in own]
            wiring.readers.append([*map(Reader, kinds[own].tolist(), heads)])
        each_once = all((served[kinds == kind].sum(0) == 1).all() for kind in get_args(Input))
        if not (each_once and served[:start].any(1).all()):
            raise Unwired("its heads do not each have one query, one key and one value")


def _changed_heads(backbone: Backbone, wirings: list[Wiring], length: int) -> list[np.ndarray]:
    """For each block, [run of outputs, piece, head]: what changes with that run at one piece.

    The maps' outputs are replaced by random ones, so neither weights nor other layers matter.
    """
    rng, place = np.random.default_rng(0), min(1, length - 1)
    counts = [[len(own.weights[module]) // own.unit for module in own.maps] for own in wirings]
    rows = 1 + max(map(sum, counts))

    def replace(made: Tensor, _: nn.Module, __: tuple, output: Tensor) -> Tensor:
        return to_device(made, output.device).to(output.dtype).reshape(output.shape)

    sites = [Site("head", layer + 1) for layer in range(len(wirings))]
    with ExitStack() as hooks:
        for wiring, own in zip(wirings, counts, strict=True):
            runs = np.arange(sum(own))
            made = rng.normal(0, 0.5, (1, length, len(runs), wiring.unit)).repeat(rows, 0)
            made[runs + 1, place, runs] = rng.normal(0, 0.5, (len(runs), wiring.unit))
            parts = torch.from_numpy(made).float().split(own, 2)
            for module, part in zip(wiring.maps, parts, strict=True):
                hook = in_this_thread(partial(replace, part))
                hooks.enter_context(module.register_forward_hook(hook))
        ids = torch.tensor([backbone.probe_ids(0, length)] * rows)
        found = backbone.run(ids, torch.ones_like(ids), sites).activations
    changes = ((found[site][1:] - found[site][:1]).abs().amax(3) for site in sites)
    return [(change > _SMALLEST_CHANGE).cpu().numpy() for change in changes]
