"""The bottleneck's loss: -log q(y|t) + beta KL(p || r) + gamma KL(p || s), summed over words."""

from collections.abc import Callable

import torch
from torch import Tensor

from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.policy import Weights
from udlens.data.examples import ParserBatch


def objective(
    network: ParserNetwork,
    batch: ParserBatch,
    target_loss: Callable[[Tensor, ParserBatch], Tensor],
    weigh: Callable[[Tensor], Weights],
    progress: float,
    samples: int = 1,
) -> tuple[Tensor, Tensor]:
    """What to differentiate, and the objective itself.

    `target_loss` is -log q of some tags. `weigh` gives beta and gamma for a batch with this summed
    rate. Tags with no noise have no KL, and their loss is the targets' alone.
    """
    code = network.encode(batch.inputs)
    if (bottleneck := network.variational) is None:
        loss = target_loss(network.bottleneck.for_training(code, progress), batch)
        return loss, loss
    drawn = (bottleneck.for_training(code, progress) for _ in range(samples))
    prediction = torch.stack([target_loss(tags, batch) for tags in drawn]).mean()
    type_code = network.encode_types(batch.inputs)
    if bottleneck.samples_kl:  # both pairs of bounds below must read the same sample
        code.noise = bottleneck.fresh_noise(code)
    rate, context = (kl.sum() for kl in bottleneck.bounds(code, type_code))
    beta, gamma = weigh(rate.detach())
    total = prediction + beta * rate + gamma * context
    # r and s get the rest of a full weight from a frozen p, so the bounds hold at any beta.
    frozen_rate, frozen_context = (kl.sum() for kl in bottleneck.bounds(code.detach(), type_code))
    loss = total + (1 - beta) * frozen_rate + (1 - gamma) * frozen_context
    return loss + len(code.value) * bottleneck.penalty(), total
