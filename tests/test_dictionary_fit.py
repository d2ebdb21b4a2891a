"""Whether a dictionary fits its site, and what is measured of one that does."""

import logging

import numpy as np
import planted_features as planted
import pytest
import torch
from architectures import WIDTH, tiny_model
from planted_features import Linear, centred, signs
from test_language_models import with_mask

from udlens import UdlensError
from udlens.dictionaries.fit import measure_fit
from udlens.embeddings.lookup import open_language_model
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


def scaled():
    """Its thresholds suit vectors that are much longer."""
    eye = torch.eye(planted.WIDTH)
    return Linear(torch.cat([eye, -eye]).T, torch.cat([eye, -eye]), -0.6)


@pytest.mark.parametrize(
    "dictionary, options, said",
    [
        (centred(), {}, "give --dictionary_centre true"),
        (scaled(), {}, "may be near --dictionary_scale"),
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
    dictionary = components(model.model.embed_tokens.weight.data[2:], 18)
    with pytest.raises(UdlensError, match="may be for the residual site at layer 0"):
        probe(model, planted.treebank(), dictionary=dictionary, tokenizer=tokenizer, layers=[1])


def components(vectors, count):
    """The first principal components, each as two features."""
    mean = vectors.mean(0)
    axes = torch.linalg.svd(vectors - mean, full_matrices=False).Vh[:count]
    both = torch.cat([axes, -axes])
    return Linear(both.T, both, -mean @ both.T, mean)


def fit_of(model, dictionary, layer=0, words=None, **given):
    _, opened = open_language_model(LoadingSpec(), model, planted.model()[1])
    with opened.running("cpu"):
        words = words or [sentence.forms for sentence in planted.treebank().train[:80]]
        cuts = [*map(Pieces.of, opened.transformer.alignments(words))]
        own = load_dictionary(dictionary, layer=layer, **given)
        return measure_fit(own, opened.windows, opened, cuts, "a text").row


def test_a_few_vast_vectors_neither_hide_a_misfit_nor_make_one():
    model, _ = planted.model()
    table = model.model.embed_tokens.weight.data
    usual = components(table[2:].clone(), 18)
    table[2::40, -1] = 500
    assert 0.7 < fit_of(model, usual)["variance_explained"] < 0.95
    with pytest.raises(UdlensError, match="unless that is 50%"):
        fit_of(model, components(table[2:], 1))


def shifting(*shifts):
    """A model whose blocks each add one constant to the last unit."""
    model, _ = planted.model()
    for block, shift in zip(model.model.layers, shifts, strict=True):
        block.self_attn.o_proj.weight.data.zero_()
        block.mlp.down_proj = torch.nn.Linear(8, planted.WIDTH)
        block.mlp.down_proj.weight.data.zero_()
        block.mlp.down_proj.bias.data = shift * torch.eye(planted.WIDTH)[-1]
    return model, model.model.embed_tokens.weight.data


def test_a_distant_layer_is_told_though_the_next_is_no_better_and_little_is_missed():
    model, table = shifting(0.35, 0)
    table[2:, -1] = 0
    dictionary = components(table[2:], planted.WIDTH - 2)
    assert fit_of(model, dictionary)["variance_explained"] > 0.99
    with pytest.raises(UdlensError, match=r"explains 9.*residual site at layer 0"):
        fit_of(model, dictionary, 2)


def test_a_simpler_layer_beside_its_own_does_not_count_against_a_dictionary():
    model, table = shifting(0, 0)
    dictionary = components(table[2:], 14)
    kept = dictionary.decoder[:14].T @ dictionary.decoder[:14]
    model.model.layers[0].register_forward_hook(lambda *io: (io[2] + io[2] @ kept) / 2)
    assert fit_of(model, dictionary)["variance_explained"] < 0.85


def test_a_larger_scale_is_told_though_more_features_then_fire():
    model, table = shifting(0, 0)
    table[2:] += 0.2
    trained, dictionary = 1.25 * table[2:], Linear(signs().encoder, signs().decoder, -0.2)
    dictionary.offset = (trained - dictionary.decode(dictionary.encode(trained))).mean(0)
    assert fit_of(model, dictionary, scale=1.25)["variance_explained"] > 0.8
    with pytest.raises(UdlensError, match=r"near --dictionary_scale.*load_dictionary"):
        fit_of(model, dictionary, scale=0.6)


def test_explaining_the_variance_and_not_what_the_model_uses_is_no_fit():
    model, table = shifting(0, 0)
    table[2:, 0] = 3 * torch.randn(len(table) - 2)
    model.model.norm.weight.data[0] = 0
    model.lm_head.weight.data = 2 * table.index_fill(0, torch.tensor([0]), 0)
    texts = [[form] * 8 for form in [*planted.FORMS][::20]]
    with pytest.raises(UdlensError, match="keeps only"):
        fit_of(model, components(table[2:], 1), words=texts)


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
