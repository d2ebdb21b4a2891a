"""What is settled before the probes train: the frozen word probe, and each probe's regularisation.

One regulariser cannot suit layers of every width. So trial probes are trained on some of train, and
for each probe and target the rest of train chooses among them. Dev has no part in this.

A trial reads its input at some length, and in one of three views. A model's own axes are often
good ones, so one view has all units, and one only those whose mean differs among the target's
labels. The third has the whitened directions, which are the same on any axes.
"""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.batching import length_batches
from udlens._util.devices import at_once, own_random_state
from udlens._util.transfers import to_device
from udlens.probing.directions import fit_directions
from udlens.probing.examples import LensExamples
from udlens.probing.layers import Gains, LayerProbes, WordProbes
from udlens.probing.network import LensNetwork
from udlens.probing.scores import scaled_losses
from udlens.probing.selection import unit_gains
from udlens.store.vectors import StoredVectors

log = logging.getLogger(__name__)

HELD_OUT = 0.2
#: Of each weight in training: itself, its gradient, Adam's two, and three for its gain.
_COPIES = 7


class View(IntEnum):
    ALL = 0
    SELECTED = 1
    WHITENED = 2


class Regulariser(NamedTuple):
    """The length of the input, what it consists of, and the share of the word probe."""

    length: float
    view: View
    word_share: float = 0.0


#: The first wins a tie. The word probe is overconfident on train, so a whole share is seldom best.
REGULARISERS = (
    Regulariser(1, View.SELECTED, 0.35),
    Regulariser(0.5, View.SELECTED, 1),
    Regulariser(2, View.SELECTED, 0.7),
    Regulariser(1, View.ALL, 0.5),
    Regulariser(1, View.WHITENED, 0.35),
    Regulariser(0.5, View.WHITENED, 1),
)
WORD_REGULARISERS = (
    *(
        Regulariser(length, view)
        for view in (View.SELECTED, View.ALL)
        for length in (1, 0.25, 0.5, 2)
    ),
    *(Regulariser(length, View.WHITENED) for length in (1, 0.5)),
)
_NO_CORRECTION = Regulariser(0, View.ALL, 1)

#: Trains a network on some sentences of train.
Fit = Callable[[LensNetwork, Sequence[int]], None]


class _Views(NamedTuple):
    """One model's gains at a length of 1, in each view."""

    layers: Tensor  # [view, layer, feature, target]
    #: [view, 1, feature, target], for the type vector in the place of a layer, and selected alike.
    types: Tensor
    #: The same for the word probe, to which a form's repeats are no further evidence.
    forms: Tensor

    @classmethod
    def of(
        cls, linear: LayerProbes, cache: StoredVectors, labels: np.ndarray, words: np.ndarray
    ) -> "_Views":
        device = linear.owners.device

        def read(ids: np.ndarray) -> Tensor:
            return linear.tokens(to_device(cache.tokens.rows(ids), device))

        def read_types(ids: np.ndarray) -> Tensor:
            return linear.types(to_device(cache.types.rows(cache.type_ids[ids]), device))[None]

        def by_form(target: int) -> Tensor:
            pairs = np.column_stack([cache.type_ids[words], labels[words, target]])
            distinct = words[np.unique(pairs, axis=0, return_index=True)[1]]
            return unit_gains(
                read_types, linear.types.blocks(distinct, device), labels[:, [target]]
            )

        layers = unit_gains(read, linear.tokens.blocks(words, device), labels)
        types = unit_gains(read_types, linear.types.blocks(words, device), labels)
        forms = torch.cat([*map(by_form, range(labels.shape[1]))], dim=2)
        return cls(
            _views(layers, linear.tokens.counts),
            _views(types, linear.types.counts),
            _views(forms, linear.types.counts),
        )

    @property
    def select(self) -> bool:
        """Whether the selected units are fewer than all."""
        return any(not own[View.SELECTED].equal(own[View.ALL]) for own in (self.layers, self.types))

    def chosen(self, trials: Sequence[Regulariser], choice: Tensor) -> Gains:
        """For `choice` [probe, target] among the trials."""
        views = (self.layers, self.layers, self.types)
        choices = choice.split([own.shape[1] for own in views])
        alone, joint, again = map(partial(_picked, trials), choices, views)
        return Gains(alone[0], joint[0], again[0][0], torch.cat([joint[1], again[1]]))


