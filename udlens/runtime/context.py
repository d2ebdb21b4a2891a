"""A decoder's passes in which some pieces are there only as keys and values for the others.

An edit changes nothing before it, so those pieces' keys and values are kept from one plain pass.
And the top block's other work at a piece matters only if that piece predicts something. Both go
through the cache that a model takes when it generates text.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.runtime.backbone import Backbone
from udlens.runtime.hooks import Edit, Enough
from udlens.runtime.sites import Site

#: For each block, its keys and its values, as [piece, head, unit].
Context = list[tuple[Tensor, ...]]
#: From a block's number and its keys and values, [row, head, node, unit], to those it attends to.
Update = Callable[[int, Sequence[Tensor]], Sequence[Tensor]]


def _through(backbone: Backbone, update: Update) -> dict[str, Any]:
    """The argument with which a model hands its keys and values to `update`."""
    from transformers import DynamicCache

    cache: Any = DynamicCache()
    cache.update = lambda keys, values, block, *_, **__: update(block, (keys, values))
    named = inspect.signature(backbone.text.forward).parameters
    return {"cache" if "cache" in named else "past_key_values": cache}


def read_context(backbone: Backbone, ids: Tensor, mask: Tensor) -> Context:
    """With the flattened `ids` as its pieces."""
    found: Context = []

    def keep(block: int, pair: Sequence[Tensor]) -> Sequence[Tensor]:
        found.append(tuple(part.transpose(1, 2).flatten(0, 1) for part in pair))
        if block == backbone.depth - 1:
            raise Enough
        return pair

    backbone.run(ids, mask, [Site("residual", backbone.depth)], **_through(backbone, keep))
    return found


def _extended(context: Context, known: Tensor, block: int, pair: Sequence[Tensor]) -> list[Tensor]:
    before = (part[known.to(part.device)].transpose(1, 2) for part in context[block])
    return [torch.cat(two, dim=2) for two in zip(before, pair, strict=True)]


def after_context(backbone: Backbone, context: Context, pieces: np.ndarray) -> dict[str, Any]:
    """The argument with which each row sees these pieces of the context, [row, node], first."""
    return _through(backbone, partial(_extended, context, to_device(pieces, backbone.device)))


def tree_logits(
    backbone: Backbone,
    ids: Tensor,
    mask: Tensor,
    slots: np.ndarray,
    edits: Mapping[Site, Edit],
    skipped: int,
    context: Context | None,
    pieces: np.ndarray,
) -> Tensor | None:
    """[slot, symbol], at these rising places in the flattened `ids`.

    `pieces`, [row, node], are those of the context that stand before each row in `mask`.
    """
    device, depth, width = backbone.device, backbone.depth, ids.shape[1]
    known, top = to_device(pieces, device), list[Tensor]()
    splits = 2 * len(slots) < ids.numel() and all(site.layer < depth for site in edits)

    def extend(block: int, pair: Sequence[Tensor]) -> Sequence[Tensor]:
        if context and pieces.size:
            pair = _extended(context, known, block, pair)
        if splits and block == depth - 1:
            top.extend(pair)
            raise Enough
        return pair

    options = {"edits": edits, "skipped": skipped, **_through(backbone, extend)}
    if not splits:
        return backbone.run(ids, mask, logits=to_device(slots, device), **options).logits
    below = Site("residual", depth - 1)
    states = backbone.run(ids, mask, [below, Site("residual", depth)], **options).activations[below]
    # Some models take the nodes that run for the last ones, so padding goes on the left.
    rows = slots // width
    counts = np.bincount(rows, minlength=len(ids))
    narrow = np.arange(len(slots)) + np.cumsum(counts.max() - counts)[rows]
    chosen = np.repeat(np.arange(len(ids)) * width, counts.max())
    chosen[narrow] = slots
    taken = to_device(chosen.reshape(len(ids), -1), device)
    ids, mask, states = (whole.flatten(0, 1)[taken] for whole in (ids, mask, states))
    options = {"edits": {below: lambda _: states}, "skipped": below.layer}
    options |= _through(backbone, lambda *_: top)
    return backbone.run(ids, mask, logits=to_device(narrow, device), **options).logits
