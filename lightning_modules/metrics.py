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

    def __init__(self, sentences: int, names: list[str]) -> None:
        super().__init__()
        self.names = names
        zeros = torch.zeros(sentences, len(names), dtype=torch.float64)
        self.add_state("totals", zeros, dist_reduce_fx="sum")

    def update(self, sentence_ids: list[int], values: dict[str, Tensor]) -> None:
        rows = torch.stack([values[name].double() for name in self.names], dim=1)
        self.totals.index_add_(0, to_device(np.array(sentence_ids), rows.device), rows)

    def compute(self) -> Tensor:
        return self.totals.cpu()

    def columns(self) -> dict[str, Tensor]:
        """Each name's sums, [sentence]. A collective."""
        totals = self.compute().view(-1, len(self.names))
        return dict(zip(self.names, totals.unbind(1), strict=True))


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
