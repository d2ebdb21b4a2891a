"""Sentences of any length through a backbone, in batches that fit and change no vector."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import torch
from torch import Tensor

from udlens._util.batching import Shrinking, length_batches
from udlens._util.errors import UdlensError
from udlens.runtime.backbone import Backbone, Sites
from udlens.runtime.sites import Site
from udlens.text.alignment import Alignment, overlapping_windows

R = TypeVar("R")

#: The most pieces in a window, where the model allows as many.
LONGEST_WINDOW = 4096
#: In a batch on a CPU. Any other device takes 16 times as many.
BATCH_PIECES = 768
_POSITIONS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")


def longest_window(config: Any, tokenizer: Any, most: int) -> int:
    positions = (getattr(config, name, None) or 0 for name in _POSITIONS)
    # RoBERTa's position table has two rows that no piece may use.
    limits = [count - 2 for count in positions if count > 2]
    return min(most, tokenizer.model_max_length, *limits)


class Windows:
    """`longest` counts a window's special pieces too, and `pad` is the id to pad with."""

    def __init__(self, backbone: Backbone, longest: int, pad: int) -> None:
        self.backbone, self.longest, self.pad = backbone, longest, pad
        self._memory = Shrinking(backbone.name)

    def vectors(self, sentences: Sequence[Alignment], groups: list[list[Site]]) -> list[Tensor]:
        """For each group, [piece, unit] for all pieces in order: the mean over its sites."""
        windows: list[list[int]] = []
        kept: list[range] = []
        for sentence in sentences:
            size = self.longest - len(sentence.prefix) - len(sentence.suffix)
            for start, first, last in overlapping_windows(len(sentence.pieces), size):
                own = sentence.pieces[start : start + size]
                windows.append(sentence.prefix + own + sentence.suffix)
                offset = len(sentence.prefix) - start
                kept.append(range(first + offset, last + offset))

        def run(batch: Sequence[int]) -> list[Sequence[Tensor]]:
            device, sizes = self.backbone.device, [len(kept[i]) for i in batch]
            places = [(row, place) for row, i in enumerate(batch) for place in kept[i]]
            index = torch.tensor(places, dtype=torch.long).view(-1, 2).to(device)

            def unpadded(activations: Tensor) -> Tensor:
                rows, pieces = index.to(activations.device).unbind(1)
                return activations[rows, pieces].to(device, torch.float32)

            sites = {site: unpadded for group in groups for site in group}
            found = self._run([windows[i] for i in batch], sites)
            return [_mean([found[site] for site in group]).split(sizes) for group in groups]

        return [torch.cat(group) for group in zip(*self._each(run, windows), strict=True)]

    def attention(self, sentences: Sequence[Alignment], layers: list[int]) -> list[list[Tensor]]:
        """For each sentence and layer, [head, from piece, to piece], without the special pieces."""
        windows = [s.prefix + s.pieces + s.suffix for s in sentences]
        if (longest := max(map(len, windows))) > self.longest:
            raise UdlensError(
                f"a sentence has {longest} pieces, and {self.backbone.name} attends over "
                f"{self.longest} at most; leave that sentence out"
            )
        sites = [Site("attention", layer) for layer in layers]

        def run(batch: Sequence[int]) -> list[Sequence[Tensor]]:
            found = self._run([windows[i] for i in batch], sites)
            return [found[site].unbind() for site in sites]

        rows = self._each(run, windows)
        spans = (slice(len(s.prefix), len(s.prefix) + len(s.pieces)) for s in sentences)
        return [[w[:, own, own] for w in row] for row, own in zip(rows, spans, strict=True)]

    def _run(self, windows: list[list[int]], sites: Sites) -> dict[Site, Tensor]:
        width = max(map(len, windows))
        ids = torch.tensor([window + [self.pad] * (width - len(window)) for window in windows])
        mask = torch.arange(width) < torch.tensor([[len(window)] for window in windows])
        return self.backbone.run(ids, mask.long(), sites).activations

    def _each(
        self, run: Callable[[Sequence[int]], list[Sequence[Tensor]]], windows: list[list[int]]
    ) -> list[list[Tensor]]:
        """For each window, its row of each output that `run` gives for a batch of them."""
        rows = dict[int, list[Tensor]]()
        for batch, outputs in self.map(run, [len(window) for window in windows]):
            rows |= {i: [output[row] for output in outputs] for row, i in enumerate(batch)}
        return [rows[i] for i in range(len(windows))]

    def map(
        self, run: Callable[[Sequence[int]], R], lengths: list[int]
    ) -> Iterator[tuple[Sequence[int], R]]:
        """Batches of windows that have these lengths, by number, each with what `run` gave."""
        for planned in self._batches(lengths):
            yield from self._memory.map(run, planned, lengths)

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        batching = self.backbone.batching
        budget = BATCH_PIECES if self.backbone.device.type == "cpu" else 16 * BATCH_PIECES
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        for _, alike in groupby(order, lambda i: batching == "any" or lengths[i]):
            yield from length_batches(lengths, 0 if batching == "alone" else budget, alike)


def _mean(tensors: list[Tensor]) -> Tensor:
    if len({tensor.shape for tensor in tensors}) > 1:
        raise UdlensError("these layers differ in width and cannot be averaged; choose equal ones")
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)
