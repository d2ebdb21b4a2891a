"""Sentences of any length through a backbone, in batches that fit and change no vector."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import torch
from torch import Tensor

from udlens._util.batching import Shrinking, length_batches
from udlens._util.errors import UdlensError
from udlens.runtime.backbone import Backbone
from udlens.runtime.sites import Site
from udlens.text.alignment import Alignment, overlapping_windows

R = TypeVar("R")

#: The most pieces in a window, where the model allows as many, and the same in earlier editions.
LONGEST_WINDOW, MAX_WINDOW = 4096, 512
#: In a batch on a CPU. Any other device takes 16 times as many.
BATCH_PIECES = 768
_POSITIONS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")


def longest_window(config: Any, tokenizer: Any, outdated: bool) -> int:
    positions = (getattr(config, name, None) or 0 for name in _POSITIONS)
    # RoBERTa's position table has two rows that no piece may use.
    limits = [count - 2 for count in positions if count > 2]
    return min(MAX_WINDOW if outdated else LONGEST_WINDOW, tokenizer.model_max_length, *limits)


class Windows:
    """`longest` counts a window's special pieces too, and `pad` is the id to pad with."""

    def __init__(self, backbone: Backbone, longest: int, pad: int) -> None:
        self.backbone, self.longest, self.pad = backbone, longest, pad
        self._memory = Shrinking(backbone.name)

    def vectors(self, sentences: Sequence[Alignment], groups: list[list[Site]]) -> list[Tensor]:
        """For each group, [piece, unit] for all pieces in order: the mean over its sites."""
        windows: list[list[int]] = []
        kept: list[slice] = []
        for sentence in sentences:
            size = self.longest - len(sentence.prefix) - len(sentence.suffix)
            for start, first, last in overlapping_windows(len(sentence.pieces), size):
                own = sentence.pieces[start : start + size]
                windows.append(sentence.prefix + own + sentence.suffix)
                offset = len(sentence.prefix) - start
                kept.append(slice(first + offset, last + offset))

        def means(found: dict[Site, Tensor]) -> list[Tensor]:
            return [_mean([found[site] for site in group]) for group in groups]

        rows = self._run(windows, [site for group in groups for site in group], means)
        by_group = zip(*rows, strict=True)
        return [
            torch.cat([row[own] for row, own in zip(group, kept, strict=True)]).float()
            for group in by_group
        ]

    def attention(self, sentences: Sequence[Alignment], layers: list[int]) -> list[list[Tensor]]:
        """For each sentence and layer, [head, from piece, to piece], without the special pieces."""
        windows = [s.prefix + s.pieces + s.suffix for s in sentences]
        if (longest := max(map(len, windows))) > self.longest:
            raise UdlensError(
                f"a sentence has {longest} pieces, and {self.backbone.name} attends over "
                f"{self.longest} at most; leave that sentence out"
            )
        sites = [Site("attention", layer) for layer in layers]
        rows = self._run(windows, sites, lambda found: [found[site] for site in sites])
        spans = (slice(len(s.prefix), len(s.prefix) + len(s.pieces)) for s in sentences)
        return [[w[:, own, own] for w in row] for row, own in zip(rows, spans, strict=True)]

    def _run(
        self,
        windows: list[list[int]],
        sites: list[Site],
        reduce: Callable[[dict[Site, Tensor]], list[Tensor]],
    ) -> list[list[Tensor]]:
        """For each window, its row of each tensor that `reduce` makes of a batch's activations."""

        def run(batch: Sequence[int]) -> list[Tensor]:
            width = max(len(windows[i]) for i in batch)
            ids = torch.tensor([windows[i] + [self.pad] * (width - len(windows[i])) for i in batch])
            mask = torch.arange(width) < torch.tensor([[len(windows[i])] for i in batch])
            return reduce(self.backbone.run(ids, mask.long(), sites).activations)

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
