"""Sentences of any length through a backbone, in batches that fit and change no vector."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import Shrinking, length_batches, power_of_two
from udlens._util.devices import free_memory
from udlens._util.errors import UdlensError
from udlens._util.transfers import to_device
from udlens.runtime.backbone import Backbone, Sites
from udlens.runtime.sites import Site
from udlens.text.alignment import Alignment, overlapping_windows
from udlens.text.pieces import Pieces, joined

R = TypeVar("R")

#: The most pieces in a window, where the model allows as many.
LONGEST_WINDOW = 4096
#: In a batch on a CPU.
BATCH_PIECES = 768
#: On any other device, a layer's work is its pieces times the square of its width. This much takes
#: a recent GPU several times as long as the host needs to send it. More would only add padding.
_BUSY, _FEWEST, _MOST = 2**35, 2**12, 2**15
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

    def vectors(
        self,
        sentences: Sequence[Pieces],
        groups: list[list[Site]],
        pooling: str,
        units: Mapping[Site, Tensor] | None = None,
    ) -> list[Tensor]:
        """For each group, [word, unit] for all words in order: the mean over its sites.

        The hooks keep only the pieces that words are made of, which one index finds in all layers.
        With `units`, they keep only those of each site.
        """
        device, (places, counts) = self.backbone.device, joined(sentences, pooling)
        windows, sizes, offsets = self._cut(sentences)
        # For each piece of each word: the word, the window that it is read in, and its place there.
        words = np.repeat(np.arange(len(counts)), counts)
        owners = np.repeat(np.arange(len(windows)), sizes)[places]
        columns = places + offsets[owners]

        def run(batch: Sequence[int]) -> tuple[Tensor, dict[Site, Tensor]]:
            rows, own = np.full(len(windows), -1), [windows[i] for i in batch]
            rows[batch] = np.arange(len(batch))
            read, longest = np.flatnonzero(rows[owners] >= 0), max(map(len, own))
            flat = rows[owners[read]] * longest + columns[read]
            index, targets = to_device(np.stack([flat, words[read]]), device)

            def unpadded(site: Site, activations: Tensor) -> Tensor:
                pieces = activations[:, :longest].flatten(2).flatten(0, 1)  # it may be padded more
                if units:
                    pieces = pieces.index_select(1, units[site].to(pieces.device))
                return pieces.index_select(0, index.to(pieces.device)).to(device)

            return targets, self._run(own, {s: partial(unpadded, s) for s in chain(*groups)})

        sums: list[Tensor] = []
        for _, (targets, found) in self.map(run, [len(window) for window in windows]):
            for i, group in enumerate(groups):
                vectors = _mean([found[site].float() for site in group])
                if i == len(sums):
                    sums.append(vectors.new_zeros(len(counts), vectors.shape[1]))
                sums[i].index_add_(0, targets, vectors)
            found.clear()
        divisors = to_device(counts, device)[:, None]
        return [total.div_(divisors) for total in sums]

    def _cut(self, sentences: Sequence[Pieces]) -> tuple[list[list[int]], list[int], np.ndarray]:
        """The windows' ids, and how many pieces are read in each.

        A window's offset turns a place among the pieces of all sentences into one in the window.
        """
        windows, sizes, offsets, before = [], [], [], 0
        for cut in sentences:
            size = self.longest - len(cut.prefix) - len(cut.suffix)
            for start, first, last in overlapping_windows(cut.size, size):
                windows.append(cut.prefix + cut.ids[start : start + size].tolist() + cut.suffix)
                sizes.append(last - first)
                offsets.append(len(cut.prefix) - start - before)
            before += cut.size
        return windows, sizes, np.array(offsets)

    def attention(self, sentences: Sequence[Alignment], layers: list[int]) -> list[list[Tensor]]:
        """For each sentence and layer, [head, from piece, to piece], without the special pieces."""
        windows = [s.prefix + s.pieces + s.suffix for s in sentences]
        if (longest := max(map(len, windows))) > self.longest:
            raise UdlensError(
                f"a sentence has {longest} pieces, and {self.backbone.name} attends over "
                f"{self.longest} at most; leave that sentence out"
            )
        sites = [Site("attention", layer) for layer in layers]

        def run(batch: Sequence[int]) -> dict[Site, Tensor]:
            return self._run([windows[i] for i in batch], sites)

        rows = dict[int, list[Tensor]]()
        for batch, found in self.map(run, [len(window) for window in windows]):
            for row, i in enumerate(batch):
                start = len(sentences[i].prefix)
                own = slice(start, start + len(sentences[i].pieces))
                rows[i] = [found[site][row, :, own, own] for site in sites]
        return [rows[i] for i in range(len(windows))]

    def _run(self, windows: list[list[int]], sites: Sites) -> dict[Site, Tensor]:
        lengths = np.array([len(window) for window in windows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.pad)
        ids[mask] = np.fromiter(chain.from_iterable(windows), int)
        return self.backbone.run(
            torch.from_numpy(ids), torch.from_numpy(mask).long(), sites
        ).activations

    def map(
        self, run: Callable[[Sequence[int]], R], lengths: list[int]
    ) -> Iterator[tuple[Sequence[int], R]]:
        """Batches of windows that have these lengths, by number, each with what `run` gave."""
        for planned in self._batches(lengths):
            yield from self._memory.map(run, planned, lengths)

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        batching, on_cpu = self.backbone.batching, self.backbone.device.type == "cpu"
        budget = 0 if batching == "alone" else BATCH_PIECES if on_cpu else self._device_pieces()
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        for _, alike in groupby(order, lambda i: batching == "any" or lengths[i]):
            yield from length_batches(lengths, budget, alike, None if on_cpu else budget // 4)

    def _device_pieces(self) -> int:
        """Enough to keep a device busy while the host sends the next layer, if they fit."""
        (width, piece_bytes), backbone = self._sizes, self.backbone
        firsts = (next(block.parameters(), backbone.table.weight) for block in backbone.stack or ())
        devices = {backbone.device, *(p.device for p in firsts if not (p.is_cpu or p.is_meta))}
        fitting = min(map(free_memory, devices)) // (2 * piece_bytes)
        return power_of_two(min(fitting, max(_FEWEST, min(_MOST, _BUSY // width**2))))

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        """The model's width, and the bytes that a piece may take in a pass."""
        backbone = self.backbone
        symbols, width = len(backbone.table.weight), backbone.width
        predicts = backbone.model is not backbone.text
        # A block's own work, what is kept of each layer, and the logits with their softmax.
        values = 24 * width + 2 * backbone.depth * width + (2 * symbols if predicts else 0)
        return width, 4 * values


def _mean(tensors: list[Tensor]) -> Tensor:
    if len({tensor.shape for tensor in tensors}) > 1:
        raise UdlensError("these layers differ in width and cannot be averaged; choose equal ones")
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)
