"""What a probe reads of a vector: its scaled units, and then each target's whitened directions.

Together those are the vector's *features*.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.devices import at_once
from udlens._util.products import product
from udlens.store.rows import Matrix


class Scaler(nn.Module):
    """Each unit to mean 0 and equal variance, and each vector to a length of about 1.

    One learning rate then suits every layer of every model. `counts` is how many whitened
    directions each target would have of a vector that is wide enough.
    """

    mean: Tensor
    scale: Tensor
    directions: Tensor  # [..., unit, direction]

    def __init__(self, shape: Sequence[int], counts: Sequence[int]) -> None:
        super().__init__()
        self.units, self.counts = shape[-1], [min(count, shape[-1]) for count in counts]
        self.size = self.units + sum(self.counts)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("directions", torch.zeros(*shape, sum(self.counts)), any(counts))

    def fit(self, matrix: Matrix, index: np.ndarray) -> None:
        """To these rows, on the matrix's device."""
        # Measured from a real value, the variance of a large, steady unit does not cancel.
        origin = matrix.rows(index[:1])[0].float()
        total, squares = origin.new_zeros(2, *origin.shape, dtype=torch.float64)
        for part in self.blocks(index, matrix.device):
            offsets = matrix.rows(part) - origin
            total += offsets.sum(0)
            squares += offsets.square_().sum(0)
        variance = squares / len(index) - (total / len(index)) ** 2
        # A unit that is all but dead in train must not swamp the others when it fires in dev.
        floor = 1e-3 * variance.masked_fill(variance <= 0, torch.nan).nanmedian(-1, True).values
        live = variance > 0
        scale = (variance.maximum(floor) * live.sum(-1, keepdim=True)).rsqrt()
        self.mean.copy_(origin + total / len(index))
        self.scale.copy_(scale.where(live, 0))

    def blocks(self, index: np.ndarray, device: torch.device) -> list[np.ndarray]:
        """Parts of `index` whose vectors fit in memory, with a copy or two."""
        size = at_once(3 * self.mean.nbytes, device)
        return np.split(index, range(size, len(index), size))

    def forward(self, vectors: Tensor, layer: int | slice = slice(None)) -> Tensor:
        """[..., vector, unit], from [vector, ..., unit]."""
        scaled = vectors.movedim(0, -2).to(
            self.mean.dtype, copy=True, memory_format=torch.contiguous_format
        )
        return scaled.sub_(self.mean[layer].unsqueeze(-2)).mul_(self.scale[layer].unsqueeze(-2))

    def features(self, vectors: Tensor, span: slice = slice(None)) -> Tensor:
        """[..., vector, feature]. `span` takes the units, the directions, or both."""
        units, (start, stop, _) = self(vectors), span.indices(self.size)
        if stop == self.units:
            return units
        whitened = product(units, self.directions).to(units)
        return whitened if start else torch.cat([units, whitened], dim=-1)

    def on_units(
        self, weights: Tensor, span: slice = slice(None), layer: int | slice = slice(None)
    ) -> Tensor:
        """[..., unit, output]: the weights that do what these do on the features of `span`."""
        start, stop, _ = span.indices(self.size)
        if stop == self.units:
            return weights
        whitened = product(self.directions[layer], weights[..., self.units - start :, :])
        return whitened if start else weights[..., : self.units, :] + whitened

    def span_of(self, read: Tensor) -> slice:
        """The least that `features` must give, for those that are marked in `read`."""
        units, directions = read[: self.units].any(), read[self.units :].any()
        return slice(self.units * int(directions and not units), None if directions else self.units)
