"""Training a channel further, on what the frozen model really does with its output.

The closed form goes by the gradient of the unedited model, and at a low rate the model is far from
there. Training turns the leading directions and moves their strengths, and nothing else. So the
result is a channel of the same kind, whose decoder still follows from Σ and can add nothing.

The objective is the loss plus β times the rate. Each step takes one of the rates, and the water
level holds the channel to it, which is to choose β.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from udlens._util.fitting import falling_over, fit, trainable
from udlens._util.transfers import to_device
from udlens.channel.gaussian import Channel, Directions, log_distortions
from udlens.channel.sending import Sender

#: The most directions that are trained, and so the rates that are.
_DIRECTIONS = 64
_ITEMS = 16
#: Adam's, for a direction's length of 1, and for the logarithms of the strengths.
_TURNING, _MOVING = 0.03, 0.03


def refined(
    start: Directions,
    sender_of: Callable[[np.ndarray, int], Sender],
    items: int,
    rates: Sequence[float],
    steps: int,
    seed: int,
) -> Directions:
    """`sender_of` takes some of the fitted items by number, and a seed for their noise."""
    ones, device = np.ones_like(start.strengths), start.root.device
    sizes = {rate: (log_distortions(start.strengths, ones, rate) < 0).sum() for rate in rates}
    trained = [rate for rate in rates if rate == min(rates) or sizes[rate] <= _DIRECTIONS]
    count, rng = int(sizes[max(trained)]), np.random.default_rng(seed)

    def loss(step: int) -> Tensor:
        sender = sender_of(rng.choice(items, min(items, _ITEMS), False), seed + step)
        channel = _channel(root, torch.linalg.qr(axes).Q, strengths, trained[step % len(trained)])
        # The logarithm gives every rate the same weight.
        return (sender.loss(channel) + 1e-12).log()

    with trainable():
        root, axes = start.root.float(), start.axes[:, :count].float().requires_grad_()
        strengths = to_device(start.strengths[:count].astype(np.float32), device).requires_grad_()
        groups = [(axes, _TURNING / len(axes) ** 0.5), (strengths, _MOVING)]
        optimizer = torch.optim.Adam([{"params": [own], "lr": rate} for own, rate in groups])
        fit(optimizer, loss, [range(steps)], falling_over(steps))
    moved = strengths.detach().cpu().numpy() - start.strengths[:count]
    found = start.strengths + np.pad(moved - moved.mean(), (0, len(ones) - count))
    every = torch.linalg.qr(torch.cat([axes.detach().double(), start.axes[:, count:]], 1)).Q
    order = np.argsort(-found, kind="stable")
    return Directions(start.root, every[:, to_device(order, device)], found[order])


def _channel(root: Tensor, axes: Tensor, strengths: Tensor, rate: float) -> Channel:
    """At that rate for vectors of covariance Σ, with a gradient."""
    counts = torch.arange(1, len(strengths) + 1, device=strengths.device)
    level = ((strengths.sort(descending=True).values.cumsum(0) - 2 * rate) / counts).max()
    logs = (level - strengths).clamp(max=-1e-6)  # where the root below has a slope
    signal, noise = (-logs.expm1()).sqrt(), (logs / 2).exp()
    encoder = torch.linalg.solve_triangular(root.T, axes, upper=True)
    return Channel(encoder * signal, axes.detach() * noise, (root @ axes * signal).T)
