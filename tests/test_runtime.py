"""Sites, reducers and gradients, each against the model's own modules."""

import pytest
import torch
from architectures import DEPTH, WIDTH, tiny_model

from udlens import UdlensError
from udlens.runtime.backbone import Backbone
from udlens.runtime.sites import KINDS, Site

IDS = torch.arange(5, 17).view(2, 6)
MASK = torch.ones_like(IDS)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def backbone_of(kind, **settings):
    return Backbone(tiny_model(kind, "AutoModelForCausalLM", **settings), kind)


def margin(output):
    return (output.logits[:, -1, 7] - output.logits[:, -1, 8]).sum()


def test_a_head_gives_its_weights_times_the_values_of_its_group():
    backbone, values = backbone_of("llama", num_attention_heads=4, num_key_value_heads=2), []
    head, weights = Site("head", 2), Site("attention", 2)
    attention = backbone.text.layers[1].self_attn
    with attention.v_proj.register_forward_hook(lambda *io: values.append(io[2])):
        found = backbone.run(IDS, MASK, [head, weights]).activations
    of_each = values[-1].unflatten(2, (2, -1)).repeat_interleave(2, dim=2)
    torch.testing.assert_close(
        found[head], torch.einsum("whij,wjhu->wihu", found[weights], of_each)
    )


@pytest.mark.parametrize("kind", ["llama", "mixtral", "qwen2_moe"])
def test_the_heads_and_the_feed_forward_block_add_up_to_what_a_layer_adds(kind):
    backbone = backbone_of(kind)
    sites = [Site("residual", 1), Site("head", 2), Site("mlp", 2), Site("residual", 2)]
    found = backbone.run(IDS, MASK, sites).activations
    before, heads, mlp, after = (found[site] for site in sites)
    attended = backbone.text.layers[1].self_attn.o_proj(heads.flatten(2))
    torch.testing.assert_close(before + attended + mlp, after)


def test_an_edit_of_one_head_is_that_of_its_rows_of_the_projection():
    backbone, keep = backbone_of("gpt2"), torch.tensor([1.0, 0.0])[:, None]
    edited = backbone.run(IDS, MASK, logits=True, edits={Site("head", 2): lambda z: z * keep})
    plain = backbone.model(IDS).logits
    backbone.text.h[1].attn.c_proj.weight[WIDTH // 2 :] = 0
    torch.testing.assert_close(edited.logits, backbone.model(IDS).logits)
    assert not torch.allclose(edited.logits, plain)


@pytest.mark.parametrize("frozen", [True, False])
def test_each_sites_gradient_predicts_what_a_small_edit_does(frozen):
    backbone = backbone_of("gpt2")
    backbone.model.requires_grad_(not frozen)
    kinds = [kind for kind in KINDS if kind != "attention"]
    sites = [Site("residual", 0), *(Site(kind, layer) for kind in kinds for layer in (1, DEPTH))]
    with torch.inference_mode():
        found = backbone.run(
            IDS.clone(), MASK.clone(), logits=True, gradients=sites, objective=margin
        )
    assert not found.logits.requires_grad
    for site in sites:
        step = 0.01 * found.gradients[site] / found.gradients[site].norm()
        up, down = (
            margin(backbone.run(IDS, MASK, logits=True, edits={site: change.add}))
            for change in (step, -step)
        )
        expected = (found.gradients[site] * step).sum()
        torch.testing.assert_close((up - down) / 2, expected, rtol=0.02, atol=0)


def test_a_reducer_gets_the_models_own_precision_and_only_its_result_is_kept():
    backbone, site, seen = backbone_of("llama"), Site("mlp", 2), []
    backbone.model.bfloat16()
    whole = backbone.run(IDS, MASK, [site], True, gradients=[site], objective=margin)

    def summed(tensor):
        seen.append(tensor.dtype)
        return tensor.float().sum((0, 1))

    found = backbone.run(
        IDS, MASK, {site: summed}, True, gradients={site: summed}, objective=margin
    )
    assert seen == [torch.bfloat16] * 2
    torch.testing.assert_close(found.activations[site], whole.activations[site].sum((0, 1)))
    torch.testing.assert_close(found.gradients[site], whole.gradients[site].sum((0, 1)))


def test_what_would_give_a_wrong_gradient_is_refused():
    backbone, tree = backbone_of("gpt2"), torch.ones(2, 6, 6, dtype=torch.bool).tril()
    with pytest.raises(ValueError, match="share no piece"):
        backbone.run(IDS, tree, logits=True, gradients=[Site("head", 1)], objective=margin)
    with pytest.raises(UdlensError, match="cannot edit"):
        backbone.run(IDS, MASK, logits=True, gradients=[Site("attention", 1)], objective=margin)
    backbone.text.drop.train()
    with pytest.raises(UdlensError, match="no attention head"):  # noise hides the projection
        backbone.modules(Site("head", 2))


@pytest.mark.parametrize(
    "kind, settings, site",
    [
        ("jetmoe", {}, Site("head", 2)),
        ("jetmoe", {}, Site("mlp", 2)),
        ("granitemoeshared", {}, Site("mlp", 2)),
        ("zamba2", {}, Site("feed_forward", 2)),
        ("bert", {"chunk_size_feed_forward": 1}, Site("mlp", 2)),
        ("mixtral", {}, Site("mlp", 0)),
        ("mixtral", {}, Site("mlp", DEPTH + 1)),
    ],
)
def test_a_site_that_is_not_there_whole_is_neither_read_nor_edited(kind, settings, site):
    backbone, top = Backbone(tiny_model(kind, **settings), kind), Site("residual", DEPTH)
    for asked in ({"sites": [site]}, {"sites": [top], "edits": {site: torch.zeros_like}}):
        with pytest.raises(UdlensError, match="has no"):
            backbone.run(IDS, MASK, **asked)
