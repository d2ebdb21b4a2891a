"""Whether a layer's probe needs its top units: hold them at their mean, against random units.

The probe is linear, so silencing a unit subtracts that unit's share of the output. The model
itself is not run again, so this does not show what its later layers rely on. `silencing` does.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from udlens._util.devices import at_once
from udlens._util.tables import Row, grouped
from udlens._util.transfers import to_device, to_host
from udlens.probing.examples import LensExamples
from udlens.probing.network import LensNetwork
from udlens.treebank.vocabulary import UNANNOTATED

FRACTIONS = (0.01, 0.05, 0.2)
RANDOM_SETS = 19
COLUMNS = "target layer silenced score score_top score_random score_random_min p_value".split()


@torch.no_grad()
def silenced_accuracy(
    network: LensNetwork,
    dev: LensExamples,
    target: str,
    place: int,
    orders: np.ndarray,
    counts: Sequence[int],
) -> Tensor:
    """[count, order]: the accuracy of the probe on the layer at `place`, on the network's device.

    So many of the first units of each order are silenced. The counts must rise.
    """
    probes, column, device = network.trained, list(network.labels).index(target), network.device
    start = sum(probes.label_sizes[:column])
    outputs, linear = slice(start, start + probes.label_sizes[column]), probes.linear
    weights = linear.on_layer(place)[:, outputs]
    bias = probes.frequencies[outputs] + linear.bias[place, 0, outputs]
    # For each count, the units that it adds to the one before, [order, unit].
    added = [to_device(orders[:, first:last], device) for first, last in pairwise([0, *counts])]
    right = weights.new_zeros(len(counts), len(orders), dtype=torch.float64)
    floats = 3 * len(weights) + len(orders) * (counts[-1] + 2 * len(bias))
    size = at_once(4 * floats, device, cpu_bytes=2**24)
    for words in np.split(np.arange(len(dev.labels)), range(size, len(dev.labels), size)):
        gold = to_device(dev.labels[words, column], device)
        rows = to_device(dev.trained.tokens.rows(words, place), device)
        units = linear.tokens(rows, place).t().contiguous()
        logits = (weights.T @ units + bias[:, None]).repeat(len(orders), 1, 1)
        for total, silenced in zip(right, added, strict=True):
            values = units.index_select(0, silenced.flatten()).unflatten(0, silenced.shape)
            logits.baddbmm_(weights[silenced].mT, values, alpha=-1)
            total += (logits.max(1).indices == gold).sum(1)
    return right / max(1, int((dev.labels[:, column] != UNANNOTATED).sum()))


def ranked_units(units: Iterable[Row]) -> dict[tuple[str, int], list[int]]:
    """By target and layer, the units' numbers in the order of their rows."""
    groups = grouped(units, lambda unit: (str(unit["target"]), int(unit["layer"])))
    return {key: [int(unit["unit"]) for unit in own] for key, own in groups.items()}


def unit_orders(best: Sequence[int], layer: int) -> np.ndarray:
    """[order, unit]: a layer's units with the best first, and then in each random order."""
    rng = np.random.default_rng(layer)
    return np.array([best, *(rng.permutation(len(best)) for _ in range(RANDOM_SETS))])


def against_random(top: float, others: Sequence[float] | np.ndarray) -> float:
    """The p-value of a score without the top units, if random ones would leave it as low."""
    return (1 + sum(int(other <= top) for other in others)) / (1 + len(others))


def ablation_rows(network: LensNetwork, dev: LensExamples, units: Sequence[Row]) -> list[Row]:
    """A row for each target, layer and number of units. `units` has the best units first."""
    found = []
    for (target, layer), best in sorted(ranked_units(units).items()):
        place, orders = network.sizes.layers.index(layer), unit_orders(best, layer)
        counts = sorted({max(1, round(fraction * len(best))) for fraction in FRACTIONS})
        scores = silenced_accuracy(network, dev, target, place, orders, [0, *counts])
        found.append((target, layer, counts, to_host(scores)))
    rows: list[Row] = []
    for target, layer, counts, arrived in found:
        intact, *silenced = arrived().numpy()
        for count, (top, *others) in zip(counts, silenced, strict=True):
            rows.append(
                {
                    "target": target,
                    "layer": layer,
                    "silenced": count,
                    "score": float(intact[0]),
                    "score_top": float(top),
                    "score_random": float(np.mean(others)),
                    "score_random_min": float(min(others)),
                    "p_value": against_random(top, others),
                }
            )
    return rows
