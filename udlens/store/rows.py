"""Word vectors by row, wherever they are held.

Values take two bytes each. A row is divided by the power of two that brings it into float16's
range, so that no value is clipped. The *cells* of a packed row are that power and then the values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import CHUNK_WORDS
from udlens._util.transfers import to_device

_LARGEST = torch.finfo(torch.float16).max


def as_stored(vectors: Tensor) -> Tensor:
    """Rounded as in the store, in float32. Prediction rounds too, to see what evaluation saw."""
    return unpacked(pack([vectors])[:, 0], scaled=True)


def pack(layers: Sequence[Tensor]) -> Tensor:
    """[row, layer, cell] from each layer's [row, unit], with zeros after a narrower layer's units.

    The power of a row that holds NaN or infinity is NaN.
    """
    widths = {vectors.shape[1] for vectors in layers}
    new = layers[0].new_zeros if len(widths) > 1 else layers[0].new_empty
    # A layer's rows lie together, as they do in its file.
    packed = new((len(layers), len(layers[0]), 1 + max(widths)), dtype=torch.float16)
    for i, vectors in enumerate(layers):
        peak = vectors.abs().amax(1, keepdim=True).float()
        power = (torch.frexp(peak).exponent - 15) * (peak > _LARGEST) + 0 * peak
        packed[i, :, :1] = power
        packed[i, :, 1 : 1 + vectors.shape[1]] = vectors / power.exp2()
    return packed.transpose(0, 1)


def unpacked(packed: Tensor, scaled: bool) -> Tensor:
    """In half precision, unless some rows may be `scaled`. Looking would hold up the host."""
    power, values = packed[..., :1], packed[..., 1:]
    return values * power.float().exp2() if scaled else values


class Matrix(ABC):
    #: Where its rows come back. The host does not wait for them.
    device: torch.device

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        """`index` may have any shape, and `column` chooses along the matrix's second axis."""

    def blocks(self) -> Iterator[Tensor]:
        """All rows, a few at a time."""
        for start in range(0, self.shape[0], CHUNK_WORDS):
            yield self.rows(np.arange(start, min(start + CHUNK_WORDS, self.shape[0])))


def gathered(
    index: np.ndarray, starts: np.ndarray, take: Callable[[int, np.ndarray], Tensor]
) -> Tensor:
    """Rows of blocks that begin at `starts`. `take` gives those of one block, by its own count."""
    owners = np.searchsorted(starts, index, side="right") - 1
    found = [take(i, index[owners == i] - starts[i]) for i in np.unique(owners).tolist() or [0]]
    if len(found) == 1:
        return found[0]
    order = np.argsort(np.argsort(owners, kind="stable"))
    return torch.cat(found).index_select(0, to_device(order, found[0].device))
