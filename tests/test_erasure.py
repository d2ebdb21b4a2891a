"""Erasure, on Gaussians whose classes differ in a known way."""

import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser

from udlens.usage.erasure import Eraser


def gaussians(count, width, gap, seed):
    """Two classes whose means differ in the first unit alone."""
    labels = np.arange(count) % 2
    vectors = 3 + torch.randn(count, width, generator=torch.Generator().manual_seed(seed))
    vectors[:, 0] += gap * torch.from_numpy(labels)
    return vectors, labels


@pytest.mark.parametrize("count, width", [(80, 768), (4000, 10)])
def test_erasure_makes_the_means_equal_on_unseen_vectors(count, width):
    unseen, labels = gaussians(4000, width, 8, seed=1)
    erased = Eraser(*gaussians(count, width, 8, seed=0))(unseen)[:, 0]
    assert abs(erased[labels == 1].mean() - erased[labels == 0].mean()) < 0.8


def test_erasure_is_leace_where_there_are_enough_vectors():
    vectors, labels = gaussians(4000, 10, 2, seed=0)
    vectors = vectors @ torch.randn(10, 10, generator=torch.Generator().manual_seed(0))
    plain = LeaceEraser.fit(vectors, torch.from_numpy(labels), constrain_cov_trace=False)(vectors)
    assert (Eraser(vectors, labels)(vectors) - plain).norm() < 0.02 * (vectors - plain).norm()


@pytest.mark.parametrize("count, spread", [(4, 1), (80, 1), (80, 0)])
def test_erasing_what_is_not_there_changes_little(count, spread):
    (vectors, labels), (unseen, _) = (gaussians(count, 768, 0, seed) for seed in (0, 1))
    change = Eraser(spread * vectors, labels)(unseen) - unseen
    assert change.norm() < 0.6 * (unseen - 3).norm()
