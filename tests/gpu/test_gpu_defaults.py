"""With no option, work goes to the GPU, and a model runs there in the precision that it has."""

from types import SimpleNamespace

import architectures
import pytest
import torch
from helpers import DEVICE, ON_DEVICE, SMALL_PARSER, refusal, udlens
from transformers import AutoModelForMaskedLM, AutoTokenizer

from udlens import load
from udlens.embeddings import lookup, open_source
from udlens.lens import activations, judge, probe
from udlens.results import read_results
from udlens.runtime.backbone import Backbone
from udlens.storage.runs import RunFolder

pytestmark = pytest.mark.gpu

TREEBANK = "generated:isolating:sentences=30"
WORDS = [["otters", "sleep"]]
DTYPES = {"32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@pytest.fixture(scope="module")
def saved(encoder, tmp_path_factory):
    folders = {precision: tmp_path_factory.mktemp(precision) for precision in DTYPES}
    for precision, folder in folders.items():
        torch.manual_seed(0)
        AutoModelForMaskedLM.from_pretrained(encoder).to(DTYPES[precision]).save_pretrained(folder)
        AutoTokenizer.from_pretrained(encoder).save_pretrained(folder)
    return folders


@pytest.fixture
def passes(monkeypatch):
    """The kind of device and the dtype of the last pass."""
    last, run = [], Backbone.run

    def spy(backbone, *arguments, **options):
        last[:] = backbone.device.type, backbone.table.weight.dtype
        return run(backbone, *arguments, **options)

    monkeypatch.setattr(Backbone, "run", spy)
    return last


@pytest.mark.parametrize("precision", DTYPES)
def test_a_notebook_takes_the_gpu_and_the_saved_precision(precision, saved, passes):
    found = activations(saved[precision], WORDS)
    assert passes == [DEVICE, DTYPES[precision]]
    assert (found.device, found.precision) == (DEVICE, precision)
    exact = activations(saved[precision], WORDS, device="cpu")
    assert passes == ["cpu", torch.float32]
    assert (exact.device, exact.precision) == ("cpu", "32")
    torch.testing.assert_close(found.vectors, exact.vectors, atol=0.05, rtol=0.02)


def test_so_do_the_other_calls(saved, passes, trained):
    folder = saved["bf16"]
    calls = [
        lambda: judge(folder, [("otters sleep", "otters sleeps")]),
        lambda: probe(open_source(folder), TREEBANK, ["tree"], layers=[1], epochs=1),
        lambda: probe(folder, TREEBANK, stream="attention"),
    ]
    for call in calls:
        passes.clear()
        found = call()
        assert passes == [DEVICE, torch.bfloat16]
        assert (found.device, found.precision) == (DEVICE, "bf16")
    assert load(trained("tagger")).network.device.type == DEVICE


def test_a_precision_that_is_asked_for_or_loaded_already_is_kept(saved, passes):
    assert activations(saved["bf16"], WORDS, precision="32").precision == "32"
    assert passes == [DEVICE, torch.float32]
    source = open_source(saved["bf16"], 2)
    source.network.embeddings.LayerNorm.bias.data += 100
    edited = activations(source, WORDS, [0])
    assert edited.precision == "32"
    assert edited.vectors[0].mean() > 90


def test_a_run_records_both_and_keeps_its_precision_elsewhere(saved, passes, tmp_path, capsys):
    fit = ["fit", "--config=iden", *SMALL_PARSER, f"--data.treebank={TREEBANK}"]
    fit += [f"--data.embeddings={saved['bf16']}", "--trainer.max_epochs=1"]
    for name, options in {"there": ON_DEVICE, "here": ["--trainer.accelerator=cpu"]}.items():
        udlens(*fit, *options, "--run_dir", tmp_path / name)
    there, here = RunFolder(tmp_path / "there"), RunFolder(tmp_path / "here")
    assert (there.info["device"], there.info["precision"]) == (DEVICE, "bf16")
    assert (here.info["device"], here.info["precision"]) == ("cpu", "32")
    assert there.config["data"]["encoder_precision"] == "bf16"
    assert there.info["vectors"] != here.info["vectors"]
    first, second = read_results([tmp_path]).runs
    assert first.signature("trainer.accelerator") != second.signature("trainer.accelerator")

    load(there.path, device="cpu").annotate(WORDS)
    assert passes == ["cpu", torch.bfloat16]
    load(here.path).annotate(WORDS)
    assert passes == [DEVICE, torch.float32]
    refused = refusal(capsys, "test", "--ckpt_path", there.path, "--data.encoder_precision=32")
    assert "trained with --data.encoder_precision bf16" in refused


def test_a_mixture_of_experts_gives_the_cpus_vectors(tmp_path):
    folder = architectures.saved(architectures.tiny_model("mixtral"), tmp_path)
    there, here = (activations(folder, WORDS * 30, device=d).vectors for d in (DEVICE, "cpu"))
    torch.testing.assert_close(there, here, atol=1e-4, rtol=1e-4)


def test_a_model_on_another_gpu_is_not_taken_to_the_first(saved, monkeypatch):
    source, second = open_source(saved["32"]), torch.device(DEVICE, 1)
    monkeypatch.setattr(source.network, "parameters", lambda: [SimpleNamespace(device=second)])
    monkeypatch.setattr(lookup, "usable_device", torch.device)
    assert {lookup.device_for(given, "auto") for given in (source, source.network)} == {second}
