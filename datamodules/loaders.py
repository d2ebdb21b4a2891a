"""DataLoaders over prepared examples, right under whatever Trainer they are made for."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from lightning import Trainer
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Subset

from udlens._util.batching import EVALUATION_WORDS, length_batches
from udlens._util.errors import UdlensError
from udlens.data.examples import Batch, Examples
from udlens.data.sharding import Shard, TrainingShards, evaluation_shards


def place_of(trainer: Trainer | None) -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    return (trainer.global_rank, trainer.world_size) if trainer else (0, 1)


class _Batches(Dataset):
    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    def __getitem__(self, shard: Shard) -> Batch:
        batch = self.examples.batch(shard.sentence_ids)
        batch.weight = shard.weight
        return batch


class Loaders:
    def __init__(self, trainer: Trainer | None, workers: int) -> None:
        self.trainer, self.workers = trainer, workers

    def training(self, examples: Examples, shards: TrainingShards) -> DataLoader:
        self._check_fraction("train", len(shards))
        return self._loader(examples, shards)

    def evaluation(self, examples: Examples, stage: str) -> DataLoader:
        """`stage` is `val` or `test`."""
        limit = self._limit(stage)
        limited = isinstance(limit, int) or limit < 1
        place = place_of(self.trainer)
        shards = evaluation_shards(examples.lengths, EVALUATION_WORDS, *place, limited)
        self._check_fraction(stage, len(shards))
        return self._loader(examples, shards)

    def prediction(self, examples: Examples) -> DataLoader:
        """Sentences in their own order. Each process gets one stretch of them."""
        rank, world_size = place_of(self.trainer)
        batches = length_batches(examples.lengths, EVALUATION_WORDS, range(len(examples.lengths)))
        own = batches[rank * len(batches) // world_size : (rank + 1) * len(batches) // world_size]
        return self._loader(examples, [Shard(batch, 1.0) for batch in own] or [Shard([0], 0.0)])

    def _limit(self, stage: str) -> int | float:
        return getattr(self.trainer, f"limit_{stage}_batches") if self.trainer else 1.0

    def _check_fraction(self, stage: str, batches: int) -> None:
        limit = self._limit(stage)
        if isinstance(limit, float) and 0 < limit * batches < 1:
            raise UdlensError(
                f"limit_{stage}_batches is {limit}, which leaves none of the {batches} there are; "
                "raise it, or give a whole number of batches"
            )

    def _loader(self, examples: Examples, shards: TrainingShards | list[Shard]) -> DataLoader:
        # Under this option, Lightning counts batches itself.
        if self.trainer and self.trainer.overfit_batches:  # type: ignore[attr-defined]
            if self.trainer.world_size > 1:
                raise UdlensError("overfit_batches is for one device; set --trainer.devices 1")
            same_every_epoch: Sequence = list(shards)
            return DataLoader(Subset(_Batches(examples), same_every_epoch), batch_size=None)
        # With a generator of its own, a loader leaves the run's random stream alone.
        return DataLoader(
            _Batches(examples),
            batch_size=None,
            sampler=ShardSampler(shards, *place_of(self.trainer)),
            # With its vectors on a GPU, a batch is only indices, which take no time to make.
            num_workers=0 if examples.on_device else self.workers,
            # A GPU works on while the next pinned batch is made and copied.
            pin_memory=bool(self.trainer and self.trainer.strategy.root_device.type != "cpu"),
            generator=torch.Generator(),
        )


class ShardSampler(DistributedSampler):
    """Shards that are this process's own already. Lightning adds no sampler to one of its kind."""

    def __init__(
        self, shards: TrainingShards | Sequence[Shard], rank: int, world_size: int
    ) -> None:
        super().__init__(shards, world_size, rank, shuffle=False)  # type: ignore[arg-type]
        self.shards = shards

    def __iter__(self) -> Iterator[Shard]:
        return iter(self.shards)

    def __len__(self) -> int:
        return len(self.shards)


def job_loader(trainer: Any, spread: bool) -> DataLoader:
    """The numbers of this process's jobs of a study. One that has none gets -1 for a batch."""
    rank, size = place_of(trainer)
    if size > 1 and spread:
        raise UdlensError(
            "a model that is spread over devices runs in one process; give --trainer.devices 1"
        )
    count = len(trainer.lightning_module.study.jobs)
    own: Any = range(rank, count, size) or [count]
    numbers: Any = [*range(count), -1]
    return DataLoader(numbers, batch_size=None, sampler=ShardSampler(own, rank, size))
