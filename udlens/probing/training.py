"""How probes are trained: the settings of a run, and the very same steps with no Trainer.

`Training.run` takes the batches, the schedule and the seeds that `LensModule` gets on one device,
from the same functions, so a notebook and the command give the same probes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from udlens._util.devices import derived_seed, own_random_state, reseed
from udlens._util.fitting import fit, learning_rate_factor
from udlens._util.progress import progress
from udlens.data.sharding import Shard, TrainingShards
from udlens.probing.examples import LensExamples
from udlens.probing.layers import LayerProbes
from udlens.probing.network import LensNetwork
from udlens.probing.tuning import tune

EPOCHS = 4
LEARNING_RATE = 0.15
WEIGHT_DECAY = 0.1
BETAS = (0.9, 0.99)


def batch_words(train_words: int) -> int:
    """500 words a batch, or fewer where an epoch would have under 40 steps."""
    return min(500, max(50, train_words // 40))


@dataclass(frozen=True)
class Training:
    """One cycle of the learning rate."""

    train: LensExamples
    seed: int
    epochs: int = EPOCHS
    learning_rate: float = LEARNING_RATE
    weight_decay: float = WEIGHT_DECAY

    def tune(self, network: LensNetwork) -> None:
        """Settle what the probes need before they are trained so."""
        trials = replace(self, seed=derived_seed(self.seed))
        tune(network, self.train, partial(trials.run, title="Trial probes"), trials.seed)

    def run(self, network: LensNetwork, ids: Sequence[int], title: str = "Probes") -> None:
        """Train on the sentences with these `ids`."""
        device, lengths = network.device, [self.train.lengths[i] for i in ids]
        shards = TrainingShards(lengths, batch_words(sum(lengths)), self.seed, epoch=lambda: 0)
        steps = self.epochs * len(shards)
        with_layers = isinstance(network.trained.linear, LayerProbes)

        def seeded(epoch: int) -> Iterator[Shard]:
            reseed(derived_seed(self.seed, epoch, 0), device)
            return shards.of_epoch(epoch)

        def loss(shard: Shard) -> Tensor:
            batch = self.train.batch([ids[i] for i in shard.sentence_ids], with_layers)
            return network.loss(batch.to(device)) * shard.weight

        # Adam treats each weight on its own, so no probe's training depends on another's.
        weights, decay = network.train().parameters(), self.weight_decay
        optimizer = torch.optim.AdamW(
            weights, self.learning_rate, BETAS, weight_decay=decay, fused=True
        )
        one_cycle = partial(learning_rate_factor, "one-cycle", steps=steps)
        bar = progress(steps, title, "batches")
        with bar, own_random_state(device=device):
            epochs = map(seeded, range(self.epochs))
            fit(optimizer, loss, epochs, one_cycle, after_step=lambda _: bar.update())
        network.eval()
