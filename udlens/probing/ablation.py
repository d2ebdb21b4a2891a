"""Whether a layer's probe needs its top units: hold them at their mean, against random units.

The probe is linear, so silencing a unit subtracts that unit's share of the output. The model
itself is not run again, so this does not show what its later layers rely on. `silencing` does.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from udlens._util.tables import Row, grouped
from udlens.probing.examples import LensExamples
from udlens.probing.network import LensNetwork
from udlens.treebank.vocabulary import UNANNOTATED

FRACTIONS = (0.01, 0.05, 0.2)
RANDOM_SETS = 19
COLUMNS = "target layer silenced score score_top score_random score_random_min p_value".split()
_WORDS_AT_ONCE = 2000


@torch.no_grad()
def silenced_accuracy(
    network: LensNetwork, dev: LensExamples, target: str, place: int, sets: Sequence[np.ndarray]
) -> np.ndarray:
    """The accuracy of the probe on the layer at `place`, with each set of units silenced."""
    probes, column = network.trained, list(network.labels).index(target)
    start = sum(probes.label_sizes[:column])
    outputs = slice(start, start + probes.label_sizes[column])
    linear = probes.linear
    weights = linear.on_layers()[place, :, outputs].t().cpu()
    bias = (probes.frequencies[outputs] + linear.bias[place, 0, outputs]).cpu()
    mean, scale = linear.tokens.mean[place].cpu(), linear.tokens.scale[place].cpu()
    right = np.zeros(len(sets))
    for words in torch.arange(len(dev.labels)).split(_WORDS_AT_ONCE):
        gold = torch.from_numpy(dev.labels[words.numpy(), column])
        rows = dev.trained.tokens.rows(words.numpy(), place).cpu()
        units = ((rows - mean) * scale).t().contiguous()
        logits = weights @ units + bias[:, None]
        for i, silenced in enumerate(map(torch.from_numpy, sets)):
            muted = logits.addmm(weights[:, silenced], units.index_select(0, silenced), alpha=-1)
            right[i] += (muted.max(0).indices == gold).sum().item()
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
    rows: list[Row] = []
    for (target, layer), best in sorted(ranked_units(units).items()):
        orders = unit_orders(best, layer)
        counts = sorted({max(1, round(fraction * len(best))) for fraction in FRACTIONS})
        sets = [orders[0][:0], *(order[:count] for count in counts for order in orders)]
        scores = silenced_accuracy(network, dev, target, network.sizes.layers.index(layer), sets)
        for count, (top, *others) in zip(counts, scores[1:].reshape(len(counts), -1), strict=True):
            rows.append(
                {
                    "target": target,
                    "layer": layer,
                    "silenced": count,
                    "score": float(scores[0]),
                    "score_top": float(top),
                    "score_random": float(np.mean(others)),
                    "score_random_min": float(min(others)),
                    "p_value": against_random(top, others),
                }
            )
    return rows
