"""Each layer's whitened directions for each target, from one pass over train for each layer."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import length_batches
from udlens._util.transfers import to_device
from udlens.heads.readouts import Readout
from udlens.probing.examples import LensExamples
from udlens.probing.network import ModelProbes
from udlens.probing.whitening import Moments, Whitening
from udlens.store.vectors import StoredVectors

#: More would keep a GPU no busier, and their sums in float32 would be less exact.
_WORDS_AT_ONCE = 4000
#: From the numbers of some words to their scaled vectors, [word, unit].
_Read = Callable[[np.ndarray], Tensor]


class Directions(NamedTuple):
    layers: Tensor  # [layer, unit, direction]
    types: Tensor  # [feature, direction]

    def give_to(self, probes: ModelProbes) -> None:
        probes.linear.tokens.directions.copy_(self.layers)
        probes.linear.types.directions.copy_(self.types)


class _Pairs(NamedTuple):
    """Many words share a partner, so they are summed before they are multiplied by it."""

    partners: Tensor  # [partner]: places among the words
    #: [word]: 0 if it has no partner, and otherwise 1 more than its partner's number.
    groups: Tensor

    @classmethod
    def of(cls, partners: Tensor, device: torch.device) -> "_Pairs":
        distinct, groups = np.unique(np.append(partners.numpy(), -1), return_inverse=True)
        return cls(to_device(distinct[1:], device), to_device(groups[:-1], device))

    def sides(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        sums = vectors.new_zeros(1 + len(self.partners), vectors.shape[1])
        return sums.index_add_(0, self.groups, vectors)[1:], vectors.index_select(0, self.partners)


class _Batch:
    """What every layer's moments need to know of some sentences."""

    def __init__(
        self, readouts: Sequence[Readout], train: LensExamples, ids: list[int], device: torch.device
    ) -> None:
        self.words, answers = train.answers(ids, torch.device("cpu"))
        self.targets = [*zip(readouts, train.answers(ids, device)[1], strict=True)]
        self.pairs = {
            target: _Pairs.of(partners, device)
            for target, (readout, gold) in enumerate(zip(readouts, answers, strict=True))
            if (partners := readout.partners(gold)) is not None
        }

    def moments(self, read: _Read) -> Moments:
        vectors = read(self.words)
        covariates = [readout.covariates(gold) for readout, gold in self.targets]
        sides = {target: pairs.sides(vectors) for target, pairs in self.pairs.items()}
        return Moments.of(vectors, covariates, sides)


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

    def batches(ids: Iterable[int]) -> list[_Batch]:
        by_length = sorted(ids, key=train.lengths.__getitem__)
        parts = length_batches(train.lengths, _WORDS_AT_ONCE, by_length)
        return [_Batch(probes.readouts, train, own, device) for own in parts]

    rest = {*range(len(train.lengths))} - {*some, *held_out}
    of_some, of_held_out, of_rest = map(batches, (some, held_out, rest))

    def fitted(read: _Read, counts: Sequence[int]) -> Tensor:
        """[some or all, unit, direction]."""

        def over(own: list[_Batch], *start: Moments) -> Moments:
            return reduce(Moments.__add__, chain(start, (batch.moments(read) for batch in own)))

        def directions(moments: Moments) -> Tensor:
            each = map(Whitening(moments).directions, range(len(counts)), ridges, counts)
            return torch.cat([*each], dim=1)

        trial, held = over(of_some), over(of_held_out)
        ridges = Whitening(trial).best_ridges(held)
        return torch.stack([directions(trial), directions(over(of_rest, trial, held))])

    def read_layer(place: int, words: np.ndarray) -> Tensor:
        return linear.tokens(to_device(cache.tokens.rows(words, place), device), place)

    def read_types(words: np.ndarray) -> Tensor:
        return linear.types(to_device(cache.types.rows(cache.type_ids[words]), device))

    places = range(len(linear.alone))
    layers = torch.stack([fitted(partial(read_layer, i), linear.tokens.counts) for i in places], 1)
    types = fitted(read_types, linear.types.counts)
    return Directions(layers[0], types[0]), Directions(layers[1], types[1])
