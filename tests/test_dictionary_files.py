"""Reading dictionaries, against what sae-lens 6.61 and sparsify 1.3 made of the same files.

`benchmarks/peers/dictionaries.py` writes the folder `dictionaries`.
"""

import json
import shutil
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from udlens._util.errors import UdlensError
from udlens.dictionaries.dictionary import Entries
from udlens.dictionaries.loading import dictionaries_for, load_dictionary
from udlens.dictionaries.options import recorded
from udlens.runtime.sites import Site

SAVED = Path(__file__).parent / "dictionaries"
EXPECTED = load_file(SAVED / "sae_lens.safetensors") | load_file(SAVED / "sparsify.safetensors")
VECTORS = EXPECTED["vectors"]
WEIGHTS = "sae_weights.safetensors"
SPARSIFY = "sparsify-topk/layers.1"
GEMMA = "gemma-scope-2b-pt-res/layer_1/width_16k/average_l0_4"
GEMMA_2 = "gemma-scope-2-1b-pt/resid_post/layer_1_width_16k_l0_small"


def several(given, layers=None, site=None, centre=None, scale=None):
    return dictionaries_for(given, layers, site, centre, scale)


def assert_agrees(dictionary, name):
    features = dictionary.encode(VECTORS)
    assert_close(features, EXPECTED[f"{name}.features"], rtol=1e-5, atol=1e-4)
    assert torch.equal(features != 0, EXPECTED[f"{name}.features"] != 0)
    decoded = dictionary.decode(features, VECTORS)
    assert_close(decoded, EXPECTED[f"{name}.decoded"], rtol=1e-5, atol=1e-4)
    entries = Entries(*features.nonzero().T.contiguous(), features[features != 0], features.shape)
    assert_close(dictionary.decode(entries, VECTORS), decoded, rtol=1e-5, atol=1e-4)


@pytest.fixture
def copy(tmp_path):
    """A saved dictionary at another path, with other settings or tensors."""

    def copied(name="standard", to="mine", tensors=None, **settings):
        folder = Path(shutil.copytree(SAVED / name, tmp_path / to))
        if settings:
            config = json.loads((folder / "cfg.json").read_text())
            (folder / "cfg.json").write_text(json.dumps(config | settings))
        if tensors:
            changed = load_file(SAVED / name / WEIGHTS) | tensors
            save_file({k: v for k, v in changed.items() if v is not None}, folder / WEIGHTS)
        return folder

    return copied


@pytest.mark.parametrize("name", sorted(folder.name for folder in SAVED.glob("*/")))
def test_features_and_reconstructions_are_those_of_the_package(name):
    dictionary = load_dictionary(SAVED / name)
    assert (dictionary.site, dictionary.width) == (Site("residual", 2), 4)
    assert 0.1 < EXPECTED[f"{name}.features"].bool().float().mean() < 0.8
    assert_agrees(dictionary, name)


def test_an_output_at_the_input_makes_no_transcoder(copy):
    assert_agrees(load_dictionary(copy(hook_name_out="blocks.1.hook_resid_post")), "standard")


def test_old_tensors_are_folded_into_the_weights(copy):
    weights, factors = load_file(SAVED / "jumprelu" / WEIGHTS), torch.arange(1.0, 10)
    tensors = {
        "threshold": None,
        "log_threshold": weights["threshold"].clamp(min=1e-9).log(),
        "W_dec": weights["W_dec"] / factors[:, None],
        "scaling_factor": factors,
    }
    assert_agrees(load_dictionary(copy("jumprelu", tensors=tensors)), "jumprelu")


def test_decoding_has_a_gradient_though_it_was_loaded_in_inference_mode():
    with torch.inference_mode():
        dictionary = load_dictionary(SAVED / "topk").to(torch.device("cpu"))
    features = torch.zeros(8, 9, requires_grad=True)
    dictionary.decode(features, VECTORS).sum().backward()
    assert_close(features.grad[0], load_file(SAVED / "topk" / WEIGHTS)["W_dec"].sum(1))


@pytest.mark.parametrize(
    ("hook", "site"),
    [
        ("blocks.0.hook_resid_pre", ("residual", 0)),
        ("blocks.11.hook_resid_post", ("residual", 12)),
        ("blocks.3.hook_mlp_out", ("mlp", 4)),
        ("blocks.3.mlp.hook_post", ("feed_forward", 4)),
        ("blocks.3.attn.hook_z", ("head", 4)),
        ("transformer.h.3", ("residual", 4)),
        ("model.layers.3.mlp", ("mlp", 4)),
        ("blocks.{layer}.hook_resid_pre", ("residual", 5)),
    ],
)
def test_the_site_is_that_of_the_hook(copy, hook, site):
    folder = copy(hook_point=hook, hook_point_layer=5, model_name="gemma-2b")
    assert load_dictionary(folder).site == site


