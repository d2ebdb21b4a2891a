"""The shared training loop, against steps worked out by hand."""

import pytest
import torch

from udlens._util.fitting import Best, falling_over, fit, trainable


def test_each_step_has_its_rate_and_only_its_own_gradient():
    seen = []
    with torch.inference_mode(), trainable():
        weight = torch.zeros((), requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=1.0)
        fit(
            optimizer,
            lambda slope: slope * weight,
            [[1.0, 2.0], [4.0, 8.0]],
            falling_over(4),
            after_step=lambda done: seen.append((done, weight.item())),
        )
    assert seen == [(1, -1.0), (2, -2.5), (3, -4.5), (4, -6.5)]


@pytest.mark.parametrize(
    "losses, stopped_at, kept",
    [([5, 3, 4, 4, 0], 4, 2), ([5, 4.99, 4.98, 0], 3, 3), ([5, 6, 4, 6, 3], 5, 5)],
)
def test_training_stops_when_gains_do_and_the_best_weights_come_back(losses, stopped_at, kept):
    weight = torch.zeros((), requires_grad=True)  # it counts the epochs
    best, offers = Best([weight], patience=2, min_gain=0.1), iter(losses)
    optimizer, epochs = torch.optim.SGD([weight], lr=1.0), [[None]] * len(losses)
    fit(optimizer, lambda _: -weight, epochs, after_epoch=lambda: best.offer(next(offers)))
    assert weight.item() == stopped_at
    best.restore()
    assert weight.item() == kept
