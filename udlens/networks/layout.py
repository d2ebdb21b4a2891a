"""How sequences of unequal length lie in one flat tensor.

Axis names used across `udlens.networks`:

    word        every word of a batch, sentence after sentence, with no padding
    form        the distinct spellings of a batch
    character   every character of those forms, boundaries included
    sentence    the sentences of a batch
    position    0 for the root, then a sentence's words, padded to the longest
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device


@dataclass
class Movable:
    """A record of tensors, or of lists and dicts of them, that moves to a device as one."""

    def to(self, device: torch.device | str) -> Self:
        """The host does not wait for a copy to a GPU."""
        return self._with_each(lambda tensor: to_device(tensor, device))

    def pin_memory(self) -> Self:
        """What a DataLoader calls, in a thread of its own if it has workers."""
        return self._with_each(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)

    def _with_each(self, change: Callable[[Tensor], Tensor]) -> Self:
        def changed(value: Any) -> Any:
            if isinstance(value, Tensor):
                return change(value)
            if isinstance(value, Movable):
                return value._with_each(change)
            if isinstance(value, dict):
                return {key: changed(part) for key, part in value.items()}
            if isinstance(value, list) and value and isinstance(value[0], Tensor | Movable):
                return [changed(part) for part in value]
            return value

        return replace(self, **{f.name: changed(getattr(self, f.name)) for f in fields(self)})


@dataclass
class Layout(Movable):
    """Indices worked out on the host, so that a step never asks the device for a size."""

    lengths: list[int]
    #: How many sequences are still running at each time step.
    running: list[int]
    #: Flat positions in the order an LSTM visits them: by time step, longest sequence first.
    forward: Tensor
    backward: Tensor
    #: For each flat position, its sequence and its offset there.
    owner: Tensor
    offset: Tensor
    #: For each sequence, its first and last flat position.
    first: Tensor
    last: Tensor

    @classmethod
    def of(cls, lengths: Sequence[int] | np.ndarray) -> "Layout":
        sizes = np.asarray(lengths, dtype=np.int64)
        first = np.cumsum(sizes) - sizes
        last = first + sizes - 1
        by_length = np.argsort(-sizes, kind="stable")
        step, rank = np.nonzero(np.arange(sizes.max())[:, None] < sizes[by_length])
        owner = np.repeat(np.arange(len(sizes)), sizes)
        indices = (
            first[by_length[rank]] + step,
            last[by_length[rank]] - step,
            owner,
            np.arange(len(owner)) - first[owner],
            first,
            last,
        )
        return cls(sizes.tolist(), np.bincount(step).tolist(), *map(torch.from_numpy, indices))

    def pad(self, flat: Tensor, dim: int = 0) -> Tensor:
        """The axis `word`, at `dim`, to `sentence` and `position`. The root and padding get 0."""
        count, width = len(self.lengths), len(self.running) + 1
        padded = flat.new_zeros(*flat.shape[:dim], count * width, *flat.shape[dim + 1 :])
        places = self.owner * width + self.offset + 1
        return padded.index_copy_(dim, places, flat).unflatten(dim, (count, width))

    def unpad(self, padded: Tensor) -> Tensor:
        return padded[self.owner, self.offset + 1]

    def rows_of(self, heads: Tensor) -> Tensor:
        """[..., word]: the flat position of each word's head. Void for the root or no head."""
        return self.first[self.owner] + (heads - 1).clamp(min=0)

    def sum(self, flat: Tensor) -> Tensor:
        """[word, ...] to [sentence, ...]."""
        return flat.new_zeros(len(self.lengths), *flat.shape[1:]).index_add(0, self.owner, flat)

    @property
    def sizes(self) -> Tensor:
        return self.last - self.first + 1
