"""The structured maths and the encoders give on a GPU what they give on the CPU."""

import many_langs
import pytest
import torch
from architectures import tiny_model
from helpers import DEVICE

from udlens._util.precision import without_tf32
from udlens.embeddings.lookup import open_source
from udlens.networks.layout import Layout
from udlens.networks.lstm import BiLSTM
from udlens.networks.matrix_tree import log_partition, log_probability
from udlens.runtime.backbone import Backbone
from udlens.runtime.sites import Site
from udlens.store.vectors import StoredVectors
from udlens.treebank.generated import Language

pytestmark = pytest.mark.gpu


def on_both(function, *tensors):
    """A function's value and its gradient by the first tensor, on the CPU and on the GPU."""
    results = []
    for device in ("cpu", DEVICE):
        first, *rest = (tensor.detach().to(device) for tensor in tensors)
        value = function(first.requires_grad_(), *rest)
        results.append([value.cpu(), torch.autograd.grad(value.sin().sum(), first)[0].cpu()])
    return results


@pytest.mark.parametrize("spread", [1, 10, 300])
def test_the_tree_loss(spread):
    torch.manual_seed(0)
    scores, lengths = spread * torch.randn(4, 201, 201).double(), torch.tensor([200, 1, 7, 90])
    torch.testing.assert_close(*on_both(log_partition, scores, lengths), atol=1e-6, rtol=0)
    position = torch.arange(201)
    chain = (position - 1).masked_fill((position % 3 == 0) | (position > lengths[:, None]), -1)
    torch.testing.assert_close(*on_both(log_probability, scores, lengths, chain), atol=1e-6, rtol=0)


def test_both_directions_in_one_call():
    torch.manual_seed(0)
    lstm, layout = BiLSTM(30, 50, 2, 0, 0), Layout.of([5, 1, 40, 5])

    def states(inputs):
        return lstm.to(inputs.device)(inputs, layout.to(inputs.device))[-1]

    with without_tf32():
        torch.testing.assert_close(*on_both(states, torch.randn(51, 30)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["first", "bands", "bf16", "random", "layers", "feed_forward", "tagger", "elmo"]
)
def test_each_source_fills_the_cache_alike(name, encoder, trained, tmp_path, monkeypatch):
    def source():
        if name == "tagger":
            return open_source(str(trained("tagger")))
        if name == "elmo":
            return open_source(str(many_langs.write_model(tmp_path, 2)))
        options = {
            "first": {"pooling": "first"},
            "bands": {"bands": [[0], [1, 2]]},
            "bf16": {"precision": "bf16"},
        }
        opened = open_source(str(encoder), **options.get(name, {}))
        return opened.randomised() if name == "random" else opened

    stream = {"layers": "residual", "feed_forward": "feed_forward"}.get(name)
    filled = []
    for device in ("cpu", DEVICE):
        monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / device))
        cache = StoredVectors(reader := source(), Language().sample("train", 5), stream).fill(
            device
        )
        assert reader.device.type == device
        assert cache.tokens.device.type == device
        filled.append([block.cpu() for block in (*cache.tokens.blocks(), *cache.types.blocks())])
    torch.testing.assert_close(*filled, atol=0.05 if name == "bf16" else 2e-3, rtol=2e-3)


def test_a_heads_output_and_its_gradient():
    ids, head, found = torch.arange(5, 17).view(2, 6), Site("head", 2), []
    for device in ("cpu", DEVICE):
        backbone = Backbone(tiny_model("llama", "AutoModelForCausalLM").to(device), "llama")
        with without_tf32():
            output = backbone.run(
                ids,
                torch.ones_like(ids),
                [head],
                logits=True,
                gradients=[head],
                objective=lambda output: output.logits[:, -1, 7].sum(),
            )
        assert output.gradients[head].device.type == device
        found.append([output.activations[head].cpu(), output.gradients[head].cpu()])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
