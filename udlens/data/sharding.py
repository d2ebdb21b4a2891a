"""Which sentences each process sees at each step."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from udlens._util.batching import length_batches

#: Lengths are sorted after noise of this size in their logarithm, so batches vary by epoch.
LENGTH_NOISE = 0.2


class Shard(NamedTuple):
    sentence_ids: list[int]
    weight: float


def evaluation_shards(
    lengths: Sequence[int], budget: int, rank: int, world_size: int, limited: bool = False
) -> list[Shard]:
    """Whole batches dealt out in turn, so that any number of processes runs the very same ones.

    A process that is left with none gets a filler, because Lightning needs one batch on each.
    If only the first few will be used (`limited`), sentences come in a fixed random order and not
    by length, and fillers give every process the same count.
    """
    order = np.random.default_rng(0).permutation(len(lengths)).tolist() if limited else None
    batches = length_batches(lengths, budget, order)
    shards = [Shard(batch, 1.0) for batch in batches[rank::world_size]]
    count = math.ceil(len(batches) / world_size) if limited else 1
    return shards + [Shard([0], 0.0)] * (count - len(shards))


class TrainingShards:
    """Every process draws the same batches, and takes its own part of each.

    Each part is weighted so that the mean of the processes' gradients is the gradient of the
    whole batch's mean loss. The number of devices thus changes neither the steps nor the loss.
    The order follows from the seed and the epoch alone, which is what makes resuming exact.

    `repeats` gives each sentence's mean number of visits in a pass, if that is not 1.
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
        repeats: np.ndarray | None = None,
    ) -> None:
        self.lengths, self.budget, self.seed, self.epoch = lengths, budget, seed, epoch
        self.rank, self.world_size, self.repeats = rank, world_size, repeats
        typical = np.take(lengths, self._visits(np.random.default_rng(0))).tolist()
        # Lightning needs one count for all epochs. The slack makes room for the noisy orders.
        self.per_pass = min(len(typical), math.floor(1.03 * len(length_batches(typical, budget))))
        passes = 1 if epoch_words is None else epoch_words / sum(typical)
        self.per_epoch = max(1, round(self.per_pass * passes))

    def __len__(self) -> int:
        return self.per_epoch

    def __iter__(self) -> Iterator[Shard]:
        yield from self.of_epoch(self.epoch())

    def of_epoch(self, epoch: int) -> Iterator[Shard]:
        first = epoch * self.per_epoch
        for step in range(first, first + self.per_epoch):
            number, place = divmod(step, self.per_pass)
            if step == first or place == 0:
                batches = self._shuffled(number)
            batch = batches[place]
            part = batch[self.rank :: self.world_size]
            words = sum(self.lengths[i] for i in batch)
            yield Shard(part, self.world_size / words) if part else Shard(batch[:1], 0.0)

    def _visits(self, rng: np.random.Generator) -> np.ndarray:
        """The sentences of one pass. Systematic sampling keeps their number the same in each."""
        if self.repeats is None:
            return np.arange(len(self.lengths))
        order = rng.permutation(len(self.lengths))
        ends = np.cumsum(self.repeats[order])
        count = max(1, round(ends[-1]))
        points = (np.arange(count) + rng.random()) * ends[-1] / count
        return order[np.searchsorted(ends, points).clip(max=len(order) - 1)]

    def _shuffled(self, number: int) -> list[list[int]]:
        rng = np.random.default_rng([self.seed, number])
        visits = self._visits(rng)
        noise = rng.standard_normal(len(visits))
        for spread in (LENGTH_NOISE, LENGTH_NOISE / 4, 0.0):
            order = visits[np.lexsort((noise, np.log(self.lengths)[visits] + spread * noise))]
            batches = length_batches(self.lengths, self.budget, order.tolist())
            if len(batches) <= self.per_pass:
                break
        while len(batches) < self.per_pass:
            fullest = max(batches, key=len)
            batches.append(fullest[len(fullest) // 2 :])
            del fullest[len(fullest) // 2 :]
        return [batches[i] for i in rng.permutation(len(batches))]
