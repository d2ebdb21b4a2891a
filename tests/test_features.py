"""A dictionary's features as units: planted detectors, the null and the controls."""

import math
from itertools import permutations

import agreeing
import numpy as np
import pandas as pd
import planted_features as planted
import pytest
import torch
from helpers import refusal, summary, udlens, write_conllu
from planted_features import CLASSES, ONE_WORD, Linear, signs
from scipy import sparse
from scipy.stats import hypergeom
from sklearn.metrics import mutual_info_score, precision_score, recall_score

from udlens.analysis.sparse_pdi import sparse_pdi
from udlens.dictionaries.fit import Fit
from udlens.features.controls import control_rows
from udlens.features.lemmas import Lemmas
from udlens.features.reading import Read, random_dictionary
from udlens.features.units import label_columns
from udlens.features.units import tested as ranked
from udlens.lens import UnitSettings, probe
from udlens.stats.f1 import Guesses, mean_f1

FEW = UnitSettings(permutations=500)


def probed(dictionary, bank=None, **options):
    model, tokenizer = planted.model()
    options = {"tokenizer": tokenizer, "layers": [0], "pdi": FEW} | options
    return probe(model, bank or planted.treebank(), dictionary=dictionary, **options)


@pytest.fixture(scope="module")
def found():
    return probed(signs(more=300))


