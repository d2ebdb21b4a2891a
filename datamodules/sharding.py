"""Which sentences each process sees at each step."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from udlens.batching import length_batches

#: Lengths are sorted after noise of this size in their logarithm, so batches vary by epoch.
LENGTH_NOISE = 0.2


class Share(NamedTuple):
    sentence_ids: list[int]
    weight: float


def evaluation_shares(
    lengths: Sequence[int], budget: int, rank: int, world_size: int
) -> list[Share]:
    """Whole batches dealt out in turn, so that any number of processes runs the very same ones.

    A process that is left with none gets a filler, because Lightning needs one batch on each.
    """
    own = length_batches(lengths, budget)[rank::world_size]
    return [Share(batch, 1.0) for batch in own] or [Share([0], 0.0)]


class TrainingShares:
    """Every process draws the same batches, and takes its own part of each.

    Each part is weighted so that the mean of the processes' gradients is the gradient of the
    whole batch's mean loss. The number of devices thus changes neither the steps nor the loss.
    The order follows from the seed and the epoch alone, which is what makes resuming exact.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        budget: int,
        seed: int,
        epoch: Callable[[], int],
        rank: int = 0,
        world_size: int = 1,
        epoch_words: int | None = None,
    ) -> None:
        self.lengths, self.budget, self.seed, self.epoch = lengths, budget, seed, epoch
        self.rank, self.world_size = rank, world_size
        # Lightning needs one count for all epochs. The slack makes room for the noisy orders.
        self.per_pass = min(len(lengths), math.floor(1.03 * len(length_batches(lengths, budget))))
        share = 1 if epoch_words is None else epoch_words / sum(lengths)
        self.per_epoch = max(1, round(self.per_pass * share))

    def __len__(self) -> int:
        return self.per_epoch

    def __iter__(self) -> Iterator[Share]:
        first = self.epoch() * self.per_epoch
        for step in range(first, first + self.per_epoch):
            number, place = divmod(step, self.per_pass)
            if step == first or place == 0:
                batches = self._shuffled(number)
            batch = batches[place]
            own = batch[self.rank :: self.world_size]
            words = sum(self.lengths[i] for i in batch)
            yield Share(own, self.world_size / words) if own else Share(batch[:1], 0.0)

    def _shuffled(self, number: int) -> list[list[int]]:
        rng = np.random.default_rng([self.seed, number])
        noise = rng.standard_normal(len(self.lengths))
        for spread in (LENGTH_NOISE, LENGTH_NOISE / 4, 0.0):
            order = np.lexsort((noise, np.log(self.lengths) + spread * noise))
            batches = length_batches(self.lengths, self.budget, order.tolist())
            if len(batches) <= self.per_pass:
                break
        while len(batches) < self.per_pass:
            fullest = max(batches, key=len)
            batches.append(fullest[len(fullest) // 2 :])
            del fullest[len(fullest) // 2 :]
        return [batches[i] for i in rng.permutation(len(batches))]
