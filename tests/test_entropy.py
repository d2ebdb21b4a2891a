"""The models of H(Y), against enumeration and against sources whose entropy is known."""

import itertools
import random

import numpy as np
import pytest
import torch
from scipy.special import entr

from udlens.bottleneck.evaluation import entropies, information
from udlens.entropy import classifier as chooser
from udlens.entropy import label_model, tree_model
from udlens.entropy.transitions import SWAP, Configuration, derivation, is_tree
from udlens.heads import TreeHead
from udlens.treebank import Treebank
from udlens.treebank.generated import Language
from udlens.treebank.sentence import DEPREL, FORM, HEAD, Sentence
from udlens.treebank.vocabulary import Vocabulary


def sentence(heads, labels=None):
    cells = [str(head) if head >= 0 else "_" for head in heads]
    labels = labels or ["a"] * len(heads)
    return Sentence.from_words(["w"] * len(heads)).with_columns({HEAD: cells, DEPREL: labels})


def all_trees(length):
    def reaches_root(heads, word):
        for _ in heads:
            word = word and heads[word - 1]
        return word == 0

    return [
        heads
        for heads in itertools.product(range(length + 1), repeat=length)
        if heads.count(0) == 1 and all(reaches_root(heads, w + 1) for w in range(length))
    ]


def per_word(model, sentences):
    return model.loss(sentences).sum() / sum(map(len, sentences))


@pytest.fixture(scope="module")
def toy():
    train = Language().sample("train", 300)
    return train, Vocabulary.of(train).relations


@pytest.mark.parametrize("length", range(1, 6))
def test_legal_actions_rebuild_every_tree_and_swap_only_where_arcs_cross(length):
    trees = all_trees(length)
    assert len(trees) == length ** (length - 1)
    assert trees == list(filter(is_tree, itertools.product(range(-1, length + 1), repeat=length)))
    for heads in trees:
        state, built, actions = Configuration(length), [0] * length, list(derivation(heads))
        for action in actions:
            assert state.legal()[action]
            if arc := state.apply(action):
                built[arc[1]] = arc[0] + 1
        assert state.finished and tuple(built) == heads
        spans = [sorted(arc) for arc in enumerate(heads, 1)]
        assert (SWAP in actions) == any(a < c < b < d for a, b in spans for c, d in spans)


@pytest.mark.parametrize("length", range(1, 5))
def test_all_trees_of_a_length_sum_to_at_most_one_and_each_has_some(length):
    rng, short = random.Random(0), [t for n in (2, 3, 4) for t in all_trees(n)]
    train = [sentence(t, rng.choices("ab", [3, 1], k=len(t))) for t in rng.choices(short, k=300)]
    model = tree_model(train, ["a", "b"])
    labelled = [
        sentence(heads, labels)
        for heads in all_trees(length)
        for labels in itertools.product(*[["root"] if head == 0 else "ab" for head in heads])
    ]
    probabilities = np.exp(-model.loss(labelled))
    assert probabilities.min() > 0 and 0.7 < probabilities.sum() <= 1 + 1e-12
    unlabelled = [sentence(heads, ["_"] * length) for heads in all_trees(length)]
    assert 0.7 < np.exp(-model.loss(unlabelled)).sum() <= 1 + 1e-12


class Choice:
    """A distribution over phrases, kept by length as sums of p and of -p log p."""

    def __init__(self, mass, entropy=None):
        self.mass = np.pad(mass, (0, 99))[:99]
        self.entropy = entr(self.mass) if entropy is None else entropy[:99]

    def __add__(self, other):
        """One phrase and then the other."""
        entropy = np.convolve(self.mass, other.entropy) + np.convolve(self.entropy, other.mass)
        return Choice(np.convolve(self.mass, other.mass), entropy)

    @staticmethod
    def among(*options):
        return Choice(
            sum(p * phrase.mass for p, phrase in options),
            sum(p * phrase.entropy + entr(p) * phrase.mass for p, phrase in options),
        )


def true_entropy():
    """H(tree | length) a word, in closed form from the rules of the generated language."""
    nothing, word = Choice([1.0]), Choice([0, 1.0])

    def maybe(p, phrase, left=0.0):
        return Choice.among((1 - p, nothing), (p * left, phrase), (p * (1 - left), phrase))

    def nominal(depth, locative=False):
        noun = word + maybe(0.35, word) + maybe(0.5, word) + (word if locative else nothing)
        if depth < 2:
            cases = (2 / 3, nominal(depth + 1)), (1 / 3, nominal(depth + 1, locative=True))
            noun += maybe(0.25, Choice.among(*cases))
        return noun

    def argument(depth):  # a pronoun and a bare noun are the same tree
        noun = Choice.among((0.75, nominal(depth)))
        noun.mass[1] += 0.25
        noun.entropy[1] = entr(noun.mass[1])
        return noun

    zipf = 1 / (np.arange(120) + 2)
    transitive = 1 - zipf[::3].sum() / zipf.sum()

    def clause(depth):
        verb = word + argument(depth) + maybe(transitive, argument(depth), left=0.2)
        verb += maybe(0.3, word, left=0.5) + maybe(0.4, nominal(depth + 1, locative=True))
        return verb + maybe(0.3, word + clause(1)) if depth == 0 else verb

    trees = clause(0) + word
    assert trees.mass.sum() == pytest.approx(1)
    return (trees.entropy.sum() - entr(trees.mass).sum()) / (trees.mass @ np.arange(99))


