"""A dictionary's features as units: the fit, planted detectors, the null and the controls."""

import logging
from itertools import permutations

import numpy as np
import pandas as pd
import planted_features as planted
import pytest
import torch
from architectures import WIDTH, tiny_model
from helpers import refusal, summary, udlens, write_conllu
from planted_features import CLASSES, ONE_WORD, Linear, signs
from scipy import sparse
from sklearn.metrics import mutual_info_score
from test_language_models import with_mask

from udlens import UdlensError
from udlens.analysis.sparse_pdi import sparse_pdi
from udlens.dictionaries.fit import measure_fit
from udlens.embeddings.lookup import open_language_model
from udlens.features.lemmas import Lemmas
from udlens.features.reading import read_features
from udlens.lens import UnitSettings, load_dictionary, probe
from udlens.runtime.spec import LoadingSpec
from udlens.text.pieces import Pieces

FEW = UnitSettings(permutations=500)
TEXTS = [["the", "cats", "sit"], ["a", "dog", "runs", "off", "again"], ["why", "not", "?"]]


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
    command[-1] = centred().save(tmp_path / "centred")
    assert "--dictionary_centre true" in refusal(capsys, *command, *other)
    assert not (tmp_path / "refused").exists()


def centred():
    plain = signs()
    return Linear(plain.encoder, plain.decoder - plain.decoder.mean(1, keepdim=True))


def scaled():
    """Its thresholds suit vectors that are much longer."""
    eye = torch.eye(planted.WIDTH)
    return Linear(torch.cat([eye, -eye]).T, torch.cat([eye, -eye]), -0.6)


@pytest.mark.parametrize(
    "dictionary, options, said",
    [
        (centred(), {}, "give --dictionary_centre true"),
        (scaled(), {}, "give the --dictionary_scale"),
        (signs(WIDTH), {}, "encode"),
        (Linear(signs().encoder[:, :3], signs().decoder[:3]), {}, "unless that is 50%"),
        (signs(), {"layers": [3]}, "lacks"),
        (signs(), {"layers": None}, "does not say which layer"),
        (signs(), {"control": True}, "control does not go with"),
    ],
)
def test_a_dictionary_that_does_not_fit_gives_no_table(dictionary, options, said):
    with pytest.raises(UdlensError, match=said):
        probed(dictionary, **options)


def test_the_centring_or_scale_that_it_needs_makes_it_fit():
    for given in (load_dictionary(centred(), centre=True), load_dictionary(scaled(), scale=30)):
        assert probed(given).dictionary.variance_explained[0] > 0.98


def test_a_dictionary_of_the_next_layer_is_told():
    model, tokenizer = planted.model()
    table = model.model.embed_tokens.weight[2:].detach()
    axes = torch.linalg.svd(table - table.mean(0), full_matrices=False).Vh[:18]
    both = torch.cat([axes, -axes])
    dictionary = Linear(both.T, both, -table.mean(0) @ both.T, table.mean(0))
    with pytest.raises(UdlensError, match="may be of layer 0"):
        probe(model, planted.treebank(), dictionary=dictionary, tokenizer=tokenizer, layers=[1])


def shrinking(width):
    """It loses a part of every vector, and is not linear."""
    plain = signs(width)
    return Linear(plain.encoder, 0.9 * plain.decoder, -1e-3)


def measured(model, dictionary):
    _, opened = open_language_model(LoadingSpec(), model, with_mask())
    with opened.running("cpu"):
        cuts = opened.transformer.alignments(TEXTS)
        pieces = [*map(Pieces.of, cuts)]
        fit = measure_fit(dictionary, opened.windows, opened, pieces, "a text")
        return cuts, fit.row, read_features(opened.windows, pieces, "mean", fit).features


@pytest.mark.parametrize(
    "site, part, takes",
    [("residual", "", 1), ("mlp", "mlp", 1), ("head", "self_attn.o_proj", 0)],
)
def test_the_fit_and_the_features_are_those_of_plain_transformers(site, part, takes):
    model, own = tiny_model("llama", "AutoModelForCausalLM"), shrinking(WIDTH)
    module = model.model.layers[1].get_submodule(part)
    cuts, row, features = measured(model, load_dictionary(own, layer=2, site=site))

    def loss(change):
        def edit(_, inputs, output=None):
            vectors = output if takes else inputs[0]
            seen.append(vectors[0, 1:])
            return torch.cat([vectors[:, :1], change(vectors[:, 1:])], dim=1)

        seen, hook = [], module.register_forward_hook if takes else module.register_forward_pre_hook
        with torch.no_grad(), hook(edit):
            texts = [torch.tensor([cut.prefix + cut.pieces]) for cut in cuts]
            sums = [model(ids, labels=ids).loss * (ids.shape[1] - 1) for ids in texts]
        return float(sum(sums)) / row["pieces"], seen

    plain, seen = loss(lambda x: x)
    vectors = torch.cat(seen)
    error = (own.decode(own.encode(vectors)) - vectors).square().sum()
    expected = {
        "loss": plain,
        "loss_spliced": loss(lambda x: own.decode(own.encode(x)))[0],
        "loss_mean": loss(vectors.mean(0).expand_as)[0],
        "variance_explained": float(1 - error / (vectors - vectors.mean(0)).square().sum()),
        "active": float((own.encode(vectors) > 0).sum(1).float().mean()),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    pooled = [
        own.encode(pieces[places]).mean(0)
        for cut, pieces in zip(cuts, seen, strict=True)
        for places in cut.word_pieces
    ]
    np.testing.assert_allclose(features.toarray(), torch.stack(pooled), atol=1e-5)


def test_a_masked_model_has_its_own_loss_under_a_dictionary_that_loses_nothing():
    model = tiny_model("bert", "AutoModelForMaskedLM")
    _, row, _ = measured(model, load_dictionary(signs(WIDTH), layer=1))
    assert row["loss_spliced"] == pytest.approx(row["loss"])
    assert row["loss_mean"] != pytest.approx(row["loss"])


def test_a_model_with_no_head_has_features_and_no_loss(caplog):
    model, tokenizer = planted.model()
    options = {"tokenizer": tokenizer, "layers": [0], "pdi": FEW}
    with caplog.at_level(logging.WARNING):
        found = probe(model.model, planted.treebank(), dictionary=signs(), **options)
    assert "No loss is measured" in caplog.text
    assert found.dictionary.loss.isna().all()
    assert found.units.label[0] == "NOUN"


def test_no_dense_features_of_the_whole_text_are_made(monkeypatch):
    monkeypatch.setattr("udlens.dictionaries.dictionary.at_once", lambda *_: 100)
    dictionary, sizes = signs(), []
    encode = dictionary.encode
    dictionary.encode = lambda vectors: sizes.append(len(vectors)) or encode(vectors)
    assert probed(dictionary).units.words.max() > 1000
    assert max(sizes) == 100
