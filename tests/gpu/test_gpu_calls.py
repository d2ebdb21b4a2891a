"""`predict`, `embed` and the notebook calls on a GPU, and what they leave as they found it."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import DEVICE, INPUTS, udlens, write_conllu
from lightning import Trainer
from safetensors.numpy import load_file
from transformers import AutoModel, AutoTokenizer

from callbacks.inspection import Inspection
from datamodules import ParserDataModule, TaggerDataModule
from lightning_modules import ParserModule, TaggerModule
from udlens import UdlensError, load
from udlens.bottleneck import Identity
from udlens.lens import ProbeSettings, UnitSettings, activations, probe
from udlens.models import parse_tags
from udlens.treebank import read
from udlens.treebank.sentence import FEATS, HEAD

pytestmark = pytest.mark.gpu

INPUT = INPUTS / "clean.conllu"
TREEBANK = "generated:suffixing-agglutinative:sentences=80"
WORDS = ["The", "otters", "sleep", "."]
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def random_states():
    return torch.get_rng_state(), torch.get_device_module(DEVICE).get_rng_state()


@contextmanager
def as_a_caller_left_it(default):
    """With a default device, as notebooks often set. No random stream may move."""
    torch.manual_seed(12345)
    before = random_states()
    with torch.device(default):
        yield
    assert all(map(torch.equal, before, random_states()))


def confidences(tokens):
    return [float(value) for token in tokens for value in token["misc"].values()]


@pytest.mark.parametrize("recipe", ["tagger", "annotator", "vib-curve", "finetune", "gold-pos"])
def test_predict(recipe, trained, tmp_path):
    blank = [s.with_columns({HEAD: "_" * len(s), FEATS: "_" * len(s)}) for s in read(INPUT)]
    text, predicted = write_conllu(tmp_path / "input.conllu", blank), []
    for device in ("cpu", DEVICE):
        output = tmp_path / f"{device}.conllu"
        udlens("predict", trained(recipe), "--input", text, "--output", output, "--device", device)
        predicted.append(output.read_text())
    assert predicted[0] == predicted[1] != text.read_text()


@pytest.mark.parametrize("recipe", ["vib-continuous", "anneal"])
def test_embed(recipe, trained, tmp_path):
    exported = []
    for device in ("cpu", DEVICE):
        output = tmp_path / f"{device}.safetensors"
        udlens("embed", trained(recipe), "--input", INPUT, "--output", output, "--device", device)
        exported.append(load_file(output))
    torch.testing.assert_close(*exported, atol=2e-3, rtol=2e-3)


def test_stored_tags_pass_between_devices(trained, tmp_path):
    run, tags, parsed = trained("anneal"), tmp_path / "in.tags", []
    for writer, reader in (("cpu", DEVICE), (DEVICE, "cpu")):
        udlens("embed", run, "--input", INPUT, "--output", tags, "--seed=1", "--device", writer)
        parsed.append(list(parse_tags(run, tags, read(INPUT), device=reader)))
    assert parsed[0] == parsed[1]


@pytest.mark.parametrize("default", ["cpu", DEVICE])
@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_a_loaded_model(device, default, trained):
    def calls(device):
        tagger, curve = (load(trained(name), device=device) for name in ("tagger", "vib-curve"))
        assert tagger.network.device.type == curve.network.device.type == device
        tuned, inside = load(trained("finetune"), device=device), tagger.activations(WORDS)
        return [
            *(confidences(model.annotate(WORDS, True)) for model in (tagger, curve, tuned)),
            curve.tags(WORDS, rate=curve.rates[0]).vectors,
            [head for sentence in curve.stream(read(INPUT)) for head in sentence.heads],
            *inside.characters,
            *inside.layers,
            *tagger.network.activations(WORDS),
        ]

    expected = calls("cpu")
    with as_a_caller_left_it(default):
        found = calls(device)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize("device, default", [("cpu", DEVICE), (DEVICE, "cpu")])
def test_probe(device, default, encoder, tmp_path, monkeypatch):
    def probed(device, dropout):
        options = {"probes": ProbeSettings(8, dropout), "pdi": UnitSettings(1, permutations=100)}
        return probe(
            encoder, TREEBANK, layers=[2], control=True, epochs=1, device=device, **options
        )

    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    with as_a_caller_left_it(default):
        exact, noisy = probed(device, 0), probed(device, 0.2)
    # With no dropout, nothing is drawn on the device, and the seed leaves only rounding to differ.
    for name, table in vars(probed("cpu", 0)).items():
        if name in ("layers", "test_layers", "units", "unit_counts", "ablation"):
            pd.testing.assert_frame_equal(getattr(exact, name), table, atol=0.02)
    torch.manual_seed(54321)
    pd.testing.assert_frame_equal(probed(device, 0.2).layers, noisy.layers, atol=1e-3)


def test_probe_refuses_a_device_that_is_not_there(encoder):
    with pytest.raises(UdlensError, match="cannot use the device 'cuda:99'"):
        probe(encoder, TREEBANK, device="cuda:99")


def test_a_callers_mixed_precision_reaches_no_result(encoder, trained, tmp_path, monkeypatch):
    def calls(cache):
        monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / cache))
        lens = probe(encoder, TREEBANK, ["tree"], layers=[2], epochs=1, device=DEVICE)
        parser, tagger = (load(trained(name), device=DEVICE) for name in ("iden", "tagger"))
        tags, inside = parser.tags(WORDS), tagger.activations(WORDS)
        scores = confidences(parser.annotate(WORDS, True))
        return [lens.layers.loss, tags.vectors, *inside.layers, scores]

    expected = calls("plain")
    with torch.autocast(DEVICE, torch.bfloat16):
        found = calls("mixed")
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_plain_trainer(encoder, tmp_path):
    """A first `validate` moves the encoder in inference mode, and it must learn afterwards."""
    data = ParserDataModule(TREEBANK, embeddings=str(encoder))
    module = ParserModule(Identity(), finetune=True, lstm_units=16, lstm_layers=1)
    options = {"accelerator": DEVICE, "devices": 1, "default_root_dir": tmp_path}
    trainer = Trainer(max_epochs=1, callbacks=[Inspection()], **options, **QUIET)
    (before,) = trainer.validate(module, datamodule=data, verbose=False)
    trainer.fit(module, datamodule=data)
    assert trainer.callback_metrics["val/objective"] < before["val/objective"]

    predicted = [text for batch in trainer.predict(module, datamodule=data) for text in batch]
    saved = trainer.checkpoint_callback.best_model_path
    for model in module.to_model(), load(saved, device="cpu"):
        assert [s.to_conllu() for s in model.stream(data.sentences("test"))] == predicted


def test_a_plain_trainer_tags(trained):
    module, data = TaggerModule.load_from_checkpoint(trained("tagger")), TaggerDataModule(TREEBANK)
    batches = Trainer(accelerator=DEVICE, devices=1, **QUIET).predict(module, datamodule=data)
    expected = load(trained("tagger"), device="cpu").stream(data.sentences("test"))
    assert [text for batch in batches for text in batch] == [s.to_conllu() for s in expected]


def test_a_checkpoint_may_be_mapped_to_the_device(small, trained, tmp_path):
    """A parser on a tagger's vectors has that tagger's weights in its record."""
    on_tagger = [f"--data.embeddings={trained('tagger')}", "--trainer.max_epochs=1"]
    udlens(*small("iden"), *on_tagger, "--run_dir", tmp_path)
    module = ParserModule.load_from_checkpoint(tmp_path, map_location=DEVICE)
    assert module.device.type == DEVICE
    assert module.to_model().annotate(WORDS) == load(tmp_path, device="cpu").annotate(WORDS)


@pytest.mark.parametrize("stream", ["residual", "feed_forward", "attention"])
def test_activations_by_name_and_of_a_model_that_stays_on_its_device(stream, encoder):
    model = AutoModel.from_pretrained(encoder).to(DEVICE)
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    expected = activations(encoder, INPUT, stream=stream, device="cpu")
    with as_a_caller_left_it(DEVICE):
        named = activations(encoder, INPUT, stream=stream, device=DEVICE)
        own = activations(model, INPUT, stream=stream, tokenizer=tokenizer)
    for found in (named, own):
        for part in ("vectors", "attention"):
            pair = getattr(found, part), getattr(expected, part)
            torch.testing.assert_close(*pair, atol=2e-3, rtol=2e-3)
    assert model.device.type == DEVICE


def test_the_lens_of_a_model_in_memory_with_its_control(encoder):
    model = AutoModel.from_pretrained(encoder).to(DEVICE)
    options = {"layers": [1], "control": True, "epochs": 1}
    own = probe(
        model, TREEBANK, ["tree"], tokenizer=AutoTokenizer.from_pretrained(encoder), **options
    )
    named = probe(encoder, TREEBANK, ["tree"], device=DEVICE, **options)
    assert model.device.type == DEVICE
    assert own.layers.information.item() == pytest.approx(named.layers.information.item(), abs=0.02)
