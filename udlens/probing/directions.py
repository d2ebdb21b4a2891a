"""Each layer's whitened directions for each target, from one pass over train for each layer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import EVALUATION_WORDS, length_batches
from udlens.probing.examples import LensExamples
from udlens.probing.network import ModelProbes
from udlens.probing.whitening import Moments, Whitening
from udlens.store.vectors import StoredVectors

#: From the numbers of some words to their scaled vectors, [word, unit].
_Read = Callable[[np.ndarray], Tensor]


class Directions(NamedTuple):
    layers: Tensor  # [layer, unit, direction]
    types: Tensor  # [feature, direction]

    def give_to(self, probes: ModelProbes) -> None:
        probes.linear.tokens.directions.copy_(self.layers)
        probes.linear.types.directions.copy_(self.types)


@torch.no_grad()
def fit_directions(
    probes: ModelProbes,
    cache: StoredVectors,
    train: LensExamples,
    some: Sequence[int],
    held_out: Sequence[int],
) -> tuple[Directions, Directions]:
    """Those of `some` sentences, and those of all. `held_out` chooses the shrinkage for both."""
    linear, device = probes.linear, probes.linear.owners.device
    rest = sorted({*range(len(train.lengths))} - {*some, *held_out})

    def moments(read: _Read, ids: list[int]) -> Moments:
        words, answers = train.answers(ids, device)
        vectors, pairs = read(words), [*zip(probes.readouts, answers, strict=True)]
        covariates = [readout.covariates(gold) for readout, gold in pairs]
        return Moments.of(vectors, covariates, [r.partners(vectors, gold) for r, gold in pairs])

    def fitted(read: _Read, counts: Sequence[int]) -> Tensor:
        """[some or all, unit, direction]."""

        def over(ids: Sequence[int], start: Moments | None = None) -> Moments:
            by_length = sorted(ids, key=train.lengths.__getitem__)
            batches = length_batches(train.lengths, EVALUATION_WORDS, by_length)
            start = start or moments(read, batches.pop())
            return sum(map(partial(moments, read), batches), start)

        trial, held = Whitening(over(some)), over(held_out)
        ridges = [trial.best_ridge(target, held) for target in range(len(counts))]
        fits = trial, Whitening(over(rest, trial.moments + held))
        each = [[*map(own.directions, range(len(counts)), ridges, counts)] for own in fits]
        return torch.stack([torch.cat(own, dim=1) for own in each])

    def read_layer(place: int, words: np.ndarray) -> Tensor:
        return linear.tokens(cache.tokens.rows(words, place).to(device), place)

    def read_types(words: np.ndarray) -> Tensor:
        return linear.types(cache.types.rows(cache.type_ids[words]).to(device))

    places = range(len(linear.alone))
    layers = torch.stack([fitted(partial(read_layer, i), linear.tokens.counts) for i in places], 1)
    types = fitted(read_types, linear.types.counts)
    return Directions(layers[0], types[0]), Directions(layers[1], types[1])
