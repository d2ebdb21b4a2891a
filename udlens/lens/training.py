"""How probes are trained: the settings of a run, and the very same steps with no Trainer.

`train_probes` takes the batches, the schedule and the seeds that `LensModule` gets on one device,
from the same functions, so a notebook and the command give the same probes.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from tqdm import tqdm

from udlens._util.devices import derived_seed, own_random_state, reseed
from udlens._util.fitting import fit, learning_rate_factor
from udlens.data.sharding import Shard, TrainingShards
from udlens.lens.examples import LensExamples
from udlens.lens.network import LensNetwork

EPOCHS = 4
LEARNING_RATE = 0.15
WEIGHT_DECAY = 0.1
BETAS = (0.9, 0.99)


def batch_words(train_words: int) -> int:
    """500 words a batch, or fewer where an epoch would have under 40 steps."""
    return min(500, max(50, train_words // 40))


def train_probes(
    network: LensNetwork,
    train: LensExamples,
    epochs: int = EPOCHS,
    learning_rate: float = LEARNING_RATE,
    weight_decay: float = WEIGHT_DECAY,
    seed: int | None = None,
) -> None:
    """One cycle of the learning rate. With no `seed`, one is drawn from torch's random state."""
    run_seed = int(torch.randint(2**32, ())) if seed is None else int(seed) % 2**64
    device, budget = network.device, batch_words(sum(train.lengths))
    shards = TrainingShards(train.lengths, budget, run_seed, epoch=lambda: 0)
    steps = epochs * len(shards)

    def seeded(epoch: int) -> Iterator[Shard]:
        reseed(derived_seed(run_seed, epoch, 0), device)
        return shards.of_epoch(epoch)

    def loss(shard: Shard) -> Tensor:
        return network.loss(train.batch(shard.sentence_ids).to(device)) * shard.weight

    # Adam treats each weight on its own, so no probe's training depends on another's.
    optimizer = torch.optim.AdamW(
        network.train().parameters(), learning_rate, BETAS, weight_decay=weight_decay, fused=True
    )
    one_cycle = partial(learning_rate_factor, "one-cycle", steps=steps)
    bar = tqdm(total=steps, desc="Probes", unit="batch", disable=None)
    with bar, own_random_state(device=device):
        fit(
            optimizer,
            loss,
            map(seeded, range(epochs)),
            one_cycle,
            after_step=lambda _: bar.update(),
        )
    network.eval()
