"""The counts behind PDI, on the device of their input. A unit is a row of each word type's bin."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from udlens._util.compiled import kernel
from udlens._util.devices import at_once
from udlens._util.precision import full_precision
from udlens._util.transfers import to_device

#: For each cell of a table of counts: the count, its place in a table, and what is there.
_CELL_BYTES = 16


def equal_bins(units: Tensor, bins: int) -> Tensor:
    """[unit, type], from values of that shape. Equal values go by the middle of their ranks."""
    types, device = units.shape[1], units.device
    units = units.detach().nan_to_num().contiguous()
    # Twice the middle rank that each bin but the first asks for, and the first value to reach it.
    needed = -(-2 * types * torch.arange(1, bins, device=device) // bins)
    # On a CPU, NumPy sorts ten times as fast as torch.
    ordered = torch.from_numpy(np.sort(units.numpy())) if units.is_cpu else units.sort(1).values
    first = ordered.index_select(1, (needed // 2).clamp(max=types - 1))
    middles = torch.searchsorted(ordered, first) + torch.searchsorted(ordered, first, right=True)
    edges = first.where(middles >= needed, first.nextafter(first.new_full((), torch.inf)))
    found = torch.searchsorted(edges, units, right=True, out_int32=True)
    return found.to(torch.uint8) if bins < 256 else found


def by_blocks(units: Tensor, bytes_a_unit: int) -> tuple[Tensor, ...]:
    return units.split(at_once(bytes_a_unit, units.device))


def bin_sizes(units: Tensor, bins: int) -> Tensor:
    """[unit, bin]."""
    sizes = []
    for block in by_blocks(units, 8 * units.shape[1]):
        places = block.long()
        ones = places.new_ones(()).expand_as(places)
        sizes.append(places.new_zeros(len(places), bins).scatter_add_(1, places, ones))
    return torch.cat(sizes)


class Labelings:
    """Some orders [labeling, type] of the same tags, which are numbered from 0."""

    def __init__(self, orders: np.ndarray, device: torch.device) -> None:
        self.orders = to_device(orders.astype(np.int32, copy=False), device)
        counts = np.arange(orders.shape[1] + 1)
        n_log_n, sizes = counts * np.log(counts.clip(min=1)), np.bincount(orders[0])
        self._tags, self._n_log_n = len(sizes), to_device(n_log_n, device)
        self._of_tags = float(n_log_n[-1] - n_log_n[sizes].sum())

    def information(self, units: Tensor, bins: int) -> Tensor:
        """[labeling, unit]: the mutual information between tag and bin, in nats."""
        if units.is_cpu:
            arrays = units.int().contiguous().numpy(), self.orders.numpy(), self._n_log_n.numpy()
            joint = torch.from_numpy(_joint_sums(*arrays, bins, self._tags))
        else:
            with full_precision(units.device):
                joint = torch.cat([*self._joint_sums(units, bins)])
        margins = self._of_tags - self._n_log_n[bin_sizes(units, bins)].sum(1)
        return joint.add_(margins).div_(units.shape[1]).clamp_(min=0)

    def _joint_sums(self, units: Tensor, bins: int) -> Iterator[Tensor]:
        """A GPU counts by a product of indicators, which is exact in float32."""
        types = units.shape[1]
        for orders in by_blocks(self.orders, 2 * 5 * self._tags * types):
            tags, sums = _indicators(orders, self._tags), []
            for block in by_blocks(units, 2 * bins * (_CELL_BYTES * len(tags) + 5 * types)):
                counts = (tags @ _indicators(block, bins).T).int()
                terms = self._n_log_n.index_select(0, counts.flatten())
                sums.append(terms.view(len(orders), self._tags, len(block), bins).sum(1).sum(2))
            yield torch.cat(sums, dim=1)


def _indicators(ids: Tensor, count: int) -> Tensor:
    """[row and id, type], from [row, type]."""
    every = torch.arange(count, dtype=ids.dtype, device=ids.device)
    return (ids[:, None] == every[:, None]).flatten(0, 1).float()


@kernel()
def _joint_sums(
    units: np.ndarray, labelings: np.ndarray, n_log_n: np.ndarray, bins: int, tags: int
) -> np.ndarray:
    """[labeling, unit]: the sum of n log n over the counts of each pair of bin and tag.

    With a call of scikit-learn's `mutual_info_score` for each, a null would take minutes.
    """
    result = np.empty((len(labelings), len(units)))
    joint = np.zeros(bins * tags, np.int32)
    for u, own in enumerate(units):
        cells = own * tags
        for p, labeling in enumerate(labelings):
            joint[:] = 0
            for i in range(len(cells)):
                joint[np.uint32(cells[i] + labeling[i])] += 1
            total = 0.0
            for count in joint:
                total += n_log_n[np.uint32(count)]
            result[p, u] = total
    return result
