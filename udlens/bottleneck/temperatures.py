"""Fitting the temperatures of a bottleneck's heads. `heads.calibration` says what they are."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from udlens._util.staggering import Job, staggered
from udlens._util.transfers import to_host
from udlens.bottleneck.network import ParserNetwork
from udlens.data.examples import ParserBatch
from udlens.heads import Factor
from udlens.heads.calibration import Temperatures, best_scaling, best_temperature, platt, sampled
from udlens.networks.matrix_tree import checked_later


class _Verdicts(NamedTuple):
    """One factor of one head, on a batch."""

    #: For the gold answer from drawn tags, and for the predicted one from the likeliest.
    gold: Factor
    predicted: Factor
    right: Tensor  # [word]
    counted: Tensor

    def brier(self, temperature: float) -> Tensor:
        gaps = self.predicted.probability(temperature) - self.right.float()
        return gaps.square() * self.counted

    def on_words(self, temperature: float) -> Tensor:
        """[3, word]: the probability, whether it is right, and whether it counts."""
        return torch.stack([self.predicted.probability(temperature), self.right, self.counted])


@torch.no_grad()
def fit_temperatures(network: ParserNetwork, batches: Iterable[ParserBatch]) -> Temperatures:
    """The network must be in evaluation mode."""
    by_batch = staggered(map(partial(_judge, network), batches))
    searches: list[Job[Temperatures]] = []
    for name, column in by_batch[0]:
        parts = [verdicts[name, column] for verdicts in by_batch]
        searches += [_for_losses(name, parts), _for_confidences(name, parts)]
    temperatures: Temperatures = defaultdict(list)
    for found in staggered(searches):
        for key, values in found.items():
            temperatures[key] += values
    return dict(temperatures)


def _judge(network: ParserNetwork, batch: ParserBatch) -> Job[dict[tuple[str, int], _Verdicts]]:
    """By the head's name and the factor's number."""
    batch = batch.to(network.device)
    code, layout = network.encode(batch.inputs), batch.inputs.layout
    likeliest = drawn = network.outputs(network.bottleneck.likeliest(code), layout, decoded=True)
    if network.variational is not None:
        drawn = network.outputs(network.sample(code, batch.inputs), layout)
    yield
    verdicts = {}
    for i, (head, gold) in enumerate(zip(network.heads, batch.gold.answers, strict=True)):
        predicted, counted = head.decode(likeliest[i], layout), head.counted(gold)
        both = head.factors(drawn[i], gold, layout), head.factors(likeliest[i], predicted, layout)
        for column, (of_gold, of_predicted) in enumerate(zip(*both, strict=True)):
            right = predicted[:, column] == gold[:, column]
            verdicts[head.name, column] = _Verdicts(of_gold, of_predicted, right, counted)
            counted = counted & right  # the next factor is conditional on this one
    return verdicts


def _for_losses(name: str, parts: list[_Verdicts]) -> Job[Temperatures]:
    heat = yield from best_temperature([part.gold.loss for part in parts])
    return {sampled(name): [heat]}


def _for_confidences(name: str, parts: list[_Verdicts]) -> Job[Temperatures]:
    heat = yield from best_temperature([part.brier for part in parts])
    words = yield from checked_later(
        lambda: to_host(torch.cat([part.on_words(heat) for part in parts], dim=1))
    )
    probability, right, counted = words()
    kept = counted.bool()
    return {name: [heat], platt(name): best_scaling(probability[kept], right[kept].bool())}
