"""A GPU against the CPU: `pytest -m gpu`. Nothing is downloaded.

With UDLENS_TEST_ACCELERATOR=sim, the simulated device of `second_device` is in the GPU's place.
"""

import os
import string
import sys

import pytest
import torch
from helpers import DEVICE, ON_DEVICE, SMALL_PARSER, SMALL_TAGS, udlens

from udlens.storage.runs import read_yaml
from udlens_cli import recipes

SENTENCES = "--data.treebank=generated:suffixing-agglutinative:sentences=80"
_SMALL_BY_TASK = {
    "tagger": ["--model.character_size=16", "--pdi.permutations=200", "--pdi.min_count=2"],
    "parser": SMALL_PARSER,
    "lens": ["--model.rank=8", "--lens.permutations=200", "--lens.occurrences=1"],
}
_SMALL_BY_RECIPE = {
    "anneal": [
        "--trainer.max_epochs=-1",
        "--data.epoch_words=1000",
        "--data.batch_words=200",
        "--anneal.beta_start=0.04",
        "--anneal.max_round_epochs=1",
    ],
    "annotator": ["--data.bands=[[0], [1, 2]]"],
    "tagger-paper": ["--trainer.limit_train_batches=10"],
    "vib-curve-discrete": ["--curve.tighten=false"],  # which vib-curve and vib-discrete try
}


@pytest.fixture(scope="session", autouse=True)
def devices():
    if DEVICE == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU; UDLENS_TEST_ACCELERATOR=sim simulates one")
    return torch.cuda.device_count() if DEVICE == "cuda" else 2


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A tiny BERT with random weights, whose pieces are letters."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("encoder")
    letters = string.ascii_lowercase + string.punctuation
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    BertTokenizer({piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(pieces), intermediate_size=48, **sizes)).save_pretrained(
        folder
    )
    return folder


@pytest.fixture(scope="session")
def small(encoder):
    """The command that trains a recipe at a size of seconds."""

    def command(recipe):
        config = read_yaml(recipes.find_config(recipe))
        given = ["fit", f"--config={recipe}", SENTENCES, "--trainer.max_epochs=2"]
        given += _SMALL_BY_TASK[config["task"]] + _SMALL_BY_RECIPE.get(recipe, [])
        if config["task"] != "tagger" and recipe != "gold-pos":
            given.append(f"--data.embeddings={encoder}")
        if config["task"] == "parser" and recipe not in ("finetune", "gold-pos", "iden"):
            given += ["--model.bottleneck.size=16"] if recipe == "pca" else SMALL_TAGS
        return given + ["--curve.points=3"] * ("curve" in config)

    return command


@pytest.fixture(scope="session")
def trained(small, tmp_path_factory):
    """A recipe's run on the device, made once."""
    runs = tmp_path_factory.mktemp("trained")
    meter = ["--trainer.callbacks+=spies.MeterSteps"] if DEVICE == "sim" else []

    def run_of(recipe):
        if not (runs / recipe).exists():
            udlens(*small(recipe), *ON_DEVICE, *meter, "--run_dir", runs / recipe)
        return runs / recipe

    return run_of


@pytest.fixture
def on_two(devices, monkeypatch):
    if devices < 2:
        pytest.skip("there is only one GPU")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    return ["--config=multi-gpu", *ON_DEVICE, "--trainer.devices=2"]


@pytest.fixture
def metered():
    if DEVICE != "sim":
        pytest.skip("only the simulated device has a meter")
    from second_device.meter import metered

    return metered


@pytest.fixture
def memory_of(metered):
    from second_device.memory import memory_of

    return memory_of
