"""A model's loss when a site passes on only what a dictionary keeps of each vector."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from udlens._util.tables import Row
from udlens.dictionaries.dictionary import Dictionary, slices
from udlens.runtime.hooks import Edit
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.sites import Site
from udlens.runtime.texts import Queries, Texts
from udlens.stats.spans import Span
from udlens.text.pieces import Pieces

_LOSSES = ("loss", "loss_spliced", "loss_mean")
_RECOVERED = ("loss_recovered", "loss_recovered_low", "loss_recovered_high")
_MASKED = 0.15


def _asked(model: LanguageModel, cuts: Sequence[Pieces]) -> tuple[Texts, Queries]:
    """A decoder predicts every piece, and a masked model some, as in their training."""
    rng, texts, queries = np.random.default_rng(0), [], []
    for number, cut in enumerate(cuts):
        pieces = cut.ids[: model.longest]
        ids = np.array([*model.prefix, *pieces, *model.suffix])
        places = len(model.prefix) + np.arange(len(pieces))
        if model.masked:
            places = np.sort(rng.choice(places, math.ceil(_MASKED * len(places)), replace=False))
        predicting = (places if model.masked else places - 1).tolist()
        queries.append((number, tuple(zip(predicting, ids[places].tolist(), strict=True)), ()))
        if model.masked:
            ids[places] = model.transformer.tokenizer.mask_token_id
        texts.append(ids.tolist())
    return Texts.of(texts), Queries.of(queries)


def _on_words(change: Edit, variants: Tensor) -> Edit:
    """Special pieces stay as they are, since few dictionaries are trained on them."""

    def edit(own: Tensor) -> Tensor:
        vectors = own.flatten(2).flatten(0, 1)
        return change(vectors).where(variants.reshape(-1, 1) >= 0, vectors).view_as(own)

    return edit


def loss_columns(
    model: LanguageModel | None,
    cuts: Sequence[Pieces],
    dictionary: Dictionary,
    site: Site,
    size: int,
    mean: Tensor,
) -> Row:
    """In nats a piece: as it is, with the dictionary, and with the site's `mean` for each piece."""
    if model is None:
        return dict.fromkeys((*_LOSSES, *_RECOVERED), math.nan)

    def spliced(vectors: Tensor) -> Tensor:
        parts = slices(vectors, size)
        return torch.cat([dictionary.decode(dictionary.encode(own), own) for own in parts])

    texts, queries = _asked(model, cuts)
    paused = model.pause(texts, site.layer if site.kind == "residual" else site.layer - 1)
    edits = [{}, *({site: partial(_on_words, own)} for own in (spliced, mean.expand_as))]
    found = model.fetch(torch.stack([model.resume(paused, queries, edits=own) for own in edits]))
    losses = dict(zip(_LOSSES, (-found.sum(1) / queries.counts.sum()).tolist(), strict=True))
    span = Span(found[0], found[2], range(len(texts)))
    recovered = span.columns("loss_recovered", found[1] - found[2])
    matters = span.is_clear and losses["loss_mean"] > losses["loss"]
    return losses | (recovered if matters else dict.fromkeys(_RECOVERED, math.nan))
