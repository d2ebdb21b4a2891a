"""One permutation null for all units whose bins have the same sizes.

Such units are a *kind*. Its null is drawn from shuffled copies of one of them, so many that a lone
unit among them can be significant. The draws of all kinds are counted together, and none is kept.
"""

import numpy as np
import torch
from torch import Tensor

from udlens._util.devices import at_once
from udlens._util.transfers import to_device
from udlens.analysis.counting import Labelings, bin_sizes

_DRAWS_A_UNIT = 100
#: A key holds a kind and then a score, which is under 16 nats, in steps of 2 ** -36.
_STEPS_A_NAT, _KEYS_A_KIND = 2**36, 2**40
_DRAW_BYTES = 64


def _kinds(units: Tensor, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The first unit of each kind, in the order of the units, and each unit's kind."""
    sizes = bin_sizes(units, bins).sort(1).values.int().contiguous().cpu().numpy()
    rows = sizes.view(f"V{sizes[0].nbytes}").ravel()
    _, first, kinds = np.unique(rows, return_index=True, return_inverse=True)
    return np.sort(first), first.argsort().argsort()[kinds]


def _keys(kinds: Tensor, scores: Tensor) -> Tensor:
    return (scores * _STEPS_A_NAT).long() + kinds * _KEYS_A_KIND


def against_kind(
    units: Tensor, scores: Tensor, bins: int, shuffled: Labelings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each unit [unit, type], the mean of its null and the p-value of its score."""
    device, permutations = units.device, len(shuffled.orders)
    first, kinds = _kinds(units, bins)
    copies = -(-_DRAWS_A_UNIT * np.bincount(kinds) // permutations)
    originals = units.index_select(0, to_device(first, device)).cpu().numpy()
    # A draw that falls short of a score by no more than rounding is as high.
    bars, order = (_keys(to_device(kinds, device), scores) - 1).sort()
    passing = bars.new_zeros(len(bars) + 1)  # the draws that reach exactly so many bars
    owners, totals = np.repeat(np.arange(len(first)), copies), []
    size = at_once(_DRAW_BYTES * (permutations + units.shape[1]), device)
    for block in np.split(owners, range(size, len(owners), size)):
        stand_ins = to_device(rng.permuted(originals[block], axis=1), device)
        null = shuffled.information(stand_ins, bins)
        keys = _keys(to_device(block, device), null).flatten()
        reached = torch.searchsorted(bars, keys, right=True)
        passing.scatter_add_(0, reached, reached.new_ones(()).expand_as(reached))
        totals.append(null.sum(0))
    below = passing.cumsum(0)[order.argsort()].cpu().numpy()  # with all draws of earlier kinds
    draws = copies * permutations
    means = np.bincount(owners, torch.cat(totals).cpu().numpy()) / draws
    return means[kinds], (1 + draws.cumsum()[kinds] - below) / (1 + draws[kinds])
