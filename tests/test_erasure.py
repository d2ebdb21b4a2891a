"""Erasure, on Gaussians whose classes differ in a known way."""

import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser

from udlens.usage.erasure import Eraser, fit_eraser
from udlens.usage.linear import for_each_fold


def eraser_of(vectors, labels):
    parts = for_each_fold(fit_eraser, vectors[None], [np.arange(len(labels))], [labels])
    return Eraser(*(part[0, 0] for part in parts))


def gaussians(count, width, gap, seed):
    """Two classes whose means differ in the first unit alone."""
    labels = np.arange(count) % 2
    vectors = 3 + torch.randn(count, width, generator=torch.Generator().manual_seed(seed))
    vectors[:, 0] += gap * torch.from_numpy(labels)
    return vectors, labels


@pytest.mark.parametrize("count, width", [(80, 768), (4000, 10)])
def test_erasure_makes_the_means_equal_on_unseen_vectors(count, width):
    unseen, labels = gaussians(4000, width, 8, seed=1)
    erased = eraser_of(*gaussians(count, width, 8, seed=0))(unseen)[:, 0]
    assert abs(erased[labels == 1].mean() - erased[labels == 0].mean()) < 0.8


def test_erasure_is_leace_where_there_are_enough_vectors():
    vectors, labels = gaussians(4000, 10, 2, seed=0)
    vectors = vectors @ torch.randn(10, 10, generator=torch.Generator().manual_seed(0))
    plain = LeaceEraser.fit(vectors, torch.from_numpy(labels), constrain_cov_trace=False)(vectors)
    assert (eraser_of(vectors, labels)(vectors) - plain).norm() < 0.02 * (vectors - plain).norm()


@pytest.mark.parametrize("count, spread", [(4, 1), (80, 1), (80, 0)])
def test_erasing_what_is_not_there_changes_little(count, spread):
    (vectors, labels), (unseen, _) = (gaussians(count, 768, 0, seed) for seed in (0, 1))
    change = eraser_of(spread * vectors, labels)(unseen) - unseen
    assert change.norm() < 0.6 * (unseen - 3).norm()


def test_folds_of_any_size_get_the_erasers_of_the_authors_library():
    (vectors, labels), (unseen, _) = (gaussians(200, 40, 3, seed) for seed in (0, 1))
    vectors = vectors * torch.logspace(0, -1, 40)
    folds = [np.arange(size) for size in (6, 30, 200)]
    found = for_each_fold(fit_eraser, vectors[None], folds, [labels[fold] for fold in folds])
    for number, fold in enumerate(folds):
        known, signs = vectors[fold].double(), torch.from_numpy(2.0 * labels[fold] - 1)
        parts = labels[fold].argsort(kind="stable").argsort() % min(4, len(fold) // 2)
        changes, left_out = [], torch.empty_like(known)
        for out in parts == np.unique(parts)[:, None]:
            plain = LeaceEraser.fit(known[~out], signs[~out], constrain_cov_trace=False)
            left_out[out] = known[out] - plain(known[out])
            changes.append(unseen - plain(unseen.double()))
        taken, whole = (own @ (signs @ known) for own in (left_out, known))
        share = max(signs @ taken / (signs @ whole), taken.std() / whole.std())
        erased = Eraser(*(part[0, number] for part in found))(unseen)
        expected = unseen - torch.stack(changes).mean(0) / share
        torch.testing.assert_close(erased, expected.float(), atol=1e-4, rtol=1e-4)
