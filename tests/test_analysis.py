"""PDI, information estimates, probes and significance, on cases with known answers."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import rel_entr
from sklearn.metrics import mutual_info_score

from udlens.analysis import pdi
from udlens.analysis.balance import by_category
from udlens.analysis.dictionary import describe_tree
from udlens.bottleneck.annealing import separation
from udlens.bottleneck.tags import TaggedWords
from udlens.probes import tags as probes
from udlens.probes.classifiers import tanh_guesses
from udlens.stats import granularity, information
from udlens.stats.intervals import mean_interval
from udlens.stats.significance import paired_permutation_test
from udlens.treebank.generated import Language
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, LEMMA, UPOS, Sentence


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_pdi_is_scikit_learns_mutual_information(rng):
    binned, tags = rng.integers(0, 16, (90, 12)), rng.choice(list("abcde"), 90)
    result = pdi.discriminate(binned, tags, 6, permutations=5)
    np.testing.assert_allclose(
        result.pdi, [mutual_info_score(tags, unit) for unit in binned.T], atol=1e-12
    )


def test_pure_noise_has_a_large_mass_but_no_excess(rng):
    binned, tags = rng.integers(0, 16, (100, 128)), rng.choice(list("abcdefghij"), 100)
    result = pdi.discriminate(binned, tags, 64)
    assert result.mass > 80 and abs(result.mass_excess) < 1.5
    assert (result.q_values > 0.05).all()
    assert abs(pdi.on_equal_types(binned, tags, 64, draws=30)[1]) < 1.5


def test_a_planted_unit_is_found(rng):
    binned, tags = rng.integers(0, 16, (120, 128)), rng.integers(0, 4, 120)
    binned[:, 77] = 4 * tags + rng.integers(0, 4, 120)
    result = pdi.discriminate(binned, tags, 64)
    assert np.flatnonzero(result.q_values <= 0.05).tolist() == [77]
    assert result.pdi[77] == pytest.approx(information.label_entropy(tags))


def test_the_head_stays_within_half_the_mass():
    result = pdi.Discrimination(
        np.array([1.0, 3, 1, 2, 1, 1, 1]), np.zeros((1, 7)), forward_units=2
    )
    assert pdi.head(result.pdi).tolist() == [1, 3] and result.forwardness() == 0.5


def test_base_measures_bins_and_ppdi():
    word = [np.array([[0.5], [-0.5], [-0.2]])]
    assert pdi.base_measure(word, "avg_abs") == pytest.approx(0.4)
    assert pdi.base_measure(word, "max_abs_diff") == pytest.approx(1.0)
    assert pdi.to_bins(np.array([0, 0.124, 0.126, 2.0]), "max_abs_diff").tolist() == [0, 0, 1, 15]
    assert pdi.pairwise(
        np.array([[0.9], [0.9], [0.2], [0.5]]), ["N", "N", "V", "A"], "N", "V"
    ) == pytest.approx(0.7)


def test_word_types_follow_the_papers_thresholds():
    counts = {
        ("kept", "NOUN"): 6,
        ("kept", "VERB"): 4,
        ("mixed", "NOUN"): 5,
        ("mixed", "VERB"): 5,
        ("rare", "NOUN"): 7,
        ("7", "NUM"): 9,
        ("a", "DET"): 8,
    }
    sentences = [
        Sentence.from_words([form] * n).with_columns({UPOS: [tag] * n})
        for (form, tag), n in counts.items()
    ]
    assert pdi.word_types(sentences) == {"a": "DET", "kept": "NOUN"}
    assert pdi.word_types(sentences, excluded=(), min_length=2) == {"kept": "NOUN"}


def test_information_estimates_have_their_closed_forms(rng):
    four = np.arange(400) % 4
    assert information.retained_by_counts(four // 2, four) == pytest.approx(0.5)
    assert information.retained_by_counts(np.arange(400) // 4 % 2, four) == pytest.approx(0)
    assert information.retained_by_classifier(np.full(400, math.log(0.5)), four) == pytest.approx(
        0.5
    )
    one, other = rng.integers(0, 7, (2, 200))
    joint = np.bincount(7 * one + other).reshape(7, 7) / 200
    shared = rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()
    assert information.retained_by_counts(one, other) == pytest.approx(
        shared / stats.entropy(joint.sum(0))
    )


def test_the_permutation_test_has_known_answers(rng):
    assert paired_permutation_test(np.ones(6), np.zeros(6)) == 2 / 2**6
    assert paired_permutation_test(np.arange(9), np.arange(9)) == 1
    one, other = rng.integers(0, 9, (2, 12))
    exact = stats.permutation_test(
        (one, other), lambda a, b: a.sum() - b.sum(), permutation_type="samples"
    ).pvalue
    assert paired_permutation_test(one, other) == pytest.approx(exact)
    signs = np.array([1] * 60 + [-1] * 40)
    assert paired_permutation_test(signs, np.zeros(100)) == pytest.approx(
        stats.binomtest(60, 100).pvalue, abs=0.008
    )


def test_intervals_and_category_tests_match_scipy():
    assert mean_interval([1, 2, 3]) == pytest.approx((2, 4.30265 / math.sqrt(3)), abs=1e-4)
    base, other = [90.0, 85.0, 92.0], [90.5, 85.9, 92.2]
    names = ["Hungarian-Szeged", "Tamil-TTB", "Coptic-Scriptorium"]
    accuracy = {n: {(64, 64): b, (128, 0): o} for n, b, o in zip(names, base, other, strict=True)}
    found = {c.name: c for c in by_category(accuracy | {"English-EWT": {(64, 64): 1.0}}, (64, 64))}
    assert found["agglutinative"].gains[128, 0] == pytest.approx(
        (1.6 / 3, stats.ttest_rel(other, base).pvalue)
    )
    assert found["weakly prefixing"].gains[128, 0][1] is None and found["overall"].languages == 3


def test_separation_of_a_pair():
    apart = separation(np.log([[0.9, 1e-30, 0.1], [1e-30, 0.9, 0.1]]), 0, 1)
    assert (apart.share, apart.information, apart.gap) == pytest.approx(
        (0.5, 0.9 * math.log(2), 0.9)
    )
    together = separation(np.log([[0.6, 0.2, 0.2], [0.3, 0.1, 0.6]]), 0, 1)
    assert (together.share, together.information) == pytest.approx((0.75, 0))


def test_the_tree_is_described_by_its_words():
    tree = describe_tree(
        {"": 0.5}, ["0", "0", "0", "1"], ["a", "a", "b", "b"], ["DET", "DET", "X", "X"], ["det"] * 4
    )
    left, right = tree["children"]
    assert (tree["beta"], left["share"], left["words"], right["upos"]) == (
        0.5,
        0.75,
        ["a", "b"],
        {"X": 1.0},
    )


def planted(split, column, rng):
    """Tags that hold one column of the annotation, and nothing else."""
    sentences = Language().sample(split, 250)
    values = [value for s in sentences for value in s.column(column)]
    vectors = np.stack(
        [np.random.default_rng(list(value.encode())).standard_normal(24) for value in values]
    )
    vectors = (vectors + 0.01 * rng.standard_normal(vectors.shape)).astype("f")
    return TaggedWords(sentences, False, vectors, vectors, None)


def test_probes_find_what_was_planted_and_nothing_else(rng):
    upos, feats, lemma = (
        [planted(split, column, rng) for split in ("train", "dev")]
        for column in (UPOS, FEATS, LEMMA)
    )
    assert probes.upos_probe(*upos)["upos_retained"] > 0.98
    assert probes.syntactic_probe("tense", *feats)["tense"] == 1
    blind = probes.syntactic_probe("tense", *upos)
    assert blind["tense"] == pytest.approx(blind["tense_baseline"], abs=0.1)
    assert probes.syntactic_probe("transitivity", *lemma)["transitivity"] > 0.85
    found = probes.stem_probe(*lemma, stemmer=None)
    assert found["stem_error"] == 0 and 0 < found["stem_unseen"] < 0.2
    assert probes.stem_probe(*upos, stemmer=None)["stem_error"] > 0.5
    assert probes.upos_probe(*upos)["upos_kept"] > 0.98
    assert probes.lemma_stem_probe(*lemma, stemmer=None)["lemma_stem_error_mean"] < 0.01
    assert probes.lemma_stem_probe(*upos, stemmer=None)["lemma_stem_error_mean"] > 0.5


def test_the_tanh_probe_learns_what_no_line_separates_and_leaves_the_random_stream(rng):
    points = rng.standard_normal((1500, 2))
    labels, stream = np.where(points.prod(1) > 0, "same", "other"), torch.get_rng_state()
    with torch.inference_mode():
        guesses = tanh_guesses(points[:1000], labels[:1000], points[1000:])
    assert (guesses == labels[1000:]).mean() > 0.95 and torch.equal(stream, torch.get_rng_state())


def test_cross_entropies_approach_the_true_ones_and_memorising_gains_nothing(rng):
    contexts = rng.integers(0, 4, 20_000)
    labels = (contexts + (rng.random(20_000) < 0.2)) % 4
    known, asked = labels[:10_000], labels[10_000:]

    def given(values):
        return granularity.conditional_cross_entropy(known, values[:10_000], asked, values[10_000:])

    assert granularity.cross_entropy(known, asked) == pytest.approx(math.log(4), abs=0.002)
    assert given(contexts) == pytest.approx(stats.entropy([0.2, 0.8]), abs=0.015)
    assert given(rng.integers(0, 5000, 20_000)) == pytest.approx(math.log(4), abs=0.002)
    assert math.isfinite(granularity.conditional_cross_entropy(["a"], ["x"], ["b"], ["y"]))


def discrete_tags(split, choose):
    """The likeliest tag is the word's UPOS, and the sampled one is `choose` of that."""
    sentences = Language().sample(split, 150)
    names = "ADJ ADP ADV CCONJ DET NOUN PRON PUNCT VERB".split()
    gold = np.array([names.index(tag) for s in sentences for tag in s.column(UPOS)])
    return TaggedWords(sentences, True, np.eye(64)[gold], np.eye(64)[choose(gold)], None)


