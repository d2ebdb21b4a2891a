"""Circuits whose nodes are a dictionary's features and its error."""

from dataclasses import replace

import agreeing
import numpy as np
import pandas as pd
import pytest
import torch
from architectures import WIDTH, tiny_model
from helpers import refusal, summary, udlens, write_conllu
from planted_features import Linear, signs
from test_circuits import written
from test_dictionary_fit import shrinking
from test_language_models import with_mask

from udlens import UdlensError
from udlens.circuits.features import error_text
from udlens.figures.faithfulness import largest_error
from udlens.lens import CircuitSettings, circuit

SMALL = CircuitSettings(["nsubj_Number"], max_pairs=40, exact=4)
PLURAL, SINGULAR = agreeing.NUMBER, agreeing.WIDTH + agreeing.NUMBER


def keeping(share):
    """It decodes only that share of Number."""
    plain = signs(agreeing.WIDTH)
    plain.decoder[:, agreeing.NUMBER] *= share
    return Linear(plain.encoder, plain.decoder)


def planted(dictionary, seed=1):
    model, tokenizer = agreeing.planted()
    options = {"tokenizer": tokenizer, "layers": [1], "settings": SMALL, "seed": seed}
    return circuit(model, agreeing.treebank(), dictionary=dictionary, **options)


@pytest.mark.parametrize("seed", [1, -1])
def test_the_planted_features_are_the_circuit(seed):
    found = planted(keeping(1), seed)
    members = found.nodes[(found.nodes.in_circuit == 1) & (found.nodes.role == "all")]
    assert {*members["index"]} == {PLURAL, SINGULAR}
    assert {*found.faithfulness.level} == {"features"}
    assert found.dictionary.error_share[0] == pytest.approx(0, abs=1e-4)
    top = found.top_features.set_index(["kind", "index"])
    assert ("error", 0) in top.index
    assert {word[-1] for word in top.top_words["feature", PLURAL].split()} <= {"i", "e"}
    assert top.role["feature", PLURAL] == "controller"
    assert 0 not in found.nodes[found.nodes.kind == "feature"]["index"].tolist()  # a constant


def test_what_the_features_leave_out_is_the_error_s_share():
    found = planted(keeping(0.6))
    assert found.dictionary.error_share[0] == pytest.approx(0.4, abs=0.01)
    chosen = found.faithfulness[found.faithfulness.chosen == 1].iloc[0]
    assert (chosen["size"], chosen.errors) == (3, 1)
    assert chosen.faithfulness == pytest.approx(1, abs=0.01)
    assert chosen.features_alone == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("site, layer", [("residual", 0), ("residual", 2), ("head", 1), ("mlp", 2)])
def test_saved_features_that_normalise_are_patched_as_their_object_s(site, layer, tmp_path):
    """Files are decoded entry by entry, and an object densely."""
    model, folder = tiny_model("bert", "AutoModelForMaskedLM"), signs(WIDTH).save(tmp_path, "")
    config = folder / "cfg.json"
    config.write_text(config.read_text().replace('"none"', '"layer_norm"'))

    class Normalising:
        def encode(self, vectors):
            self.spread, self.mean = torch.std_mean(vectors, -1, keepdim=True)
            return signs(WIDTH).encode((vectors - self.mean) / (self.spread + 1e-5))

        def decode(self, features):
            return signs(WIDTH).decode(features) * self.spread + self.mean

    settings = CircuitSettings(max_pairs=12, exact=2, steps=2, dictionary_site=site)
    options = {"tokenizer": with_mask(), "settings": settings, "layers": [layer]}
    first, second = (
        circuit(model, written(), dictionary=own, **options) for own in (folder, Normalising())
    )
    columns = ["score", "score_plain", "exact"]
    np.testing.assert_allclose(first.nodes[columns][:40], second.nodes[columns][:40], atol=1e-6)
    if site == "residual":
        curve = first.faithfulness.iloc[-1]
        assert curve.margin_empty == pytest.approx(curve.margin_counterfactual, abs=1e-5)


def test_a_decode_with_no_gradient_is_refused():
    own = keeping(1)
    own.decoder.requires_grad_()
    own.decode = lambda features: features.detach() @ own.decoder
    with pytest.raises(UdlensError, match="no gradient passes"):
        planted(own)


def test_features_that_never_change_are_not_measured():
    model, tokenizer = agreeing.planted()
    options = {"tokenizer": tokenizer, "layers": [1], "settings": replace(SMALL, exact=1000)}
    found = circuit(model, agreeing.treebank(), dictionary=keeping(1), **options)
    assert found.estimates.measured[0] == (found.nodes.role == "all").sum() < 2 * agreeing.WIDTH


