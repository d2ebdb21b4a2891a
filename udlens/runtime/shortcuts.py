"""What a language model allows, found by trying it on a short text.

A shortcut is taken only if the logits stay as they are without it. Otherwise the model is run the
plain way, which gives the same figures more slowly.
"""

import inspect
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import is_out_of_memory
from udlens.runtime import head
from udlens.runtime.backbone import Backbone
from udlens.runtime.blocks import convolves
from udlens.runtime.configs import is_decoder
from udlens.runtime.context import read_context, tree_logits
from udlens.runtime.packing import Layout
from udlens.runtime.sites import Site
from udlens.runtime.texts import Texts

#: The most nodes in a row, with its context.
_TREE_SIZE = 1024
_TRIED_PIECES = 2000
#: A mask that is given piece by piece replaces the one that these would make.
_WINDOWS = ("sliding_window", "window_size", "attention_chunk_size", "attention_window_size")
#: Flash attention indexes out of bounds with a tree's mask, and on a GPU no `except` undoes that.
_TAKING_ANY_MASK = ("eager", "sdpa")


def _logits(
    backbone: Backbone, ids: list[int], mask: Tensor | None = None, **more: object
) -> Tensor:
    mask = torch.ones(1, len(ids), dtype=torch.long) if mask is None else mask
    logits = backbone.run(torch.tensor([ids]), mask, logits=True, **more).logits  # type: ignore[arg-type]
    assert logits is not None
    return logits[0]


def _alike(first: Tensor, second: Tensor, tolerance: float) -> bool:
    return bool((first - second).abs().max() <= tolerance * first.abs().max())


def _works(trial: Callable[[], bool]) -> bool:
    try:
        with torch.no_grad():
            return trial()
    except Exception as error:  # each architecture objects in its own way
        if is_out_of_memory(error):
            raise
        return False


def sees_ahead(backbone: Backbone) -> bool:
    """Whether later pieces reach the logits of earlier ones."""
    if type(backbone.model).__name__.endswith("ForMaskedLM"):
        return True
    start, decoder = backbone.probe_ids(0), is_decoder(backbone.model.config)
    first, again, other = (
        _logits(backbone, start + backbone.probe_ids(i))[: len(start)] for i in (20, 20, 40)
    )
    if not _alike(first, again, backbone.rounding):  # a hook adds noise, so no trial can tell
        return not decoder
    return not _alike(first, other, backbone.noise if decoder else 8 * backbone.rounding)


def tree_size(backbone: Backbone) -> int:
    """The most pieces in a row of several texts, or 0 if the decoder cannot take one."""
    size, config = _TREE_SIZE, backbone.text.config
    for name in _WINDOWS:
        window = getattr(config, name, None)
        size = min(size, window) if isinstance(window, int) and window > 0 else size

    def trial() -> bool:
        start, last = backbone.probe_ids(0, 3), backbone.probe_ids(40, 3)
        texts, both = Texts.of([(0, 0, 0, 1, 1, 1, 1, 1), (0, 0, 0, 2, 2, 2)]), np.arange(2)
        mask = Layout(texts, both, both, _TREE_SIZE).batch([0]).mask(backbone.device)
        first, second = (
            _logits(backbone, start + backbone.probe_ids(i, 5) + last, mask)[-3:] for i in (10, 20)
        )
        alone = _logits(backbone, start + last)[-3:]
        return _alike(first, second, 8 * backbone.rounding) and _alike(alone, first, backbone.noise)

    # What sees how long its row is, as a hook on the last piece does, would see a tree's length.
    by_piece = backbone.batching == "any" and not convolves(backbone.text)
    suits = by_piece and config._attn_implementation in _TAKING_ANY_MASK
    return size if suits and _takes_positions(backbone) and _works(trial) else 0


def _takes_positions(backbone: Backbone) -> bool:
    """Whether it heeds the positions that it is given, and its own count from 0.

    The passes have one shape, since in half precision the noise between two would hide both faults.
    """
    ids = backbone.probe_ids(0)

    def trial() -> bool:
        places = torch.arange(len(ids), device=backbone.device)[None]
        counted, spread = (_logits(backbone, ids, position_ids=n * places) for n in (1, 2))
        own = _logits(backbone, ids)
        return _alike(own, counted, 8 * backbone.rounding) and not torch.equal(counted, spread)

    return "position_ids" in inspect.signature(backbone.model.forward).parameters and _works(trial)


def can_skip(backbone: Backbone) -> bool:
    """Whether the residual stream is all that a block hands on to the later ones."""
    ids, site = backbone.probe_ids(0), Site("residual", max(1, backbone.depth - 1))

    def trial() -> bool:
        mask = torch.ones(1, len(ids), dtype=torch.long)
        states = backbone.run(torch.tensor([ids]), mask, [site]).activations[site]
        # Another text runs last, in case a block keeps something from one pass to the next.
        expected, _ = (_logits(backbone, text) for text in (ids, backbone.probe_ids(20)))
        resumed = _logits(backbone, ids, edits={site: lambda _: states}, skipped=site.layer)
        return _alike(expected, resumed, 1e-5)

    return _works(trial)


def is_bypassed(backbone: Backbone, layer: int) -> bool:
    """Whether a text reaches the logits by any other way than the residual stream at this layer."""
    site, texts = Site("residual", layer), [backbone.probe_ids(i) for i in (0, 20)]
    ids = torch.tensor(texts[:1])
    states = backbone.run(ids, torch.ones_like(ids), [site]).activations[site]
    own, again, other = (
        _logits(backbone, texts[i], edits={site: lambda _: states}) for i in (0, 0, 1)
    )
    # With the same vectors even experts round alike, so only chance, such as the order of a GPU's
    # sums, may part the two. A piece that the model rules out has no difference.
    chance, leak = ((own - logits).nan_to_num().abs().max() for logits in (again, other))
    return bool(leak > 8 * chance + 1e-5 * own.abs().median())


def context_bytes(backbone: Backbone) -> int:
    """What a piece's keys and values take, or 0 if the decoder cannot be given them."""
    text, device, sizes = backbone.probe_ids(0), backbone.device, list[int]()

    def trial() -> bool:
        ids = torch.tensor([text], device=device)
        mask = torch.ones(1, len(text), len(text), dtype=torch.bool, device=device).tril()
        context, first = read_context(backbone, ids, mask), np.arange(2)[None]
        sizes.extend(part[0].nbytes for block in context for part in block)
        found = tree_logits(
            backbone, ids[:, 2:], mask[:, 2:], np.array([1, 4]), {}, 0, context, first
        )
        assert found is not None
        return _alike(_logits(backbone, text)[3::3], found, backbone.noise)

    return sum(sizes) if _works(trial) else 0


def can_narrow(backbone: Backbone) -> bool:
    """Whether the head can give the logits of a few pieces alone."""
    ids = backbone.probe_ids(0)

    def trial() -> bool:
        every = _logits(backbone, ids)
        count = every.shape[1]
        pieces = torch.arange(count - 1, 0, -1 - count // _TRIED_PIECES, device=every.device)
        with head.only(backbone.model, pieces):
            return _alike(every[:, pieces], _logits(backbone, ids), 1e-5)

    return _works(trial)
