"""The tree distribution and the decoder, against enumeration of every tree."""

import itertools
from functools import cache

import numpy as np
import pytest
import torch
from helpers import assert_single_root_tree
from hypothesis import given
from hypothesis import strategies as st

from udlens.networks.biaffine import BiaffineParser, ParserSettings
from udlens.networks.decoding import decode
from udlens.networks.elimination import eliminate
from udlens.networks.layout import Layout
from udlens.networks.matrix_tree import arc_marginals, log_partition, log_probability

LENGTHS = [5, 1, 3, 2, 4, 5]


@cache
def all_trees(n):
    def reaches_root(heads, word):
        for _ in range(n):
            word = word and heads[word - 1]
        return word == 0

    return torch.tensor(
        [
            h
            for h in itertools.product(range(n + 1), repeat=n)
            if h.count(0) == 1 and all(reaches_root(h, w + 1) for w in range(n))
        ]
    )


def tree_scores(scores, n):
    return scores[all_trees(n), torch.arange(1, n + 1)].sum(1)


def test_enumeration_finds_cayleys_number_of_trees():
    assert [len(all_trees(n)) for n in range(1, 6)] == [n ** (n - 1) for n in range(1, 6)]


@pytest.mark.parametrize("spread", [1, 30, 300, 900])
def test_partition_gradient_and_decoder_match_enumeration(spread):
    for seed in range(25):
        generator = torch.Generator().manual_seed(seed)
        scores = (
            (spread * torch.randn(len(LENGTHS), 7, 7, generator=generator))
            .double()
            .requires_grad_()
        )
        expected = torch.stack(
            [tree_scores(s, n).logsumexp(0) for s, n in zip(scores, LENGTHS, strict=True)]
        )
        actual = log_partition(scores, torch.tensor(LENGTHS))
        torch.testing.assert_close(actual, expected, atol=1e-9, rtol=0)
        (gradient,) = torch.autograd.grad(expected.sum(), scores)
        torch.testing.assert_close(
            torch.autograd.grad(actual.sum(), scores)[0], gradient, atol=1e-9, rtol=0
        )
        torch.testing.assert_close(
            arc_marginals(scores, torch.tensor(LENGTHS)), gradient, atol=1e-9, rtol=0
        )
        best = [
            all_trees(n)[tree_scores(s, n).argmax()] for s, n in zip(scores, LENGTHS, strict=True)
        ]
        assert decode(scores, LENGTHS).tolist() == torch.cat(best).tolist()


def test_a_cycle_that_wins_by_hundreds_does_not_cancel():
    scores = torch.zeros(1, 5, 5)
    scores[0, 1, 2] = scores[0, 2, 1] = scores[0, 3, 4] = scores[0, 4, 3] = 800
    assert log_partition(scores, torch.tensor([4])).item() == pytest.approx(
        tree_scores(scores[0].double(), 4).logsumexp(0).item()
    )


def test_long_sentences_match_the_closed_form():
    n = 120
    assert log_partition(torch.zeros(1, n + 1, n + 1), torch.tensor([n])).item() == pytest.approx(
        (n - 1) * np.log(n)
    )
    marginals = arc_marginals(50 * torch.randn(1, n + 1, n + 1), torch.tensor([n]))[0]
    np.testing.assert_allclose([*marginals.sum(0)[1:], marginals[0].sum()], 1, atol=1e-8)


@given(
    st.integers(1, 40),
    st.integers(0, 10**6),
    st.sampled_from([0, 1, 1e4, float("inf"), float("nan")]),
    st.booleans(),
)
def test_any_scores_decode_to_a_single_root_tree(n, seed, scale, ties):
    scores = torch.randn(1, n + 1, n + 1, generator=torch.Generator().manual_seed(seed))
    assert_single_root_tree(decode((scores.round() if ties else scores) * scale, [n]).tolist())


def labelled_trees(n, labels):
    return itertools.product(all_trees(n).tolist(), itertools.product(range(labels), repeat=n))


def test_the_parser_is_a_distribution_over_labelled_trees():
    parser = BiaffineParser(4, 2, ParserSettings(8, 1, 8, 4)).eval()
    for parameter in parser.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    layout = Layout.of([3])
    scores = parser(torch.randn(3, 4), layout)
    total = sum(
        (-parser.loss(scores, torch.tensor(h), torch.tensor(r), layout)).exp().item()
        for h, r in labelled_trees(3, 2)
    )
    # The root word's label is void, so each tree came twice.
    assert total / 2 == pytest.approx(1, abs=1e-5)


def half_annotated(n, generator):
    tree = all_trees(n)[torch.randint(len(all_trees(n)), (), generator=generator)]
    hidden = torch.rand(n, generator=generator) < torch.rand((), generator=generator)
    return tree.masked_fill(hidden, -1)


@pytest.mark.parametrize("spread", [1, 10, 30, 300, 900])
def test_half_annotated_trees_match_enumeration(spread):
    for seed in range(25):
        generator = torch.Generator().manual_seed(seed)
        scores = spread * torch.randn(len(LENGTHS), 7, 7, generator=generator).double()
        scores.requires_grad_()
        heads, expected = torch.full((len(LENGTHS), 7), -1), []
        for row, n in enumerate(LENGTHS):
            known = heads[row, 1 : n + 1] = half_annotated(n, generator)
            agrees = ((all_trees(n) == known) | (known < 0)).all(1)
            expected.append(tree_scores(scores[row], n).log_softmax(0)[agrees].logsumexp(0))
        actual, expected = (
            log_probability(scores, torch.tensor(LENGTHS), heads),
            torch.stack(expected),
        )
        torch.testing.assert_close(actual, expected, atol=1e-9, rtol=0)
        gradients = [torch.autograd.grad(x.sum(), scores)[0] for x in (actual, expected)]
        torch.testing.assert_close(*gradients, atol=1e-9, rtol=0)


