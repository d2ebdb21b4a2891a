"""Intervals where the sentences are few, or all alike."""

import numpy as np
import pytest
from scipy import stats

from udlens.stats.differences import difference
from udlens.stats.intervals import Bootstrap, ratio_interval


def ends(columns):
    return [columns["x_low"].item(), columns["x_high"].item()]


def test_a_few_sentences_of_one_length_get_students_interval():
    sums, counts = np.array([3.0, 0, 8, 4, 7]), np.array([2, 0, 2, 2, 2])
    expected = stats.ttest_1samp(sums[counts > 0] / 2, 0).confidence_interval()
    assert ends(Bootstrap(5).columns("x", sums[:, None], counts, -9)) == pytest.approx(expected)


def test_five_sentences_cover_the_truth_nineteen_times_in_twenty():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        counts = rng.integers(8, 13, 5)
        mean, half = ratio_interval(rng.normal(counts, np.sqrt(counts)), counts)
        covered.append(abs(mean - 1) < half)
    assert 0.93 < np.mean(covered) < 0.97


@pytest.mark.parametrize("sentences", [1, 2])
def test_no_spread_gives_no_interval_in_place_of_one_of_zero_width(sentences):
    sums, counts = np.full((sentences, 1), 3.0), np.full(sentences, 5)
    assert np.isnan(ends(Bootstrap(sentences).columns("x", sums, counts))).all()
    gap = difference(0 * sums.T, sums.T, counts)
    assert gap[:3] == (0.6, -np.inf, np.inf) and gap.of_shares(sentences)[:3] == (0.6, -1, 1)


@pytest.mark.parametrize("sentences", [1, 5, 100])
def test_a_perfect_score_has_wilsons_interval(sentences):
    counts = np.full(sentences, 7)
    expected = stats.binomtest(sentences, sentences).proportion_ci(method="wilson")
    found = Bootstrap(sentences).shares("x", counts[:, None] * 1.0, counts)
    assert ends(found) == pytest.approx(expected)


def test_systems_that_never_differed_may_still_differ_by_the_rule_of_three():
    right, counts = np.full((1, 300), 4.0), np.full(300, 5)
    assert difference(right, right, counts).of_shares(300)[:3] == pytest.approx(
        (0, -0.01, 0.01), abs=1e-4
    )
