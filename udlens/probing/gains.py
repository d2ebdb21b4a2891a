"""A product with weights that are read through gains, many of which are 0 or alike.

A probe reads either its units or its target's directions, so about half of its gains are 0. A GPU
takes all probes in one product regardless. A few cores do better to go through the blocks that
count, probe by probe.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from udlens._util.products import product
from udlens._util.tables import grouped

#: The multiplications for each probe and thread under which a loop over blocks gains nothing.
_WORTHWHILE = 4_000_000


class _Block(NamedTuple):
    features: slice
    outputs: slice
    gain: Tensor  # [feature, output], or [1, output] if it is the same for all features

    @property
    def size(self) -> int:
        return (self.features.stop - self.features.start) * self.gain.shape[1]


def _hull(marked: Tensor) -> tuple[int, int]:
    places = marked.nonzero().flatten().tolist()
    return (places[0], places[-1] + 1) if places else (0, 0)


def _blocks(gain: Tensor, owners: Tensor) -> list[_Block]:
    """One probe's: a block for the targets that read alike, or one for all if that is as small."""

    def block(targets: list[int]) -> _Block:
        features = slice(*_hull(gain[:, targets].any(1)))
        outputs = slice(*_hull(owners[targets].any(0)))
        own = gain[features, targets]
        own = own[:1] if (own == own[:1]).all() else own
        return _Block(features, outputs, own @ owners[targets, outputs])

    reading = gain.any(0).nonzero().flatten().tolist()
    apart = [*map(block, grouped(reading, lambda target: _hull(gain[:, target])).values())]
    if len(apart) > 1 and sum(own.size for own in apart) > 0.8 * (whole := block(reading)).size:
        return [whole]
    return apart


class Gained:
    """For `gain` [probe, feature, target], where `owners` [target, output] marks their outputs."""

    def __init__(self, gain: Tensor, owners: Tensor) -> None:
        self._gain, self._owners, self._even = gain, owners, bool((gain == gain[:, :1]).all())
        self._blocks: list[list[_Block]] = []

    def __call__(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """[probe, word, output], from [probe, word, feature], which gets no gradient."""
        large = inputs.shape[1] * weights.shape[1:].numel() >= _WORTHWHILE * torch.get_num_threads()
        if large and inputs.is_cpu and not torch.is_autocast_enabled("cpu"):
            self._blocks = self._blocks or [_blocks(own, self._owners) for own in self._gain]
            return _ByBlocks.apply(inputs, weights, self._blocks)
        if self._even:  # such a gain goes on the outputs, which are far fewer
            return product(inputs, weights) * (self._gain[:, :1] @ self._owners)
        return product(inputs, weights * (self._gain @ self._owners))


class _ByBlocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, blocks: list[list[_Block]]) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.blocks, result = blocks, inputs.new_empty(*inputs.shape[:2], weights.shape[2])
        for place, read, own, parts in zip(result, inputs, weights, blocks, strict=True):
            place.zero_()
            for features, outputs, gain in parts:
                if len(gain) == 1:
                    place[:, outputs].addcmul_(
                        product(read[:, features], own[features, outputs]), gain
                    )
                else:
                    place[:, outputs].add_(
                        product(read[:, features], own[features, outputs] * gain)
                    )
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        (inputs,) = ctx.saved_tensors
        result = inputs.new_empty(len(inputs), inputs.shape[2], gradient.shape[2])
        for place, read, own, parts in zip(result, inputs, gradient, ctx.blocks, strict=True):
            if len(parts) == 1 and parts[0].size == place.numel():
                torch.mul(product(read.T, own), parts[0].gain, out=place)
                continue
            place.zero_()
            for features, outputs, gain in parts:
                place[features, outputs].addcmul_(
                    product(read[:, features].T, own[:, outputs]), gain
                )
        return None, result, None
