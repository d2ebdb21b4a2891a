"""A training step on the meta device, which has shapes but no values.

Any read of a value back to the host fails there, and so does any tensor left on the CPU.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from lightning_modules import ParserModule, TaggerModule
from udlens.examples import ParserExamples, TaggerExamples
from udlens.networks import MLP, Categorical, Clusters, Gaussian, InputSizes
from udlens.networks.parser import ParserNetwork
from udlens.networks.tagger import TaggerNetwork
from udlens.treebank.generated import Language
from udlens.treebank.vocabulary import Vocabulary

SENTENCES = Language().sample("train", 2)
VOCABULARY = Vocabulary.of(SENTENCES)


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
    module.network = ParserNetwork(
        VOCABULARY, InputSizes(8, 8, 3), module.bottleneck, module.settings
    )
    batch = ParserExamples(SENTENCES, VOCABULARY, None).batch([0, 1])
    batch.inputs.words = batch.inputs.types = torch.zeros(len(batch.heads), 8)
    batch.inputs.form_ids = torch.arange(len(batch.heads))
    assert_a_step_reaches_every_parameter(module, batch)
