"""Fitting the temperatures of a bottleneck's heads. `heads.calibration` says what they are."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor

from udlens.bottleneck.network import ParserNetwork
from udlens.data.examples import ParserBatch
from udlens.heads import Factor
from udlens.heads.calibration import Temperatures, best_scaling, best_temperature, platt, sampled


def _brier(factor: Factor, right: Tensor, counted: Tensor, temperature: float) -> Tensor:
    return (factor.probability(temperature) - right.float()).square() * counted


@torch.no_grad()
def fit_temperatures(network: ParserNetwork, batches: Iterable[ParserBatch]) -> Temperatures:
    """The network must be in evaluation mode."""
    costs: dict[str, list[list[Callable[[float], Tensor]]]] = {}
    choices: dict[tuple[str, int], list[tuple[Factor, Tensor, Tensor]]] = {}
    for batch in batches:
        batch = batch.to(network.device)
        code, layout = network.encode(batch.inputs), batch.inputs.layout
        likeliest = network.outputs(network.bottleneck.likeliest(code), layout)
        drawn = network.outputs(network.sample(code, batch.inputs), layout)
        for i, (head, gold) in enumerate(zip(network.heads, batch.gold.answers, strict=True)):
            losses = [factor.loss for factor in head.factors(drawn[i], gold, layout)]
            costs.setdefault(sampled(head.name), []).append([*losses])
            predicted, counted = head.decode(likeliest[i], layout), head.counted(gold)
            briers: list[Callable[[float], Tensor]] = []
            for column, factor in enumerate(head.factors(likeliest[i], predicted, layout)):
                right = predicted[:, column] == gold[:, column]
                briers.append(partial(_brier, factor, right, counted))
                choices.setdefault((head.name, column), []).append((factor, right, counted))
                counted = counted & right  # the next factor is conditional on this one
            costs.setdefault(head.name, []).append(briers)
    temperatures = {
        key: [best_temperature(factor) for factor in zip(*by_batch, strict=True)]
        for key, by_batch in costs.items()
    }
    for (name, column), parts in choices.items():
        heat = temperatures[name][column]
        probability = torch.cat([factor.probability(heat)[kept] for factor, _, kept in parts])
        truth = torch.cat([right[kept] for _, right, kept in parts])
        temperatures.setdefault(platt(name), []).extend(best_scaling(probability, truth))
    return temperatures
