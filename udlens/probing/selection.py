"""Which units a probe should read: those whose mean differs among the labels, by an F-test."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from udlens.stats.significance import ALPHA

_ROWS_AT_ONCE = 1000


def _p_values(sums: Tensor, squares: Tensor, counts: Tensor) -> np.ndarray:
    """Of a one-way analysis of variance, from each label's sums [label, layer, unit]."""
    from scipy.stats import f

    sums, counts = sums[counts > 0], counts[counts > 0]
    grand = sums.sum(0).square() / counts.sum()
    between = (sums.square() / counts[:, None, None]).sum(0) - grand
    within = (squares - grand - between).clamp(min=1e-12)
    degrees = len(counts) - 1, int(counts.sum()) - len(counts)
    ratio = between * degrees[1] / (within * degrees[0])
    return np.nan_to_num(f.sf(ratio.numpy(), *degrees), nan=1)


def unit_gains(
    read: Callable[[np.ndarray], Tensor], words: np.ndarray, labels: np.ndarray
) -> Tensor:
    """[layer, unit, target]: 0 for a unit that is left out, and for the rest what keeps the length.

    `read` gives some of `words` as [word, layer, unit], and `labels` is [word, target]. The false
    discovery rate is held to 5% in each layer. Where most units pass, all are kept.
    """
    from scipy.stats import false_discovery_control

    sample = read(words[:1])
    ids = torch.from_numpy(labels).clamp(min=-1) + 1  # 0 collects the words with no label
    sums = [torch.zeros(int(own.max()) + 1, *sample.shape[1:]).double() for own in ids.t()]
    squares = torch.zeros(len(sums), *sample.shape[1:]).double()
    for part in np.split(words, range(_ROWS_AT_ONCE, len(words), _ROWS_AT_ONCE)):
        rows = read(part).cpu()
        for total, own in zip(sums, ids[part].t(), strict=True):
            total += rows.new_zeros(total.shape).index_add_(0, own, rows)
        squares += torch.tensordot((ids[part].t() > 0).to(rows), rows.square(), 1)
    gains = []
    for total, square, own in zip(sums, squares, ids[words].t(), strict=True):
        p_values = _p_values(total[1:], square, own.bincount(minlength=len(total))[1:])
        passed = torch.from_numpy(false_discovery_control(p_values, axis=1) <= ALPHA)
        fewer = (square > 0).sum(1, keepdim=True) / passed.sum(1, keepdim=True).clamp(min=1)
        gains.append((passed * fewer.sqrt()).where(fewer >= 2, 1))
    return torch.stack(gains, dim=2).to(sample)