def test_planted_detectors_are_found_with_their_labels_in_every_class(found):
    units = found.units.set_index("unit")
    detectors = units.loc[range(len(CLASSES))]
    assert detectors.label.tolist() == [*CLASSES]
    assert (detectors[["precision", "recall"]] > 1 - 1e-9).all(axis=None)
    assert detectors.held_out.tolist() == [count // 3 for count in CLASSES.values()]
    shares = detectors.lemmas / detectors.lemmas.sum()
    entropies = -shares * np.log(shares) - (1 - shares) * np.log(1 - shares)
    np.testing.assert_allclose(detectors.pdi, entropies, atol=0.03)  # ties fill several bins
    best = found.top_units.groupby("label").unit.first()
    assert best[[*CLASSES]].tolist() == [*range(len(CLASSES))]
    assert {form[:3] for form in units.top_words[4].split()} <= {*planted.LEMMAS["INTJ"]}
    assert f"[[{units.top_words[4].split()[0]}]]" in units.examples[4].split(" | ")[0]


def test_a_feature_for_all_forms_of_one_word_stands_for_no_class(found):
    units = found.units.set_index("unit")
    assert units.words[ONE_WORD] == 20
    assert pd.isna(units.label[ONE_WORD])
    assert planted.WIDTH not in units.index  # no class's unit is ever below 0


def test_with_shuffled_labels_a_twentieth_of_the_features_pass():
    units = probed(signs(more=3000), planted.treebank(shuffled=True)).units
    tested = units[units.lemmas > 0]
    assert 0.03 < (tested.p_value < 0.05).mean() < 0.07
    assert 0.02 < (tested[tested.lemmas <= 3].p_value < 0.05).mean() < 0.08
    assert tested.label.notna().sum() <= 1


def test_p_values_are_those_of_all_orders_of_the_labels():
    labels, rng = np.array([0, 0, 1, 2, 1, 0, 0]), np.random.default_rng(0)
    fires = np.array([[0, 0, 1, 0, 1, 0, 0], [0, 0, 0, 1, 0, 0, 0], [1, 1, 1, 0, 0, 0, 0]])
    found = sparse_pdi(sparse.csc_array(np.repeat(fires, 400, 0).T * 1.0), labels, 4000, rng)
    for unit, own in enumerate(fires):
        score, copies = mutual_info_score(own, labels), slice(400 * unit, 400 * unit + 400)
        null = np.array([mutual_info_score(own, order) for order in {*permutations(labels)}])
        np.testing.assert_allclose(found.pdi[copies], score, atol=1e-12)
        np.testing.assert_allclose(found.null[copies], null.mean(), atol=0.01)
        ends = (null > score + 1e-9).mean(), (null > score - 1e-9).mean()
        p_values = found.p_value[copies]
        np.testing.assert_allclose([p_values.min(), p_values.max()], ends, atol=0.03)
    assert found.label[0] == 1
    assert found.label_p[400] == 1  # one lemma, though the only one of its label


def test_a_detector_of_two_lemmas_stands_out_among_thousands_of_chance():
    rng, labels = np.random.default_rng(0), np.append([15, 15], np.arange(1198) % 15)
    noise = sparse.csr_array(rng.random((1200, 5000)) < 0.01)
    values = sparse.hstack([sparse.csr_array(labels[:, None] == 15), noise], "csr", float)
    found = ranked(values, labels, 200, 1)
    assert found["label"].tolist() == [15] + [-1] * 5000
    assert found["p_value"][0] == pytest.approx(1 / math.comb(1200, 2))
    assert 0.005 < (found["label_p"] <= 0.05).mean() <= 0.05


def test_a_label_s_bound_lies_just_over_the_hypergeometric_tail():
    labels, hits = np.repeat([0, 1], [100, 900]), np.arange(15, 40)
    fires = np.array([np.isin(range(1000), range(100 - own, 140 - own)) for own in hits])
    found = sparse_pdi(sparse.csc_array(fires.T * 1.0), labels, 1, np.random.default_rng(0))
    ratios = found.label_p / hypergeom.sf(hits - 1, 1000, 100, 40)
    assert ((ratios >= 1) & (ratios < 1.02)).all()


def test_a_feature_that_always_fires_is_told_by_its_strongest_values():
    rng, labels = np.random.default_rng(0), np.arange(400) % 4
    values = 1 + rng.random(400) + (labels == 2)
    found = sparse_pdi(sparse.csc_array(values[:, None]), labels, 200, rng)
    quartiles = values.argsort().argsort() // 100
    assert found.pdi[0] == pytest.approx(mutual_info_score(quartiles, labels))
    assert found.label[0] == 2
    assert found.p_value[0] < 1e-50


def test_no_lemma_both_ranks_and_is_held_out():
    sentences = planted.treebank().train
    sample, forms = Lemmas.of(sentences, "upos", 1), [f for s in sentences for f in s.forms]
    held = {forms[word][:3] for word in sample.words[sample.held_out[sample.lemmas]]}
    ranking = [forms[word][:3] for word in sample.words[sample.ranking]]
    assert len({*ranking}) == len(ranking) == pytest.approx(2 * len(held), abs=6)
    assert not held & {*ranking}


def test_a_word_with_no_lemma_has_that_of_its_form_elsewhere():
    text = agreeing.sentences("cats cat NOUN _ 0 root;Cats _ NOUN _ 1 dep;ran _ VERB _ 1 dep")
    sample = Lemmas.of(text, "upos", 1)
    first, second, third = sample.lemmas[sample.words.argsort()]
    assert first == second != third


def test_a_treebank_with_no_lemmas_is_told_and_any_seed_serves(caplog):
    probed(signs(), planted.treebank(lemmas=False), seed=-1)
    assert "100% of the words of classes have no lemma" in caplog.text


def test_precision_and_recall_weigh_each_held_out_lemma_once():
    sentences, rng = planted.treebank().train, np.random.default_rng(0)
    lemmas, labels = np.transpose([planted.FORMS[form] for s in sentences for form in s.forms])
    fires = rng.random(len(labels)) < np.where(labels == "NOUN", 0.7, 0.1)
    sample = Lemmas.of(sentences, "upos", 1)
    found = label_columns(sparse.csr_array(fires[:, None] * 1.0), sample, 100, 1)
    held = ~np.isin(lemmas, lemmas[sample.words[sample.ranking]])
    weights = [own / (lemmas == lemma).sum() for lemma, own in zip(lemmas, held, strict=True)]
    for name, score in {"precision": precision_score, "recall": recall_score}.items():
        assert found[name] == [pytest.approx(score(labels == "NOUN", fires, sample_weight=weights))]
    assert found["held_out"] == [len({*lemmas[held & fires]})]


def test_a_signed_feature_has_its_label_and_its_words_from_one_side():
    class Negated:
        def encode(self, vectors):
            return 1e-3 - vectors

        decode = encode

    verbs = probed(Negated()).units.set_index("unit").loc[1]
    assert verbs.label == "VERB"
    assert {planted.FORMS[form][1] for form in verbs.top_words.split()} == {"VERB"}


def test_a_large_random_dictionary_has_as_many_features_and_as_few_that_fire():
    row = {"features": 9001, "active": 20.2}
    encode = random_dictionary(Fit(None, None, row, torch.zeros(32), torch.ones(32)), 1)
    found = encode(torch.randn(500, 32, generator=torch.Generator().manual_seed(0)))
    assert found.shape == (500, 9001)
    assert ((found != 0).sum(1) == 20).all()
    assert len(found[found != 0].unique()) > 0.99 * 500 * 20  # no direction stands twice


def test_a_layer_with_as_many_units_as_lemmas_does_not_fit_their_noise():
    rng, words = np.random.default_rng(0), np.arange(300)
    sample = Lemmas(["a", "b"], words, words, words % 2)
    vectors = (rng.normal(size=(300, 200)) + 0.4 * sample.labels[:, None]).astype(np.float32)
    features = sparse.csr_array(vectors[:, :2])
    rows = control_rows(sample, Read(features, features, vectors, words))
    assert min(row["f1"] for row in rows if row["basis"] == "layer") > 0.95


def test_the_mean_of_two_labels_that_mirror_each_other_is_no_surer_than_one():
    right, first = np.arange(400) % 5 > 0, np.arange(400) < 200
    both = [Guesses(1.0 * (right & own), 1.0 * (own | ~right)) for own in (first, ~first)]
    assert mean_f1(both[:1]) == pytest.approx(both[0].f1)
    assert mean_f1(both).value == pytest.approx(0.8)
    assert mean_f1(both).below > 0.9 * both[0].f1.below


def test_one_planted_feature_beats_one_neuron_of_a_rotated_model():
    model, tokenizer = planted.model()
    axes, plain = torch.linalg.qr(torch.randn(planted.WIDTH, planted.WIDTH)).Q, signs()
    model.model.embed_tokens.weight.data @= axes
    turned = Linear(axes.T @ plain.encoder, plain.decoder @ axes, -1e-4)
    options = {"tokenizer": tokenizer, "layers": [0], "pdi": FEW}
    controls = probe(model, planted.treebank(), dictionary=turned, **options).controls
    assert {*controls.label} == {"all", "NOUN", "VERB", "ADJ", "PUNCT"}
    means = controls[controls["mean"] == 1].set_index(["basis", "k"])
    assert means.f1["features", 1] == pytest.approx(1)
    assert means.f1["layer", planted.WIDTH] > 0.95
    nouns = controls[(controls.label == "NOUN") & (controls.k == 1)].set_index("basis")
    assert (nouns.difference_low[["neurons", "random"]] > 0).all()
    for basis in ("neurons", "components", "random"):
        assert means.difference[basis, 1] == pytest.approx(1 - means.f1[basis, 1])
    assert means.f1["neurons", 64] == pytest.approx(means.f1["layer", planted.WIDTH])


def test_the_command_gives_the_notebook_s_tables(found, tmp_path, capsys):
    for part in planted.model():
        part.save_pretrained(tmp_path / "model")
    for split in ("train", "dev"):
        write_conllu(tmp_path / f"bank/x-{split}.conllu", getattr(planted.treebank(), split))
    folder, run = signs(more=300).save(tmp_path / "sae"), tmp_path / "run"
    command = ["probe", tmp_path / "model", "--treebank", tmp_path / "bank", "--dictionary", folder]
    udlens(*command, "--model.permutations=500", "--run_dir", run)
    for name in ("dictionary", "units", "controls", "unit_counts"):
        stored, here = pd.read_csv(run / f"tables/{name}.csv"), getattr(found, name)
        numbers = here.select_dtypes("number").columns
        np.testing.assert_allclose(stored[numbers], here[numbers], atol=1e-6)
    assert summary(run)["dictionary/variance_explained/0"] == pytest.approx(1)
    other = ["--run_dir", tmp_path / "refused"]
    assert "tree is none" in refusal(capsys, *command, "--targets", "tree", *other)
    assert "no effect" in refusal(capsys, *command, "--control", *other)
    command[-1] = planted.centred().save(tmp_path / "centred")
    assert "--dictionary_centre true" in refusal(capsys, *command, *other)
    assert not (tmp_path / "refused").exists()


def test_no_dense_features_of_the_whole_text_are_made(monkeypatch):
    monkeypatch.setattr("udlens.dictionaries.dictionary.at_once", lambda *_: 100)
    dictionary, sizes = signs(), []
    encode = dictionary.encode
    dictionary.encode = lambda vectors: sizes.append(len(vectors)) or encode(vectors)
    assert probed(dictionary).units.words.max() > 1000
    assert max(sizes) == 100
