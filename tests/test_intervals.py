"""Intervals cover the truth at every size, and say nothing that the sentences cannot show."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from udlens.stats.differences import difference
from udlens.stats.intervals import (
    amount_columns,
    cautious_error,
    ratio_interval,
    share_columns,
    share_ends,
    share_interval,
)

# By its path, since the benchmarks are not installed with the package.
coverage = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "benchmarks/coverage.py"))


def ends(columns):
    return [columns["x_low"].item(), columns["x_high"].item()]


@pytest.fixture(scope="module")
def populations():
    return [*coverage.simulated()]


@pytest.mark.parametrize("size", [2, 4, 10, 20, 30, 100])
def test_simulated_sentences_are_covered(size, populations):
    def measured(population):
        """A first look is cheap, and a close one is taken again with more draws."""
        rough = population.coverage(size, 500)
        return rough if rough > 0.97 else population.coverage(size, 5000)

    found = {population.name: measured(population) for population in populations}
    assert {name: share for name, share in found.items() if share < 0.94} == {}


@pytest.mark.parametrize("size", [2, 10, 50])
def test_means_and_differences_over_seeds_are_covered(size):
    assert min(coverage.with_seeds(size, 200, seeds=3, spread=0.03)) >= 0.94


def test_one_pair_a_sentence_is_covered_at_every_size_and_accuracy():
    accuracies = np.linspace(0.5, 0.995, 100)[:, None]
    for size in range(2, 101):
        hits = np.arange(size + 1)
        share = hits / size
        low, high = share_ends(share, share * (1 - share) / (size - 1), size, size)
        covered = (low <= accuracies) & (accuracies <= high)
        assert (stats.binom.pmf(hits, size, accuracies) * covered).sum(1).min() >= 0.95


def test_the_simulation_measures_the_intervals_that_runs_give(populations):
    for population in populations[:12]:
        sums, counts = population.sums[:9, None] * 1.0, population.counts[:9]
        columns = share_columns("x", sums, counts)
        if population.method is coverage.amount:
            columns = amount_columns("x", sums, counts, least=-np.inf)
        assert np.ravel(population.method(sums, counts[:, None])) == pytest.approx(ends(columns))


@pytest.mark.parametrize("items", [1, 4])
def test_items_that_are_right_or_wrong_together_count_as_one(items):
    hits, exact = np.arange(200) < 150, stats.binomtest(150, 200).proportion_ci()
    assert share_interval(items * hits, np.full(200, items)) == pytest.approx(exact)


@pytest.mark.parametrize("sentences", [1, 5, 100])
@pytest.mark.parametrize("score", [0, 1])
def test_a_score_of_none_or_all_has_the_exact_interval_of_its_sentences(sentences, score):
    counts = np.full(sentences, 7)
    expected = stats.binomtest(score * sentences, sentences).proportion_ci()
    assert ends(share_columns("x", score * counts[:, None], counts)) == pytest.approx(expected)


def test_the_error_is_the_jackknifes_and_wider_as_fewer_sentences_carry_it():
    sums, counts = np.array([3.0, 8, 4, 7, 30]), np.array([2, 5, 1, 4, 9])
    without = [np.delete(sums, i).sum() / np.delete(counts, i).sum() for i in range(5)]
    moves = (np.array(without) - sums.sum() / counts.sum()) ** 2
    carrying = moves.sum() ** 2 / (moves**2).sum()
    expected = np.sqrt(4 / 5 * moves.sum()) * (1 + 2 / carrying)
    assert cautious_error(sums, counts) == pytest.approx(expected)


def test_hundreds_of_sentences_get_about_the_bootstraps_interval(populations):
    for population in (populations[2], populations[11]):
        sums, counts = population.sums[:500], population.counts[:500]
        drawn = np.random.default_rng(0).integers(0, 500, (500, 2000))
        resampled = np.quantile(sums[drawn].sum(0) / counts[drawn].sum(0), [0.025, 0.975])
        found = np.ravel(population.method(sums[:, None], counts[:, None]))
        assert found == pytest.approx(resampled, abs=0.06 * np.ptp(resampled))


def test_sentences_with_no_word_to_score_do_not_count():
    sums, counts = np.array([1.0, 0, 2, 0, 2]), np.array([2, 0, 2, 2, 3])
    for interval in (ratio_interval, share_interval):
        assert interval(sums, counts) == interval(np.delete(sums, 1), np.delete(counts, 1))


@pytest.mark.parametrize("sentences", [0, 1, 2, 40])
def test_no_spread_gives_no_interval_in_place_of_one_of_zero_width(sentences):
    sums, counts = np.full((sentences, 1), 3.0), np.full(sentences, 5)
    assert np.isnan(ends(amount_columns("x", sums, counts))).all()


def test_information_that_is_measured_below_zero_may_still_be_above_it():
    sums, counts = np.random.default_rng(0).normal(-3, 1, (50, 1)), np.full(50, 10)
    columns = amount_columns("x", sums, counts)
    assert columns["x"] == 0
    assert ends(columns) == pytest.approx([0, ratio_interval(sums[:, 0], counts)[1]])


@pytest.mark.parametrize("sentences", [1, 3, 5, 6, 7, 12, 40])
def test_a_difference_is_significant_just_if_its_interval_leaves_out_zero(sentences):
    rng, counts = np.random.default_rng(sentences), np.full(sentences, 4)
    for gain in np.linspace(0, 1, 40):
        first, second = rng.binomial(4, [[[0.5 - gain / 2]], [[0.5 + gain / 2]]], (2, 1, sentences))
        found = difference(first, second, counts).of_shares(sentences)
        assert (found.p_value < 0.05) == (found.low > 0 or found.high < 0)
        assert -1 <= found.low < found.high <= 1


def test_skewed_gaps_of_mean_zero_are_seldom_called_a_difference():
    gaps = np.random.default_rng(0).exponential(1, (600, 1, 10)) - 1
    assert np.mean([difference(0 * own, own, np.ones(10)).p_value < 0.05 for own in gaps]) < 0.06


def test_systems_that_never_differed_may_still_differ_by_the_rule_of_three():
    right, counts = np.full((1, 300), 4.0), np.full(300, 5)
    assert difference(right, right, counts).of_shares(300)[:3] == pytest.approx(
        (0, -0.01, 0.01), abs=1e-4
    )
