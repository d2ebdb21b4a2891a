"""Jobs that take turns, the search for temperatures, and choosing weights with no wait."""

import math

import pytest
import torch
from scipy.optimize import minimize_scalar

from udlens._util.fitting import Best
from udlens._util.staggering import staggered
from udlens.heads.calibration import best_temperatures


def test_each_job_goes_on_only_once_a_later_one_has_begun():
    turns = []

    def job(name, count):
        for turn in range(count):
            turns.append(f"{name}{turn}")
            yield
        return name

    assert staggered([job("a", 3), job("b", 0), job("c", 2)]) == ["a", "b", "c"]
    assert turns == ["a0", "a1", "c0", "a2", "c1"]


def test_searches_that_take_turns_find_what_scipy_finds_alone():
    def cost_around(lowest):
        return lambda heat: torch.tensor(abs(math.log(heat / lowest)) ** 1.5, dtype=torch.float64)

    costs, bounds = [*map(cost_around, (0.3, 2.0, 7.0))], (math.log(0.25), math.log(20))
    alone = [
        minimize_scalar(
            lambda x, cost=cost: cost(math.exp(x)).item(), bounds=bounds, options={"xatol": 0.03}
        )
        for cost in costs
    ]
    assert best_temperatures([cost] for cost in costs) == [round(math.exp(a.x), 2) for a in alone]


@pytest.mark.parametrize(
    "losses, kept", [([5, 3, 4, 3], 1), ([math.nan, 2], 1), ([1, math.nan], 0)]
)
def test_noted_losses_keep_the_first_of_the_best_weights(losses, kept):
    weight = torch.zeros(2, requires_grad=True)
    best = Best([weight])
    for number, loss in enumerate(losses):
        weight.data.fill_(number)
        best.note(torch.tensor(float(loss)))
    best.restore()
    assert weight.tolist() == [kept] * 2