@pytest.mark.parametrize("tree", [True, False])
@pytest.mark.parametrize("known", [(2, -1, -1), (-1, 0, -1), (-1, -1, -1), (3, 0, 2), (-1, 3, 1)])
def test_the_partial_loss_sums_over_every_way_to_finish_the_annotation(tree, known):
    torch.manual_seed(0)
    parser = BiaffineParser(4, 2, ParserSettings(8, 1, 8, 4)).eval()
    for parameter in parser.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    layout, labels = Layout.of([3]), torch.tensor([1, 0, 1])
    scores = parser(torch.randn(3, 4), layout)
    any_heads = [
        h for h in itertools.product(range(4), repeat=3) if all(np.not_equal(h, [1, 2, 3]))
    ]
    known = torch.tensor(known)
    finished = torch.stack(
        [
            parser.loss(scores, heads, labels.masked_fill(known < 0, -1), layout, tree)
            for heads in (all_trees(3) if tree else torch.tensor(any_heads))
            if ((heads == known) | (known < 0)).all()
        ]
    )
    actual = parser.loss(scores, known, labels, layout, tree, partial=True)
    torch.testing.assert_close(actual, -(-finished).logsumexp(0), atol=1e-5, rtol=0)


@pytest.fixture
def eliminated(monkeypatch):
    """The shapes of the scores that went to the back-up."""
    shapes = []

    def spy(scores):
        shapes.append(tuple(scores.shape))
        return eliminate(scores)

    monkeypatch.setattr("udlens.networks.matrix_tree.eliminate", spy)
    return shapes


def test_only_a_sentence_that_cancels_is_eliminated_and_at_its_own_length(eliminated):
    scores = torch.randn(3, 201, 201, generator=torch.Generator().manual_seed(0))
    scores[:, 0] -= 500  # every tree has one root arc, so training leaves their level free
    lengths = torch.tensor([200, 4, 1])
    log_partition(scores, lengths)
    chain = torch.arange(-1, 200).masked_fill(torch.arange(201) % 3 == 0, -1)
    log_probability(scores[:1], lengths[:1], chain[None])
    assert not eliminated
    scores[1, 1, 2] = scores[1, 2, 1] = scores[1, 3, 4] = scores[1, 4, 3] = 60
    assert log_partition(scores, lengths)[1].item() == pytest.approx(
        tree_scores(scores[1].double(), 4).logsumexp(0).item(), abs=1e-9
    )
    assert eliminated == [(1, 5, 5)]


@pytest.mark.parametrize("spread", [3, 10, 20, 300])
def test_float32_scores_near_the_limit_of_the_determinant_match_enumeration(spread):
    scores = spread * torch.randn(400, 6, 6, generator=torch.Generator().manual_seed(0))
    scores = scores + scores.mT  # which makes cycles of two
    exact = scores.double().requires_grad_()
    expected = exact[:, all_trees(5), torch.arange(1, 6)].sum(2).logsumexp(1)
    lengths = torch.full((400,), 5)
    torch.testing.assert_close(log_partition(scores, lengths), expected, atol=1e-6, rtol=0)
    (marginals,) = torch.autograd.grad(expected.sum(), exact)
    torch.testing.assert_close(arc_marginals(scores, lengths), marginals, atol=1e-6, rtol=0)


@pytest.mark.parametrize("mask", [-1e4, -1e9, -torch.inf])
@pytest.mark.parametrize("spread", [1, 300])
def test_a_callers_own_masks_hold(mask, spread):
    generator = torch.Generator().manual_seed(0)
    for _ in range(20):
        scores = spread * torch.randn(1, 6, 6, generator=generator).double()
        known = torch.cat([torch.tensor([-1]), half_annotated(5, generator)])
        scores.masked_fill_((known >= 0) & (torch.arange(6)[:, None] != known), mask)
        assert log_partition(scores, torch.tensor([5])).item() == pytest.approx(
            tree_scores(scores[0], 5).logsumexp(0).item(), abs=1e-5
        )


def test_longer_sentences_near_the_limit_match_the_elimination(eliminated, monkeypatch):
    scores = 7 * torch.randn(600, 21, 21, generator=torch.Generator().manual_seed(0))
    scores, lengths = scores + scores.mT, torch.full((600,), 20)
    marginals = arc_marginals(scores, lengths)
    assert 10 < eliminated[0][0] < 100
    monkeypatch.setattr("udlens.networks.matrix_tree._FLOAT32_TOLERANCE", 0)
    torch.testing.assert_close(marginals, arc_marginals(scores, lengths), atol=1e-6, rtol=0)
    assert eliminated[1][0] == 600


def test_several_threads_decode_the_same_trees(monkeypatch):
    lengths = torch.randint(1, 40, (200,)).tolist()
    scores = torch.randn(200, 40, 40)
    alone = [decode(own[None], [n]) for own, n in zip(scores, lengths, strict=True)]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert decode(scores, lengths).equal(torch.cat(alone))
