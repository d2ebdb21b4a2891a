"""A unit gets a label, a side and top words only as far as the data show them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import mutual_info_score

from callbacks import PDI
from udlens.analysis import pdi
from udlens.embeddings.lookup import open_source
from udlens.probing.examples import LensExamples, labels_of
from udlens.probing.units import UnitSettings, unit_rows
from udlens.store.vectors import StoredVectors
from udlens.treebank import Sentence, Treebank
from udlens.treebank.sentence import UPOS

TYPES = {"ADJ": 60, "NOUN": 160, "VERB": 80, "PROPN": 20, "PUNCT": 5, "INTJ": 1}
FORMS = [f"{tag}-{i}" for tag, count in TYPES.items() for i in range(count)]
NOISE = dict(zip(FORMS, np.random.default_rng(0).normal(size=len(FORMS)), strict=True))
UNITS = {
    "names": lambda tag, i, noise: tag == "PROPN",
    "marks": lambda tag, i, noise: -2 * (tag == "PUNCT"),
    "constant": lambda tag, i, noise: 0.3,
    "dead": lambda tag, i, noise: 0,
    "noise": lambda tag, i, noise: noise,
    "one word": lambda tag, i, noise: 50 * ((tag, i) == ("ADJ", 0)),
    "verbs and an outlier": lambda tag, i, noise: (
        noise + 3 * (tag == "VERB") - 900 * (tag == "INTJ")
    ),
    "both ends": lambda tag, i, noise: noise + (tag == "ADJ") * (-1) ** i * 9,
    "all but names": lambda tag, i, noise: (tag != "PROPN") * (5 + noise),
}


def vectors(words):
    parts = [(*word.split("-"), NOISE.get(word, 0)) for word in words]
    return torch.tensor([[float(f(t, int(i), x)) for f in UNITS.values()] for t, i, x in parts])


@pytest.fixture(scope="module")
def units():
    forms = np.random.default_rng(0).permutation(FORMS * 3).tolist()
    sentences = [Sentence.from_words(forms[i : i + 20]) for i in range(0, len(forms), 20)]
    sentences = [s.with_columns({UPOS: [w.split("-")[0] for w in s.forms]}) for s in sentences]
    source = open_source(lambda words: vectors([w if w in NOISE else "X-0" for w in words]))
    stored = StoredVectors(source, sentences, "residual").fill()
    examples = LensExamples(sentences, labels_of(sentences, ["upos"]), stored)
    rows = unit_rows(examples, source.layers, "upos", UnitSettings(permutations=1000))
    return {list(UNITS)[row["unit"]]: row for row in rows}


def test_a_unit_of_proper_nouns_has_all_their_information(units):
    share = TYPES["PROPN"] / len(FORMS)
    entropy = -share * np.log(share) - (1 - share) * np.log(1 - share)
    assert units["names"]["pdi"] == pytest.approx(entropy)


@pytest.mark.parametrize(
    ("unit", "label", "side", "words"),
    [
        ("names", "PROPN", "high", 8),
        ("marks", "PUNCT", "low", 5),
        ("verbs and an outlier", "VERB", "high", 8),
    ],
)
def test_top_words_are_those_that_move_the_unit(units, unit, label, side, words):
    row = units[unit]
    assert (row["label"], row["side"]) == (label, side)
    assert [word.split("-")[0] for word in row["top_words"].split()] == [label] * words


@pytest.mark.parametrize("unit", ["constant", "dead", "noise", "one word", "both ends"])
def test_a_unit_that_marks_nothing_gets_no_label(units, unit):
    assert np.isnan([units[unit][column] for column in ("label", "side", "top_words")]).all()


def test_words_on_which_a_unit_is_silent_are_not_its_top_words(units):
    row = units["all but names"]
    assert (row["label"], row["side"]) == ("PROPN", "low")
    assert np.isnan(row["top_words"])


def test_a_unit_can_beat_chance_and_have_no_side(units):
    assert units["both ends"]["q_value"] < 0.01


@pytest.mark.parametrize("firing", [0.005, 0.05, 1])
def test_noise_is_seldom_given_a_tag_however_sparse_it_is(firing):
    rng, tags = np.random.default_rng(0), [form.split("-")[0] for form in FORMS]
    values = rng.normal(size=(len(tags), 1000)) * (rng.random((len(tags), 1000)) < firing)
    _, sides = pdi.marked_tags(pdi.quantile_bins(values), tags)
    assert np.mean(sides != 0) < 0.05


def test_a_character_unit_of_proper_nouns_shows_beside_the_papers_pdi():
    sentences = [
        Sentence.from_words([form]).with_columns({UPOS: [form.split("-")[0]]}) for form in FORMS
    ]
    data = SimpleNamespace(treebank=Treebank("names", "", sentences, []))
    network = SimpleNamespace(
        activations=lambda forms: [np.full((3, 1), 0.9 * ("PROPN" in form)) for form in forms],
        device="cpu",
    )
    columns = PDI(min_count=1, permutations=200)._on_all_tags(network, data)
    tags = [form.split("-")[0] for form in FORMS]
    information = mutual_info_score(tags, np.array(tags) == "PROPN")
    assert columns["all_tags_pdi"].item() == pytest.approx(information)
    assert columns["all_tags_q"].item() < 0.01
