"""Whitened directions against least squares, and a lens that does not depend on a layer's axes."""

import numpy as np
import planted
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge

from udlens.embeddings.lookup import open_source
from udlens.heads import head_for
from udlens.heads.readouts import Answer
from udlens.lens import probe
from udlens.networks.layout import Layout
from udlens.probing.spectrum import leading
from udlens.probing.whitening import SHRINKAGES, Moments, Whitening


def skewed(size, decades=2):
    """An invertible map whose condition number is 10 to this power."""
    left, right = (torch.linalg.qr(planted.code(side, (size, size))).Q for side in "lr")
    return left * torch.logspace(0, -decades, size) @ right


def sample(name, words, units=12):
    vectors = planted.code(name, (words, units)).double()
    vectors -= vectors.mean(0)
    weights = planted.code("weights", (units, 3)).double()
    return vectors, vectors @ weights + 4 * planted.code(f"{name} noise", (words, 3))


def gram(rows):
    """What is left of some vectors once their axes and their common scale are forgotten."""
    return (rows @ rows.T / rows.square().sum()).float()


def test_with_no_partner_the_directions_are_those_of_least_squares():
    vectors, covariates = sample("train", 200)
    found = Whitening(Moments.of(vectors, [covariates], {})).directions(0, 0, 5).double()
    fitted = LinearRegression(fit_intercept=False).fit(vectors, covariates).predict(vectors)
    torch.testing.assert_close(gram(vectors @ found), gram(torch.from_numpy(fitted)))
    assert (vectors @ found).square().sum(1).mean() == pytest.approx(1)


def test_an_invertible_map_changes_nothing_that_a_probe_sees():
    vectors, covariates = sample("train", 200)

    def seen(own):
        halves = (
            Moments.of(own[half], [covariates[half]], {0: (own[half], own.roll(1, 0)[half])})
            for half in (slice(80), slice(80, None))
        )
        return gram(own @ Whitening(next(halves) + next(halves)).directions(0, 0, 6).double())

    torch.testing.assert_close(seen(vectors @ skewed(12).double()), seen(vectors))


@pytest.mark.parametrize("narrow", [0, 100])
def test_the_ridge_is_the_one_that_held_out_words_like_best(narrow, monkeypatch):
    monkeypatch.setattr("udlens.probing.whitening._NARROW", narrow)
    (vectors, covariates), (others, theirs) = sample("train", 40, 30), sample("held", 500, 30)
    ridges = np.array(SHRINKAGES) * float(vectors.square().sum(0).mean())
    guesses = [
        Ridge(r, fit_intercept=False).fit(vectors, covariates).predict(others) for r in ridges
    ]
    best = np.argmax([(own * theirs.numpy()).sum() / np.linalg.norm(own) for own in guesses])
    whitening = Whitening(Moments.of(vectors, [covariates], {}))
    assert 0 < best < len(ridges) - 1
    (found,) = whitening.best_ridges(Moments.of(others, [theirs], {}))
    assert found == pytest.approx(ridges[best])


def test_a_dead_layer_has_no_directions():
    dead = Moments.of(torch.zeros(9, 4), [torch.ones(9, 2)], {0: (torch.zeros(9, 4),) * 2})
    whitening = Whitening(dead)
    assert not whitening.directions(0, *whitening.best_ridges(dead), 2).any()


@pytest.mark.parametrize("narrow", [0, 100])
def test_rounding_in_a_layer_of_low_rank_is_no_direction(narrow, monkeypatch):
    monkeypatch.setattr("udlens.probing.whitening._NARROW", narrow)
    vectors, covariates = sample("train", 3000)
    wide = vectors @ planted.code("widening", (12, 48)).double()

    def seen(own):
        moments = Moments.of(own, [covariates.to(own)], {0: (own, own.roll(1, 0))})
        whitening = Whitening(moments)
        return gram(
            own[:200] @ whitening.directions(0, *whitening.best_ridges(moments), 20).to(own)
        )

    torch.testing.assert_close(seen(wide.float()), seen(vectors), atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    "shape, rank, dead",
    [((600, 1300), 600, 0), ((600, 1300), 5, 0), ((600, 1300), 600, 500), ((600, 30), 30, 0)],
)
def test_the_leading_eigenvectors_are_those_of_a_whole_decomposition(shape, rank, dead):
    """The first is nearly all noise, whose eigenvalues lie as close together as any."""
    left = torch.linalg.qr(planted.code("left", (shape[0], rank))).Q
    matrix = left @ planted.code("right", (rank, shape[1]))
    matrix[:, :10] *= 30
    matrix[len(matrix) - dead :] = 0
    (values, vectors), whole = leading(matrix, 41), matrix.double().numpy()
    expected, axes = (own[..., -len(values) :] for own in np.linalg.eigh(whole @ whole.T))
    np.testing.assert_allclose(values, expected[::-1], rtol=1e-3, atol=1e-5 * expected[-1])
    found = (vectors * (values - values[-1])) @ vectors.T
    expected = (axes * (expected - expected[0])) @ axes.T
    assert np.linalg.norm(found.numpy() - expected) < 1e-4 * np.linalg.norm(expected)


def test_a_trees_covariates_stay_within_each_sentence():
    head = head_for("tree")
    head.labels = ["root", "a", "b"]
    # Two sentences: a → root ← b, and a root with a word of no known head.
    gold = Answer(torch.tensor([2, 0, 2, 0, -1]), torch.tensor([1, 0, 2, 0, -1]), Layout.of([3, 2]))
    *labels, place = (head.lens_readout().covariates(gold) > 0).split([3, 3, 3, 3, 3, 9], dim=1)
    own, before, after, above, below = (
        [row.nonzero().flatten().tolist() for row in part] for part in labels
    )
    assert own == [[1], [0], [2], [0], []]
    assert before == [[], [1], [0], [], [0]]
    assert after == [[0], [2], [], [], []]
    assert above == [[0], [], [0], [], []]
    assert below == [[], [1, 2], [], [], []]
    assert place.nonzero().tolist() == [[0, 5], [2, 3]]


def test_a_layer_scores_alike_on_any_axes(coins):
    source = open_source(f"planted.Planted={coins}")
    source.network  # noqa: B018

    def layers(words):
        """The word, then the tree under some noise, and then the same on very unequal axes."""
        if tuple(words) not in source.gold:
            return source.type_vectors(words).expand(3, -1, -1)
        tree = source.layer(words, 3) + 0.7 * source.layer(words, 1)
        return torch.stack([source.layer(words, 0), tree, tree @ skewed(planted.WIDTH, 2.5)])

    rows = probe(layers, coins, ["tree"], layers=[1, 2], max_words=2500, max_test_words=0).layers
    assert rows.score[0] > 0.6
    assert rows.score[1] == pytest.approx(rows.score[0], abs=0.03)
    assert rows.beyond_word[1] == pytest.approx(rows.beyond_word[0], abs=0.1)
    assert rows.whitened[1] == 1
    assert rows.units_read[1] == planted.WIDTH
