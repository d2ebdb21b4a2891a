"""The torchmetrics behind every figure."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from udlens._util.transfers import to_device


class SentenceTotals(Metric):
    """Named sums for each sentence of a split.

    Each row is filled by one process and the rest add zeros, so the result is the same to the last
    bit on any number of devices. The rows also feed the paired significance tests.
    """

    full_state_update = False
    totals: Tensor

    def __init__(self, sentences: int, like: dict[str, Tensor]) -> None:
        super().__init__()
        self.shapes = {name: sums.shape[1:] for name, sums in like.items()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]
        zeros = torch.zeros(sentences, sum(self.sizes), dtype=torch.float64)
        self.add_state("totals", zeros, dist_reduce_fx="sum")

    def update(self, sentence_ids: list[int], values: dict[str, Tensor]) -> None:
        rows = torch.hstack(
            [values[n].double().reshape(len(sentence_ids), -1) for n in self.shapes]
        )
        self.totals.index_add_(0, to_device(np.array(sentence_ids), rows.device), rows)

    def compute(self) -> Tensor:
        return self.totals.cpu()

    def columns(self) -> dict[str, Tensor]:
        """Each name's sums, [sentence, ...]. A collective."""
        parts = self.compute().view(-1, sum(self.sizes)).split(self.sizes, dim=1)
        pairs = zip(self.shapes.items(), parts, strict=True)
        return {name: part.reshape(-1, *shape) for (name, shape), part in pairs}


class WordMean(Metric):
    """A mean over words that never reads a value back from the device while it accumulates."""

    full_state_update = False
    total: Tensor
    words: Tensor

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)  # or an idle process would skip the collective
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("words", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, total: Tensor, words: int) -> None:
        # Not in place: a validation inside the epoch leaves inference tensors as the state.
        self.total, self.words = self.total + total.detach(), self.words + words

    def compute(self) -> Tensor:
        return self.total / self.words.clamp(min=1)
