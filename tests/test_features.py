"""A dictionary's features as units: planted detectors, the null and the controls."""

from itertools import permutations

import numpy as np
import pandas as pd
import planted_features as planted
import pytest
import torch
from helpers import refusal, summary, udlens, write_conllu
from planted_features import CLASSES, ONE_WORD, Linear, signs
from scipy import sparse
from sklearn.metrics import mutual_info_score

from udlens.analysis.sparse_pdi import sparse_pdi
from udlens.features.lemmas import Lemmas
from udlens.lens import UnitSettings, probe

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
    assert found.label[[0, 400]].tolist() == [1, 2]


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