def test_pos_kept_gives_random_tags_nothing_where_counts_on_dev_flatter_them(rng):
    words = [
        discrete_tags(s, lambda gold: rng.integers(0, 64, len(gold))) for s in ("train", "dev")
    ]
    found = probes.upos_probe(*words)
    assert found["upos_kept"] < 0.005 and found["upos_retained_sampled"] > 0.05
    assert found["upos_kept_mean"] > 0.999
    entropies = probes.tag_entropies(*words)
    assert entropies["h_tag"] == pytest.approx(math.log(64), abs=0.05)
    assert entropies["h_tag_mean"] == pytest.approx(found["h_upos"])
    assert entropies["h_tag_given_type_mean"] == pytest.approx(found["h_upos_given_type"])
    assert entropies["rate_gap"] < 0.002  # p(t|x) here is the gold tag itself
    assert entropies["entropy_gap"] == entropies["h_tag_given_type"] - found["h_upos_given_type"]


def test_a_verb_is_not_called_intransitive_where_an_arc_is_missing():
    columns = {UPOS: ["VERB", "NOUN"], HEAD: ["0", "_"], DEPREL: ["root", "_"]}
    half = Sentence.from_words(["eat", "fish"]).with_columns(columns)
    assert probes.transitivity_labels(half) == [None, None]


def test_a_probe_that_the_treebank_cannot_support_says_why():
    sentences = Language("isolating").sample("train", 50)
    vectors = np.zeros((sum(map(len, sentences)), 2))
    words = TaggedWords(sentences, False, vectors, vectors, None)
    with pytest.raises(probes.Unsupported, match="tense"):
        probes.syntactic_probe("tense", words, words)
