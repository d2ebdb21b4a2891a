"""Words that have one vector between them, as those of a fused token do in the whole text.

Nothing in such a vector says which of them is meant, so each is also given its own type vector.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from udlens._util.tables import numbered
from udlens._util.transfers import to_device
from udlens.data.examples import ParserInput
from udlens.embeddings.source import EmbeddingSource, clipped
from udlens.store.joined import Vectors
from udlens.store.rows import as_stored

#: A smaller share of train's words is too little to learn from.
_MANY = 0.03
_COUNTED_WORDS = 10_000
#: A GPU may round equal vectors differently.
_TOLERANCE = 1e-3


def shared(vectors: Tensor, form_ids: Tensor, continuing: Tensor | bool = True) -> Tensor:
    """[word]: whether a neighbour has the same vector and another form.

    `continuing` says of each word but the first whether it is in the sentence of the one before.
    """
    vectors = vectors.detach().float()
    same = (vectors[1:] - vectors[:-1]).norm(dim=1) <= _TOLERANCE * vectors[1:].norm(dim=1)
    pairs = same & (form_ids[1:] != form_ids[:-1]) & continuing
    return pad(pairs, (1, 0)) | pad(pairs, (0, 1))


def many_shared(train: Vectors, treebanks: Iterable[int]) -> bool:
    """Whether that holds of many words in any of the treebanks, given their numbers of words."""
    for words in np.split(np.arange(len(train.type_ids)), np.cumsum([*treebanks])[:-1]):
        counted = words[:_COUNTED_WORDS]
        form_ids = to_device(train.type_ids[counted], train.tokens.device)
        found = shared(train.tokens.rows(counted), form_ids)
        if found.float().mean() > _MANY:
            return True
    return False


@torch.no_grad()
def with_types(batch: ParserInput, source: EmbeddingSource) -> ParserInput:
    """A batch whose vectors are not from the store, with the type vectors that it would give."""
    forms, ids = numbered(form for words in batch.sentences for form in words)
    types, device = as_stored(clipped(source, source.type_vectors(forms))), batch.words.device
    return replace(batch, types=to_device(types, device), form_ids=to_device(np.array(ids), device))


def told_apart(tokens: Tensor, types: Tensor, alike: Tensor) -> Tensor:
    """Standardised vectors [word, feature], with the type's added for the words that are `alike`.

    The sum keeps their variance. A type's vector is repeated to fill the width, as for bands.
    """
    widened = types[:, torch.arange(tokens.shape[1], device=types.device) % types.shape[1]]
    return torch.where(alike[:, None], (tokens + widened) / math.sqrt(2), tokens)