def test_the_estimate_is_within_a_tenth_of_a_languages_true_entropy():
    train, dev = Language().sample("train", 2000), Language().sample("dev", 1000)
    estimate = per_word(tree_model(train, Vocabulary.of(train).relations), dev)
    assert 1 < estimate / true_entropy() < 1.1


@pytest.mark.parametrize("sentences", [500, 2000])
def test_the_slack_is_about_what_the_estimate_has_too_much(sentences):
    train, dev = Language().sample("train", sentences), Language().sample("dev", 1000)
    heads = [TreeHead.of(Vocabulary.of(train))]
    columns = entropies(heads, [Treebank("toy", "", train, dev)], "dev")
    h_y, slack = (column.sum().item() / sum(map(len, dev)) for column in columns.values())
    assert 0.7 < slack / (h_y - true_entropy()) < 2


def test_an_interval_is_cut_at_h_y_and_keeps_its_width_below():
    entropies, losses = np.tile([0.2, 2, 0.4, 1.5], 3), np.tile([0, 0, 0, 0.1], 3)
    found = information(np.ones(12), losses, entropies)
    assert found["i_yt_high"] == found["h_y"] > found["i_yt"]
    assert found["i_yt"] - found["i_yt_low"] > 10 * (found["i_yt_high"] - found["i_yt"])


def test_the_estimate_is_close_to_a_markov_chains_true_entropy():
    rng = np.random.default_rng(0)
    moves = np.array([0.7, 0.2, 0.1, 0, 0])
    chains = (rng.choice(5, (800, 10), p=moves).cumsum(1) % 5).tolist()
    assert per_word(label_model(chains[:400]), chains[400:]) == pytest.approx(
        entr(moves).sum(), rel=0.05
    )


def test_labels_that_cost_nothing_do_not_give_the_arcs_away():
    # The first word's label tells the rest of the tree, which is a coin toss.
    pair = [sentence([2, 0, 2], ["a", "root", "a"]), sentence([2, 3, 0], ["other", "a", "root"])]
    assert tree_model(pair * 200, ["a"]).loss(pair).mean() == pytest.approx(np.log(2), abs=0.03)
    sequences = [[0, 0], [-100, 1]]
    losses = label_model(sequences * 200).loss([[-1, 0], [-1, 1]])
    assert np.exp(-losses).sum() <= 1


def test_thousands_of_labels_and_unseen_ones_share_at_most_all_probability():
    rng = np.random.default_rng(0)
    model = label_model((rng.zipf(1.2, (200, 10)) % 2000).tolist())
    probabilities = np.exp(-model.loss([[label] for label in range(3000)]))
    assert probabilities.min() > 0 and 0.999 < probabilities.sum() <= 1
    assert model.loss([[-1, -100], []]).tolist() == [0, 0]


def test_the_figure_depends_on_nothing_but_the_training_trees(toy, tmp_path, monkeypatch):
    train, relations = toy[0][:60], toy[1]
    expected = tree_model(train, relations).loss(train)
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    reworded = [s.with_columns({FORM: ["x"] * len(s)}) for s in train]
    threads, stream = torch.get_num_threads(), torch.manual_seed(123).get_state()
    torch.set_num_threads(2)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            model = tree_model(reworded, relations)
            np.testing.assert_array_equal(model.loss(reworded), expected)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(torch.get_rng_state(), stream)
    assert [model.loss([s])[0] for s in train] == pytest.approx(expected, rel=1e-12)


def test_a_training_set_is_fitted_once_and_a_damaged_entry_again(toy, tmp_path, monkeypatch):
    (train, relations), fits, fit = toy, [], chooser.fit
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    monkeypatch.setattr(chooser, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    first, again = (tree_model(train[:9], relations).loss(train) for _ in range(2))
    assert len(fits) == 1 and (first == again).all()
    (file,) = tmp_path.glob("entropy/*/*.safetensors")
    file.write_bytes(file.read_bytes()[:-800] + bytes(800))
    assert (tree_model(train[:9], relations).loss(train) == first).all() and len(fits) == 2
    tree_model(train[:8], relations).loss(train)
    monkeypatch.setattr(chooser, "VERSION", 0)
    tree_model(train[:8], relations).loss(train)
    assert len(fits) == 4


def test_half_annotated_sentences_are_left_out_and_have_no_loss(toy):
    train, relations, half = toy[0][:9], toy[1], sentence([2, 0, -1])
    losses = tree_model([half, *train], relations).loss([train[0], half])
    assert losses[0] == tree_model(train, relations).loss(train[:1])[0] and np.isnan(losses[1])
    assert np.isnan(tree_model([half], relations).loss([half])).all()


@pytest.mark.parametrize("heads", [[0], [2, 0], list(range(1000)), [*range(3, 1001), 0, 999]])
def test_one_training_sentence_of_any_length_is_enough(heads):
    losses = tree_model([sentence(heads)], ["a"]).loss([sentence(heads), sentence([3, 0, 2])])
    assert np.isfinite(losses).all() and losses[1] > 0
    assert np.isfinite(label_model([[0] * len(heads)]).loss([[0, 1]])).all()
