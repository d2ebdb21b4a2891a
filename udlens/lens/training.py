"""How probes are trained: the settings of a run, and the same training with no Lightning."""

import torch
from tqdm import tqdm

from udlens._util.batching import length_batches
from udlens.lens.examples import LensExamples
from udlens.lens.network import LensNetwork

EPOCHS = 4
LEARNING_RATE = 0.15
WEIGHT_DECAY = 0.1
BETAS = (0.9, 0.99)
_WARM_UP = 0.1


def batch_words(train_words: int) -> int:
    """500 words a batch, or fewer where an epoch would have under 40 steps."""
    return min(500, max(50, train_words // 40))


def train_probes(
    network: LensNetwork,
    train: LensExamples,
    epochs: int = EPOCHS,
    learning_rate: float = LEARNING_RATE,
    weight_decay: float = WEIGHT_DECAY,
) -> None:
    """One cycle of the learning rate, drawing on torch's random state."""
    words = batch_words(sum(train.lengths))
    steps: list[list[int]] = []
    for _ in range(epochs):
        noisy = torch.tensor(train.lengths) * (1 + 0.3 * torch.rand(len(train.lengths)))
        batches = length_batches(train.lengths, words, noisy.argsort().tolist())
        steps += [batches[i] for i in torch.randperm(len(batches))]
    # Adam treats each weight on its own, so no probe's training depends on another's.
    optimizer = torch.optim.AdamW(
        network.train().parameters(), learning_rate, BETAS, weight_decay=weight_decay, fused=True
    )
    for step, ids in enumerate(tqdm(steps, desc="Probes", unit="batch", disable=None)):
        done = (step + 0.5) / len(steps)
        factor = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        optimizer.param_groups[0]["lr"] = learning_rate * factor
        optimizer.zero_grad()
        (network.loss(train.batch(ids).to(network.device)) / words).backward()
        optimizer.step()
    network.eval()
