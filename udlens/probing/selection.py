"""Which units a probe should read: those whose mean differs among the labels, by an F-test."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.stats.significance import ALPHA


def _p_values(sums: Tensor, squares: Tensor, counts: np.ndarray) -> np.ndarray:
    """Of a one-way analysis of variance, from each label's sums [layer, label, unit]."""
    from scipy.special import fdtrc

    words, labels = int(counts.sum()), int(np.count_nonzero(counts))
    grand = sums.sum(1).square() / words
    between = to_device(1 / counts.clip(min=1), sums.device) @ sums.square() - grand
    within = (squares - grand - between).clamp(min=1e-12)
    degrees = labels - 1, words - labels
    ratio = (between * degrees[1] / (within * degrees[0])).clamp(min=0)
    return np.nan_to_num(fdtrc(*degrees, ratio.cpu().numpy()), nan=1)


def unit_gains(
    read: Callable[[np.ndarray], Tensor], blocks: Sequence[np.ndarray], labels: np.ndarray
) -> Tensor:
    """[layer, unit, target]: 0 for a unit that is left out, and for the rest what keeps the length.

    `read` gives the words of a block as [layer, word, unit], and `labels` is [word, target]. The
    false discovery rate is held to 5% in each layer. Where most units pass, all are kept.
    """
    from scipy.stats import false_discovery_control

    sample = read(blocks[0][:1])
    (layers, _, units), device = sample.shape, sample.device
    ids = labels.T.clip(min=-1) + 1  # 0 collects the words with no label
    sums = [sample.new_zeros(layers, own.max() + 1, units, dtype=torch.float64) for own in ids]
    squares = sample.new_zeros(layers, len(ids), units, dtype=torch.float64)
    for words in blocks:
        rows, given = read(words), to_device(ids[:, words], device)
        for total, own in zip(sums, given, strict=True):
            total += rows.new_zeros(total.shape).index_add_(1, own, rows)
        squares += (given > 0).to(rows) @ rows.square()
    gains = []
    for total, square, own in zip(sums, squares.unbind(1), ids, strict=True):
        counts = np.bincount(own[np.concatenate(blocks)], minlength=total.shape[1])
        q_values = false_discovery_control(_p_values(total[:, 1:], square, counts[1:]), axis=1)
        passed = to_device(q_values <= ALPHA, device)
        fewer = (square > 0).sum(1, keepdim=True) / passed.sum(1, keepdim=True).clamp(min=1)
        gains.append((passed * fewer.sqrt()).where(fewer >= 2, 1))
    return torch.stack(gains, dim=2).to(sample)