@pytest.mark.parametrize(
    ("name", "path", "asked", "site"),
    [
        (SPARSIFY, "h.4.mlp", {}, ("mlp", 5)),
        (SPARSIFY, "encoder.layer.0/seed1", {}, ("residual", 1)),
        (SPARSIFY, "layer.3", {}, None),
        (SPARSIFY, "mine", {"layer": 3, "site": "head"}, ("head", 3)),
        (GEMMA, "gemma-scope-9b-pt-att/layer_7/width_16k/average_l0_4", {}, ("head", 8)),
        (GEMMA, "layer_7/width_16k/average_l0_4", {"site": "head"}, ("head", 8)),
        (GEMMA, "layer_7/downloads", {}, None),
        (GEMMA_2, "attn_out_all/layer_7_width_16k_l0_big", {}, ("head", 8)),
        (GEMMA_2, "renamed", {}, ("residual", 2)),
    ],
)
def test_the_site_is_that_of_the_path(copy, name, path, asked, site):
    assert load_dictionary(copy(name, path), **asked).site == site


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architecture": "jumprelu_transcoder"}, "is a transcoder"),
        ({"hook_name_out": "blocks.1.hook_mlp_out"}, "is a transcoder"),
        ({"architecture": "matching_pursuit"}, "architecture 'matching_pursuit'"),
        ({"architecture": "batchtopk"}, "depend on other pieces"),
        ({"architecture": "gated"}, "no b_gate or b_mag or r_mag"),
        ({"architecture": "topk"}, "no k"),
        ({"architecture": "topk", "k": 10}, "9 features and a k of 10"),
        ({"activation_fn_str": "tanh-relu"}, "tanh-relu"),
        ({"normalize_activations": "covariance_whitening"}, "covariance_whitening"),
        ({"normalize_activations": True}, "--dictionary_scale"),
        ({"apply_b_dec_to_input": "false"}, "'false' as its apply_b_dec_to_input"),
        ({"hook_name": "blocks.1.hook_resid_mid"}, "hook_resid_mid"),
        ({"hook_name": "blocks.1.hook_attn_out"}, "hook_attn_out"),
        ({"hook_name": "ln_final.hook_normalized"}, "ln_final"),
        ({"hook_name": "blocks.1.attn.hook_z", "hook_head_index": 0}, "head 0 alone"),
        ({"hook_name": "blocks.1.attn.hook_z", "fold_value_biases": True}, "fold_value_biases"),
        ({"hook_name": "blocks.1.hook_mlp_out", "model_name": "gemma-2-2b"}, "after the norm"),
        ({"d_in": 5}, "of shape"),
        ({"tensors": {"W_dec": torch.ones(9, 2, 4)}}, r"W_dec of shape \[9, 2, 4\]"),
        ({"tensors": {"W_skip": torch.ones(4, 4)}}, "W_skip"),
        ({"tensors": {"b_enc": torch.full([9], torch.nan)}}, "b_enc of mine has values that"),
        ({"tensors": {"W_enc": torch.ones(4, 9, dtype=torch.int8)}}, "not floating-point"),
        (
            {"tensors": {"scaling_factor": torch.zeros(9)}, "finetuning_scaling_factor": False},
            "scaling_factor",
        ),
        ({"name": SPARSIFY, "transcode": True}, "is a transcoder"),
        ({"name": SPARSIFY, "skip_connection": True}, "skip connection"),
        ({"name": SPARSIFY, "signed": True}, "signed"),
        ({"name": SPARSIFY, "to": "layers.1.attention"}, "layers.1.attention"),
        ({"name": SPARSIFY, "to": "embed_tokens"}, "embed_tokens"),
        ({"name": GEMMA, "to": GEMMA.replace("-res", "-mlp")}, "after the norm"),
        ({"name": GEMMA, "to": GEMMA.replace("-res", "-transcoders")}, "is a transcoder"),
        ({"name": GEMMA, "to": GEMMA.replace("layer_1", "embedding")}, "hook_embed"),
        ({"name": GEMMA_2, "to": GEMMA_2.replace("resid_post", "mlp_out")}, "after the norm"),
        ({"name": GEMMA_2, "to": GEMMA_2.replace("resid_post", "crosscoder")}, "crosscoder"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_by_name(copy, changes, cause):
    with pytest.raises(UdlensError, match=cause):
        load_dictionary(copy(**changes))


@pytest.mark.parametrize("file", [f"standard/{WEIGHTS}", f"{GEMMA}/params.npz"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-20], "cannot read"),
        (lambda data: b"", "cannot read"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_weights_are_refused(copy, file, damage, cause):
    weights = copy(Path(file).parent) / Path(file).name
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(UdlensError, match=cause):
        load_dictionary(weights)


def test_nothing_is_unpickled(copy, tmp_path):
    np.savez(tmp_path / "layer3.npz", W_enc=np.array([{}]))
    with pytest.raises(UdlensError, match="allow_pickle"):
        load_dictionary(tmp_path / "layer3.npz")
    torch.save({}, pickled := copy() / "ae.pt")
    with pytest.raises(UdlensError, match=r"ae\.pt.*no pickle"):
        load_dictionary(pickled)


def test_an_early_transcoder_of_sparsify_is_known_by_the_config_of_its_run(copy):
    folder = copy(SPARSIFY, "run/layers.1.mlp")
    (folder / "cfg.json").write_text('{"d_in": 4, "k": 3}')
    assert_agrees(load_dictionary(folder), "sparsify-topk")
    (folder.parent / "config.json").write_text('{"transcode": true}')
    with pytest.raises(UdlensError, match="is a transcoder"):
        load_dictionary(folder)


def test_centring_and_scale_come_from_the_config_or_the_caller(copy):
    processed = {"model_from_pretrained_kwargs": {"center_writing_weights": True}}
    centred = copy(to="centred", **processed)
    assert load_dictionary(centred).centre
    assert not load_dictionary(centred, centre=False).centre
    assert not load_dictionary(copy(hook_name="blocks.1.mlp.hook_post", **processed)).centre
    (unscaled := copy("checkpoint", "unscaled")).joinpath("activation_scaler.json").unlink()
    assert_agrees(load_dictionary(unscaled, scale=0.4), "checkpoint")
    with pytest.raises(UdlensError, match="scale is 0"):
        load_dictionary(unscaled, scale=0)


def test_the_record_follows_weights_and_settings_and_not_the_place(copy):
    def version(dictionary):
        return recorded([dictionary])["dictionary"].partition("@")[2]

    plain = load_dictionary(SAVED / "topk")
    assert version(load_dictionary(copy("topk", k=5.0) / "cfg.json")) == version(plain)
    scaled = load_dictionary(plain, scale=2)
    assert several(scaled)[0] == scaled
    assert version(scaled) == version(load_dictionary(SAVED / "topk", scale=2))
    others = [
        copy("topk", "k", k=4),
        copy("topk", "rescaled", rescale_acts_by_decoder_norm=True),
        copy("topk", "weights", tensors={"b_dec": torch.zeros(4)}),
        copy("topk", "site", hook_name="blocks.0.hook_resid_post"),
    ]
    every = [plain, scaled, load_dictionary(plain, centre=True), *map(load_dictionary, others)]
    assert len({*map(version, every)}) == len(every)


def test_layers_and_site_choose_in_a_folder_before_any_weights_are_read(copy, tmp_path):
    for module in ("layers.10", "layers.2", "layers.2.mlp", "layers.2.attention", "layers.5"):
        copy(SPARSIFY, f"run/{module}")
    copy(SPARSIFY, "run/transcoders/layers.2", transcode=True)
    run = tmp_path / "run"
    (run / "layers.5" / "sae.safetensors").write_text("cut")
    found = several(run, [11, 3], "residual")
    assert [(one.name, one.site.layer) for one in found] == [
        ("run/layers.2", 3),
        ("run/layers.10", 11),
    ]
    assert load_dictionary(run, site="mlp").site == ("mlp", 3)
    for asked, cause in [
        ((run,), r"several .*run/layers\.2 .*run/layers\.2\.mlp "),
        ((run, [11, 12]), "one dictionary for each layer"),
        ((run / "layers.2", [2]), "only layers.2 .residual site at layer 3"),
        ((run / "layers.2", None, "head"), "no dictionary for the head site"),
        (([run / "layers.2", run / "layers.2.mlp"],), "are at one layer"),
        ((run, None, "attention"), "no site 'attention'"),
        ((run, [3, 11], "residual", None, 0.5), "each layer has its own"),
        ((run, [1.5]), "whole number"),
        ((run / "layers.7",), "there is no dictionary at"),
        (([],), "empty"),
        ((3,), "is no dictionary"),
    ]:
        with pytest.raises(UdlensError, match=cause):
            several(*asked)


def test_a_dictionary_is_preferred_to_the_checkpoints_inside_it(copy):
    folder = copy()
    copy("checkpoint", "mine/checkpoints/100")
    assert_agrees(load_dictionary(folder), "standard")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `tmp_path / "hub"` as the repository some/saes. It gives the files that were sent."""
    root, commit, sent = tmp_path / "hub", "a" * 40, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            files = [str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()]
            if "/resolve/" in path:
                name = path.partition(f"{commit}/")[2]
                body = (root / name).read_bytes()
                if self.command == "GET":
                    sent.append(name)
            elif "/tree/" in path:
                entries = [
                    {"type": "file", "path": name, "size": (root / name).stat().st_size, "oid": oid}
                    for name in files
                    for oid in [sha1((root / name).read_bytes()).hexdigest()]
                ]
                body = json.dumps(entries).encode()
            else:
                body = json.dumps({"id": "some/saes", "sha": commit}).encode()
            self.send_response(200 if "/some/saes" in path else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield sent
        server.shutdown()


def test_only_what_is_chosen_is_downloaded_and_it_then_needs_no_network(copy, hub, monkeypatch):
    copy("gated", "hub/two")
    copy("topk", "hub/three", hook_name="blocks.3.hook_resid_pre")
    copy(GEMMA, "hub/layer_7/width_16k/average_l0_4")
    (found,) = several("some/saes", [2])
    assert found.name == "some/saes/two"
    assert_agrees(found, "gated")
    assert sorted(hub) == ["three/cfg.json", "two/cfg.json", f"two/{WEIGHTS}"]
    with pytest.raises(UdlensError, match="holds no dictionary"):
        load_dictionary("some/saes/tw")
    with pytest.raises(UdlensError, match="cannot find the dictionary 'no/such'"):
        load_dictionary("no/such")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load_dictionary("some/saes/two@main").version == found.version


class Own(torch.nn.Module):
    """In float64, with dropout, and a `decode` that uses up what `encode` left."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(24.0).view(4, 6).sin().double())
        self.dropout = torch.nn.Dropout()

    def encode(self, vectors):
        self.norms = vectors.norm(dim=1, keepdim=True)
        return self.dropout(vectors @ self.weight).relu()

    def decode(self, features):
        return features @ self.weight.T * vars(self).pop("norms")


def test_an_object_runs_as_it_is_and_is_left_so():
    own = Own()
    dictionary = load_dictionary(own, layer=1)
    weight = own.weight.detach().float()
    features = dictionary.encode(VECTORS)
    assert_close(features, (VECTORS @ weight).relu())
    dictionary.encode(VECTORS[:2])
    for _ in range(2):
        decoded = dictionary.decode(features.requires_grad_(), VECTORS)
        assert_close(decoded, features @ weight.T * VECTORS.norm(dim=1, keepdim=True))
    assert torch.autograd.grad(decoded.sum(), features)[0].any()
    assert (own.dropout.training, own.weight.requires_grad, own.weight.grad) == (True, True, None)


def test_objects_take_the_layers_that_are_left_in_turn():
    first, second = Own(), Own()
    found = several([first, SAVED / "topk", second], [5, 2, 1])
    assert [(one.name, one.site.layer) for one in found] == [
        ("Own 1", 1),
        ("topk", 2),
        ("Own 5", 5),
    ]
    assert found[2].codec.coder is first
    with pytest.raises(UdlensError, match="does not say which layer"):
        several(first)
    first.cfg = SimpleNamespace(hook_name="blocks.3.hook_mlp_out")
    assert several(first)[0].site == ("mlp", 4)
    assert several({"layers.6": second})[0].site == ("residual", 7)


def test_an_object_of_numpy_encodes_and_decodes():
    weight = np.arange(24.0).reshape(4, 6)
    own = SimpleNamespace(weight=weight, encode=lambda v: v.dot(weight), decode=lambda f: f[:, :4])
    dictionary = load_dictionary(own)
    features = dictionary.encode(VECTORS)
    assert_close(features, VECTORS @ torch.tensor(weight).float())
    assert_close(dictionary.decode(features, VECTORS), features[:, :4])


@pytest.mark.parametrize(
    ("encode", "cause"), [(lambda v: (v, v), "gave a tuple"), (lambda v: v.T, r"gave \[4, 8\]")]
)
def test_an_object_that_gives_no_row_for_each_piece_is_refused(encode, cause):
    with pytest.raises(UdlensError, match=cause):
        load_dictionary(SimpleNamespace(encode=encode, decode=encode)).encode(VECTORS)
