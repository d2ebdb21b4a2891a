"""Word vectors by row, wherever they are held.

Values take two bytes each. A row is divided by the power of two that brings it into float16's
range, and has that power in a last cell, so that no value is clipped.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import CHUNK_WORDS

_LARGEST = torch.finfo(torch.float16).max


def as_stored(vectors: Tensor) -> Tensor:
    """Rounded as in the store. Prediction rounds too, and so sees what evaluation saw.

    The result is in half precision, unless a value would not fit.
    """
    return _unpacked(pack(vectors))


def pack(vectors: Tensor) -> Tensor:
    peak = vectors.abs().amax(-1, keepdim=True).float()
    power = (torch.frexp(peak).exponent - 15).where(peak > _LARGEST, 0).float()
    scaled = vectors / power.exp2() if power.any() else vectors
    return torch.cat([scaled.half(), power.half()], dim=-1)


def _unpacked(rows: Tensor) -> Tensor:
    values, power = rows[..., :-1], rows[..., -1:]
    return values.float() * power.float().exp2() if power.any() else values


class Matrix(ABC):
    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor: ...

    def blocks(self) -> Iterator[Tensor]:
        """All rows, a few at a time."""
        for start in range(0, self.shape[0], CHUNK_WORDS):
            yield self.rows(np.arange(start, min(start + CHUNK_WORDS, self.shape[0])))


class PackedRows(Matrix):
    """[row, unit], written in numbered parts. `record` has its width, those parts and any notes."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.record: dict[str, Any] = {"width": 0, "parts": []}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.count, self.record["width"]

    def has(self, part: int) -> bool:
        return part in self.record["parts"]

    def refresh(self) -> None:
        """See what other processes have written."""

    @abstractmethod
    def write(self, part: int, index: np.ndarray, vectors: Tensor, **notes: object) -> None: ...

    @abstractmethod
    def packed(self, index: np.ndarray) -> Tensor: ...

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        return _unpacked(self.packed(index))[..., column].contiguous()


class TensorRows(PackedRows):
    """In the memory of a device, on which its rows come back."""

    def __init__(self, count: int, device: torch.device | str = "cpu") -> None:
        super().__init__(count)
        self._rows = torch.empty(0, dtype=torch.float16, device=device)

    def write(self, part: int, index: np.ndarray, vectors: Tensor, **notes: object) -> None:
        if not self.record["parts"]:
            self._rows = self._rows.new_empty(self.count, vectors.shape[1] + 1)
        self._rows[self._places(index)] = pack(vectors).to(self._rows.device)
        self.record |= notes | {"width": vectors.shape[1], "parts": [*self.record["parts"], part]}

    def packed(self, index: np.ndarray) -> Tensor:
        return self._rows[self._places(index)]

    def _places(self, index: np.ndarray) -> Tensor:
        return torch.as_tensor(index, dtype=torch.long, device=self._rows.device)


class StackedRows(Matrix):
    """[row, layer, unit], with zeros after the units of a narrower layer."""

    def __init__(self, layers: Sequence[PackedRows]) -> None:
        self.layers = layers

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layers[0].count, len(self.layers), max(layer.shape[1] for layer in self.layers)

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        layers = self.layers[column] if isinstance(column, slice) else [self.layers[column]]
        stacked = torch.stack([self._widened(layer.packed(index)) for layer in layers], dim=-2)
        rows = _unpacked(stacked)
        return rows if isinstance(column, slice) else rows[..., 0, :]

    def _widened(self, packed: Tensor) -> Tensor:
        if not (lacking := self.shape[2] + 1 - packed.shape[-1]):
            return packed
        zeros = packed.new_zeros(*packed.shape[:-1], lacking)
        return torch.cat([packed[..., :-1], zeros, packed[..., -1:]], dim=-1)