def _views(selected: Tensor, counts: Sequence[int]) -> Tensor:
    """From the gains of the selected units [probe, unit, target], and each target's directions."""
    probes, units, targets = selected.shape
    views = selected.new_zeros(len(View), probes, units + sum(counts), targets)
    owners = torch.eye(targets).repeat_interleave(torch.tensor(counts), dim=0)
    views[View.ALL, :, :units] = 1
    views[View.SELECTED, :, :units] = selected
    views[View.WHITENED, :, units:] = to_device(owners, selected.device)
    return views


def _picked(trials: Sequence[Regulariser], choice: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
    """The gains [probe, feature, target] and the word shares, for `choice` [probe, target]."""
    table = torch.tensor(trials, dtype=views.dtype)[choice]
    length, view, share = to_device(table, views.device).unbind(2)
    return length[:, None] * views.take_along_dim(view.long()[None, :, None], 0)[0], share


@torch.no_grad()
def _losses(network: LensNetwork, train: LensExamples, ids: list[int], trials: int = 1) -> Tensor:
    """[model, probe, target] on some sentences, each choice at its best logit scale."""
    by_length, device = sorted(ids, key=train.lengths.__getitem__), network.device
    with_layers = isinstance(network.trained.linear, LayerProbes)
    parts = length_batches(train.lengths, network.evaluation_words // trials, by_length)
    batches = (train.batch(own, with_layers).to(device) for own in parts)
    sums = torch.stack([scaled_losses(network(batch)).sum(-1) for batch in batches]).cpu().double()
    owners = [[float(owner == target) for target in network.labels] for owner in network.choices]
    return sums.sum(0).amin(-1).transpose(1, 2) @ torch.tensor(owners).double()


def _with_probes(network: LensNetwork, linears: Sequence[nn.Module]) -> LensNetwork:
    """A copy that has these in the place of each model's linear probes."""
    pairs = zip(network.models, linears, strict=True)
    return copy.deepcopy(network, {id(probes.linear): linear for probes, linear in pairs})


def _word_probes(
    network: LensNetwork, gains: Sequence[_Views], choices: Tensor, fit: Fit, ids: Sequence[int]
) -> tuple[LensNetwork, list[Tensor]]:
    """A trained copy with word probes only, as `choices` [model, probe, target] regularise them."""
    linears = [
        WordProbes(probes.spread, _picked(WORD_REGULARISERS, choice, own.forms)[0], probes.linear)
        for probes, own, choice in zip(network.models, gains, choices, strict=True)
    ]
    fit(words := _with_probes(network, linears), ids)
    return words, [linear.on_types().detach() for linear in linears]


def _split(lengths: Sequence[int], most: int) -> tuple[list[int], list[int]]:
    """Random sentences of about `most` words: those to train on, and those held out."""
    order = np.random.default_rng(0).permutation(len(lengths))
    order = order[: max(2, np.searchsorted(np.cumsum(np.take(lengths, order)), most, "right"))]
    held = max(1, round(HELD_OUT * len(order)))
    return sorted(order[held:].tolist() or [0]), sorted(order[:held].tolist())


def _together(network: LensNetwork, trials: Sequence[Regulariser]) -> Iterator[list[Regulariser]]:
    """Runs of trials that read the same features, as long as memory allows. Any give the same."""
    linear = network.trained.linear
    for whitened, group in groupby(trials, lambda trial: trial.view == View.WHITENED):
        features = sum(linear.tokens.counts) if whitened else linear.tokens.units
        weights = 2 * len(network.models) * features * linear.alone[:, 0].nbytes
        alike, size = [*group], at_once(_COPIES * weights, network.device, cpu_bytes=2**29)
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _layer_choices(
    network: LensNetwork,
    gains: Sequence[_Views],
    words: Sequence[Tensor],
    word_loss: Tensor,
    score: Callable[[LensNetwork, int], Tensor],
) -> tuple[list[Regulariser], Tensor]:
    """What there is to choose from, and the choice [model, probe, target].

    A joint probe may also be the layer's own probe, or the word probe with no correction. So on
    held-out train it does no worse than either.
    """
    selects = any(own.select for own in gains)
    trials = [trial for trial in REGULARISERS if trial.view != View.ALL or selects]
    losses: list[Tensor] = []
    every = torch.zeros(network.logit_scale.shape[2], len(network.labels), dtype=torch.long)
    for group in _together(network, trials):
        linears = [
            probes.linear.side_by_side(word[None], [own.chosen([trial], every) for trial in group])
            for probes, own, word in zip(network.models, gains, words, strict=True)
        ]
        losses += score(_with_probes(network, linears), len(group)).chunk(len(group), dim=1)
    trained, layers = torch.stack(losses), len(network.sizes.layers)
    as_alone, as_word = torch.full_like(trained, torch.inf), torch.full_like(trained[:1], torch.inf)
    as_alone[:, :, layers:-1], as_word[:, :, layers:] = trained[:, :, :layers], word_loss[:, None]
    trials += [*(trial._replace(word_share=0) for trial in trials), _NO_CORRECTION]
    return trials, torch.cat([trained, as_alone, as_word]).argmin(0)


def tune(network: LensNetwork, train: LensExamples, fit: Fit, seed: int) -> None:
    """Fit the word probe and set the gains, for probes that will train as `fit` does.

    Probes that were tuned before keep their gains and directions, which their weights suit.
    """
    if not network.settings.tuning_words:
        return
    log.info("Choosing how each probe is regularised")
    everything = range(len(train.lengths))
    some, held_out = _split(train.lengths, network.settings.tuning_words)
    owner = np.repeat(everything, train.lengths)

    def score(pilot: LensNetwork, trials: int) -> Tensor:
        fit(pilot, some)
        return _losses(pilot, train, held_out, trials)

    def gains_on(ids: Sequence[int]) -> list[_Views]:
        words = np.flatnonzero(np.isin(owner, ids))
        pairs = zip(network.models, train.caches, strict=False)
        return [_Views.of(probes.linear, cache, train.labels, words) for probes, cache in pairs]

    with own_random_state(seed, network.device):
        trial_gains, gains = gains_on(some), gains_on(everything)
        untuned = not network.trained.linear.word.any()
        pairs = zip(network.models, train.caches, strict=False) if untuned else ()
        directions = [(p, fit_directions(p, cache, train, some, held_out)) for p, cache in pairs]
        for probes, (of_some, _) in directions:
            of_some.give_to(probes)
        shape = (len(gains), len(WORD_REGULARISERS), len(network.labels))
        each = torch.arange(len(WORD_REGULARISERS))[:, None].expand(shape)
        pilot, candidates = _word_probes(network, trial_gains, each, fit, some)
        word_loss, word_choice = _losses(pilot, train, held_out).min(1)
        if untuned:
            owners = network.trained.linear.owners
            picks = to_device(torch.eye(len(WORD_REGULARISERS))[:, word_choice], owners.device)
            best = [
                (weights * (pick @ owners)[:, None]).sum(0)
                for weights, pick in zip(candidates, picks.unbind(1), strict=True)
            ]
            trials, choices = _layer_choices(network, trial_gains, best, word_loss, score)
            for probes, own, choice in zip(network.models, gains, choices, strict=True):
                probes.linear.regularise(own.chosen(trials, choice))
        for probes, (_, of_all) in directions:
            of_all.give_to(probes)
        _, words = _word_probes(network, gains, word_choice[:, None], fit, everything)
    for probes, word in zip(network.models, words, strict=True):
        probes.linear.word.copy_(word)