def test_the_error_s_share_is_said_where_the_effect_is_not_clear():
    row = {"dictionary": "d", "layer": 2, "error_share": -0.5, "error_share_low": np.nan}
    assert "carries -50% of the effect at layer 2, but" in error_text(row)
    assert "no effect" in error_text(row | {"error_share": np.nan})
    rows = [{"error_share": share, "error_share_low": -1} for share in (0.1, -0.6)]
    assert largest_error(rows) is rows[1]


def test_a_dictionary_that_misses_only_what_the_model_uses_gives_its_error_all_the_effect():
    model, tokenizer = agreeing.planted()
    model.model.embed_tokens.weight.data[:, agreeing.GENDER] *= 3
    options = {"tokenizer": tokenizer, "layers": [1], "settings": SMALL}
    found = circuit(model, agreeing.treebank(), dictionary=keeping(0), **options)
    assert found.dictionary.error_share[0] == pytest.approx(1, abs=0.01)
    assert found.faithfulness.features_alone.abs().max() < 0.01
    assert found.top_features.kind[0] == "error"


def test_effects_at_two_layers_are_those_of_plain_transformers():
    model, tokenizer = tiny_model("llama", "AutoModelForCausalLM"), with_mask()
    own, settings = shrinking(WIDTH), CircuitSettings(max_pairs=12, exact=2, steps=1)
    options = {"tokenizer": tokenizer, "settings": settings, "layers": [1, 2]}
    found = circuit(model, written(after=""), dictionary=[own, own], **options)
    given = {pair["good"]: pair["sentence_counterfactual"] for pair in written(after="")}
    choosing = found.pairs[found.pairs.part == "choose"].sentence_good
    good, bad = tokenizer.convert_tokens_to_ids(["o", "i"])

    def margin(text, layer, edit):
        ids = torch.tensor([tokenizer(text).input_ids[:-2]])
        with model.model.layers[layer - 1].register_forward_hook(lambda *io: edit(io[2])):
            logits = model(ids).logits[0, -1]
        return logits[good] - logits[bad]

    def effects(text, node):
        seen = []
        margin(given[text], node.layer, seen.append)

        def move(vectors):
            """Where the node's value in the counterfactual takes them."""
            gap = own.encode(seen[0]) - own.encode(vectors)
            if node.kind == "error":
                return (seen[0] - vectors - gap @ own.decoder).detach()
            return (gap[..., [node["index"]]] * own.decoder[node["index"]]).detach()

        step = torch.zeros((), requires_grad=True)
        plain = margin(text, node.layer, lambda x: x + step * move(x))
        exact = plain - margin(text, node.layer, lambda x: x + move(x))
        return exact.item(), -torch.autograd.grad(plain, step)[0].item()

    measured = found.nodes[found.nodes.exact.notna() & (found.nodes.role == "all")]
    assert sorted(measured.kind) == ["error", "error", "feature", "feature"]
    for _, node in measured.iterrows():
        expected = np.mean([effects(text, node) for text in choosing], axis=0)
        np.testing.assert_allclose([node.exact, node.score], expected, atol=2e-6)
    curve = found.faithfulness.iloc[-1]
    assert curve.margin_empty == pytest.approx(curve.margin_counterfactual, abs=1e-5)


def test_the_command_shows_the_error_s_share_beside_other_levels(tmp_path, capsys):
    for part in agreeing.planted():
        part.save_pretrained(tmp_path / "model")
    for split in ("train", "dev"):
        write_conllu(tmp_path / f"bank/x-{split}.conllu", getattr(agreeing.treebank(), split))
    folder, run = keeping(0.6).save(tmp_path / "sae", "blocks.0.hook_resid_post"), tmp_path / "run"
    command = ["circuit", tmp_path / "model", "--treebank", tmp_path / "bank", "--run_dir", run]
    command += ["--phenomena", "nsubj_Number", "--max_pairs=24", "--model.exact=2"]
    assert "go together" in refusal(capsys, *command, "--levels", "features")
    udlens(*command, "--dictionary", folder, "--levels", "nodes", "features")
    assert summary(run)["circuit/error_share/nsubj_Number"] == pytest.approx(0.4, abs=0.01)
    assert "the error of sae carries 40% of the effect at layer 1" in "".join(capsys.readouterr())
    kinds = {*pd.read_csv(run / "tables/nodes.csv").kind}
    assert kinds == {"head", "mlp", "feature", "error"}
