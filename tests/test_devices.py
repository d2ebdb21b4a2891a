"""What can be checked of a GPU without one.

The `gpu` tests run on the simulated device. A training step also runs on the meta device, which has
shapes but no values, so any read of a value back to the host fails there, but for the tree loss's
one, which is left out. Below that are the other things that only a GPU is given.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from forks import Fork
from helpers import QUICK_TAGGER, udlens
from shortcuts import BRIEF
from torch.utils.data._utils.pin_memory import pin_memory

from datamodules.loaders import Loaders
from lightning_modules import ParserModule, TaggerModule
from udlens._util.precision import without_tf32
from udlens.bottleneck import MLP, Categorical, Clusters, Gaussian, InputSizes
from udlens.bottleneck.network import ParserNetwork
from udlens.data.examples import ParserExamples, TaggerExamples
from udlens.heads import TreeHead
from udlens.networks.tagger import TaggerNetwork
from udlens.treebank.generated import Language
from udlens.treebank.vocabulary import Vocabulary

SENTENCES = Language().sample("train", 2)
VOCABULARY = Vocabulary.of(SENTENCES)


@pytest.mark.skipif(
    not torch.__version__.startswith("2.13."), reason="the simulated device needs torch 2.13"
)
def test_the_gpu_tests_pass_on_the_simulated_device(pytestconfig, tmp_path, monkeypatch):
    """In a process of their own, since a device cannot be taken out of torch again."""
    options = ["-m", "gpu and not thorough", "--tb=short", f"--basetemp={tmp_path}", "tests/gpu"]
    monkeypatch.chdir(pytestconfig.rootpath)
    variables = {"UDLENS_TEST_ACCELERATOR": "sim", BRIEF: 1}
    output = Fork(*options, module="pytest", **variables).succeeds()
    assert "skipped" not in output.splitlines()[-1], output


def assert_a_step_reaches_every_parameter(module, batch):
    module.to("meta").training_step(batch.to("meta"), 0).backward()
    assert all(p.grad is not None and p.grad.is_meta for p in module.parameters())  # as DDP needs


@pytest.mark.parametrize("variational", [False, True])
def test_the_tagger(variational, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which meta lacks
    module = TaggerModule(variational=variational)
    module.network = TaggerNetwork(VOCABULARY, module.settings)
    assert_a_step_reaches_every_parameter(
        module, TaggerExamples(SENTENCES, VOCABULARY).batch([0, 1])
    )


@pytest.mark.parametrize(
    "kind, loss", [(Gaussian, "tree"), (Categorical, "head"), (Clusters, "tree"), (MLP, "head")]
)
def test_the_parser(kind, loss):
    module = ParserModule(kind(), loss=loss, lstm_layers=1)
    module.trainer = SimpleNamespace(global_step=0)
    sizes, heads = InputSizes(8, 8, 3), [TreeHead.of(VOCABULARY)]
    module.network = ParserNetwork(VOCABULARY, sizes, module.bottleneck, module.settings, heads)
    batch = ParserExamples(SENTENCES, VOCABULARY, None).batch([0, 1])
    batch.inputs.words = batch.inputs.types = torch.zeros(len(batch.gold.ids), 8)
    batch.inputs.form_ids = torch.arange(len(batch.gold.ids))
    assert_a_step_reaches_every_parameter(module, batch)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_gpus_loader_pins_its_batches(device):
    trainer = SimpleNamespace(global_rank=0, world_size=1, limit_val_batches=1.0, overfit_batches=0)
    trainer.strategy = SimpleNamespace(root_device=torch.device(device))
    loader = Loaders(trainer, 0).evaluation(TaggerExamples(SENTENCES, VOCABULARY), "val")
    assert loader.pin_memory == (device == "cuda")


def test_pinning_reaches_every_tensor_of_a_batch(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))
    batch = pin_memory(TaggerExamples(SENTENCES, VOCABULARY).batch([0, 1]))
    assert batch.tags.is_meta and batch.inputs.spellings.layout.forward.is_meta


def tf32_switches():
    backends = torch.backends
    return [
        s.fp32_precision for s in (backends.cuda.matmul, backends.cudnn.rnn, backends.cudnn.conv)
    ]


def test_tf32_comes_back_as_it_was():
    torch.set_float32_matmul_precision("high")
    try:
        with without_tf32():
            assert tf32_switches() == ["ieee"] * 3 and not torch.backends.cuda.matmul.allow_tf32
        assert tf32_switches() == ["tf32"] * 3 and torch.backends.cuda.matmul.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


def test_only_training_may_use_tf32(tmp_path, monkeypatch):
    seen, lstm = set(), torch.lstm

    def spy(*arguments, **options):
        seen.add((torch.is_grad_enabled(), torch.backends.cudnn.rnn.fp32_precision))
        return lstm(*arguments, **options)

    monkeypatch.setenv("UDLENS_LSTM", "torch")
    monkeypatch.setattr(torch, "lstm", spy)
    udlens("fit", *QUICK_TAGGER, "--run_dir", tmp_path / "run")
    (tmp_path / "text").write_text("otters sleep\n")
    udlens("predict", tmp_path / "run", "--input", tmp_path / "text")
    assert seen == {(True, "tf32"), (False, "ieee")}
