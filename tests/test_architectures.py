"""Every architecture is read as its own blocks run it, or is refused in one message."""

from functools import reduce

import pytest
import torch
from architectures import DEPTH, WIDTH, saved, tiny_model, tokenizer

from udlens import UdlensError
from udlens.embeddings import open_source
from udlens.lens import activations
from udlens.runtime.backbone import Backbone
from udlens.runtime.sites import Site

SENTENCES = [["Otters", "sleep", "."], ["a"] * 9 + ["long", "one"], ["Herons", "waded", "!"]]
#: Each architecture under the path of its blocks, whose parent before any ":" is what is run.
BLOCKS = {
    "encoder.layer": "bert roberta xlm-roberta electra deberta deberta-v2 mpnet convbert fnet "
    "nystromformer mobilebert longformer roformer yoso markuplm git",
    "layers": "modernbert llama mistral mixtral qwen3 qwen3_moe gemma2 gemma3_text gpt_neox phi "
    "phi3 olmo2 cohere granite smollm3 gpt_oss mamba mamba2 falcon_mamba jamba recurrent_gemma "
    "xglm biogpt",
    "h": "gpt2 gptj gpt_neo bloom falcon",
    "blocks": "mpt rwkv",
    "transformer.layer": "distilbert",
    "layer": "xlnet",
    "decoder.layers": "opt",
    "encoder.albert_layer_groups": "albert",
    "encoder:block": "t5 mt5 switch_transformers",
    "encoder:layers": "bart mbart m2m_100 marian t5gemma",
    "language_model:layers": "gemma3 mistral3 llava",
    "text_model:encoder.layers": "clip",
}
REFUSED = {
    "canine": "a canine model",
    "xmod": "a xmod model .*language",
    "gemma3n_text": "do not have one vector for each piece",
    "funnel": "do not have one vector for each piece",
    "vit": "takes pixel_values, and not text",
    "whisper": "takes input_features, and not text",
}
#: Where the families keep the projection that reads their attention heads, within a block.
PROJECTIONS = """
    attention.output.dense attention.attn.o attention.dense attention.out_lin attn.Wo attn.c_proj
    attn.out_proj attn.attention.out_proj self_attn.o_proj self_attn.dense self_attn.out_proj
    self_attention.dense layer.0.SelfAttention.o albert_layers.0.attention.dense
""".split()
#: These mix the pieces by other means at layer 2, or give no weights to count the heads by.
NO_HEADS = """
    convbert fnet longformer yoso mamba mamba2 falcon_mamba jamba recurrent_gemma
    rwkv xlnet
""".split()
TABLE = [(kind, path) for path, kinds in BLOCKS.items() for kind in kinds.split()]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def own_layers(model, path, ids):
    """[piece, unit] as it enters the first block and leaves each, for one sentence alone."""
    runner, _, blocks = path.rpartition(":")
    model, seen = model.get_submodule(runner), []

    def entering(_, args, kwargs):
        if not seen:
            seen.append((args[0] if args else kwargs["hidden_states"]).clone())

    def leaving(_, __, output):
        seen.append((output if torch.is_tensor(output) else output[0]).clone())

    hooks = []
    for block in model.get_submodule(blocks):
        hooks.append(block.register_forward_pre_hook(entering, with_kwargs=True))
        hooks.append(block.register_forward_hook(leaving))
    no_cache = {"use_cache": False} if hasattr(model.config, "use_cache") else {}
    model(input_ids=ids, attention_mask=torch.ones_like(ids), **no_cache)
    for hook in hooks:
        hook.remove()
    return [states.reshape(-1, states.shape[-1]) for states in seen]


def pooled(pieces, alignment):
    return torch.stack([pieces[1:][places].mean(0) for places in alignment.word_pieces])


@pytest.mark.parametrize("kind, path", TABLE + [(kind, None) for kind in REFUSED])
def test_each_layer_is_its_blocks_own_alone_and_in_a_batch(kind, path, tmp_path):
    model = tiny_model(kind)
    folder = saved(model, tmp_path)
    if path is None:
        for given, options in ((folder, {}), (model, {"tokenizer": tokenizer()})):
            with pytest.raises(UdlensError, match=REFUSED[kind]):
                activations(given, SENTENCES, **options)
        return
    batched = activations(folder, SENTENCES)
    in_memory = activations(model, SENTENCES[:1], tokenizer=tokenizer())
    lowest = activations(folder, SENTENCES[:1], [1])
    assert list(batched.vectors) == list(range(DEPTH + 1))
    for i, alignment in enumerate(batched.alignments):
        ids = torch.tensor([tokenizer()(" ".join(SENTENCES[i]))["input_ids"]])
        for layer, own in zip(batched.vectors, own_layers(model, path, ids), strict=True):
            alone = [found for found in (in_memory, lowest) if i == 0 and layer in found.vectors]
            for found in (batched, *alone):
                actual = found.by_sentence(layer)[i]
                torch.testing.assert_close(actual, pooled(own, alignment), atol=1e-4, rtol=1e-4)


def test_a_model_that_pads_only_long_texts_is_read_at_each_words_own_places(tmp_path):
    model, text = tiny_model("reformer"), [["otters"] * 10, ["herons"] * 10]
    found = activations(saved(model, tmp_path), text, [1])
    for words, cut, actual in zip(text, found.alignments, found.by_sentence(1), strict=True):
        ids = torch.tensor([tokenizer()(" ".join(words))["input_ids"]])
        (own,) = model(ids, output_hidden_states=True).hidden_states[1]
        assert len(own) > ids.shape[1]
        torch.testing.assert_close(actual, pooled(own, cut), atol=1e-4, rtol=1e-4)


def by_autograd(model, path, ids, direction):
    """At layer 2, what the output projection reads, and its gradient for a sum over the top."""
    runner, _, stack = path.rpartition(":")
    model, read, left = model.get_submodule(runner), [], []
    blocks = model.get_submodule(stack)
    inner = dict(blocks[min(1, len(blocks) - 1)].named_modules())
    projection = next(inner[name] for name in PROJECTIONS if name in inner)
    with (
        torch.enable_grad(),
        projection.register_forward_pre_hook(lambda _, args: read.append(args[0])),
        blocks[-1].register_forward_hook(lambda _, __, output: left.append(output)),
    ):
        no_cache = {"use_cache": False} if hasattr(model.config, "use_cache") else {}
        model(input_ids=ids, attention_mask=torch.ones_like(ids), **no_cache)
        heads = read[min(1, len(read) - 1)]  # ALBERT's one block runs for each layer
        top = left[-1] if torch.is_tensor(left[-1]) else left[-1][0]
        (gradient,) = torch.autograd.grad((top * direction).sum(), heads)
    count = model.config.get_text_config().num_attention_heads
    return [found.reshape(*ids.shape, count, -1) for found in (heads, gradient)]


@pytest.mark.parametrize("kind, path", TABLE)
def test_each_heads_output_and_its_gradient_are_those_of_plain_autograd(kind, path):
    model, ids = tiny_model(kind), torch.arange(5, 17).view(2, 6)
    head, top, direction = Site("head", 2), Site("residual", DEPTH), torch.randn(2, 6, WIDTH)

    def run():
        return Backbone(model, kind).run(
            ids,
            torch.ones_like(ids),
            [head, top],
            gradients=[head],
            objective=lambda output: (output.activations[top] * direction).sum(),
        )

    if kind in NO_HEADS:
        with pytest.raises(UdlensError, match="has no attention"):
            run()
        return
    found, (output, gradient) = run(), by_autograd(model, path, ids, direction)
    assert gradient.abs().max() > 0.01
    torch.testing.assert_close(found.activations[head], output, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(found.gradients[head], gradient, atol=1e-4, rtol=1e-4)
    assert all(weights.grad is None for weights in model.parameters())


@pytest.mark.parametrize("precision", ["32", "bf16"])
@pytest.mark.parametrize(
    "kind, batching", [("convbert", "equal"), ("bert", "any"), ("llama", "any")]
)
def test_only_a_model_whose_padding_leaks_goes_without_it(kind, batching, precision, tmp_path):
    source = open_source(saved(tiny_model(kind), tmp_path), DEPTH, precision=precision)
    assert source.windows.backbone.batching == batching


@pytest.mark.parametrize("kind, options", [("xlm", {}), ("deberta-v2", {"conv_kernel_size": 3})])
def test_a_model_that_is_no_plain_list_of_blocks_is_read_by_its_own_states(kind, options):
    model = tiny_model(kind, **options)
    found = activations(model, SENTENCES, tokenizer=tokenizer())
    ids = torch.tensor([tokenizer()("Otters sleep .")["input_ids"]])
    for layer, own in enumerate(model(ids, output_hidden_states=True).hidden_states):
        expected = pooled(own[0], found.alignments[0])
        torch.testing.assert_close(found.by_sentence(layer)[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["deberta", "xlnet", "llama", "t5"])
def test_bf16_weights_give_nearly_the_same(kind, tmp_path):
    folder = saved(tiny_model(kind), tmp_path)
    exact, rounded = (open_source(folder, 2, precision=p) for p in ("32", "bf16"))
    assert rounded.network.get_input_embeddings().weight.dtype == torch.bfloat16
    expected = exact.token_vectors(SENTENCES)
    error = (rounded.token_vectors(SENTENCES) - expected).abs().max() / expected.abs().max()
    assert 0 < error < 0.05


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5", "llama", "deberta-v2", "gemma3"])
def test_attention_is_the_models_own_summed_to_a_word_and_averaged_from_it(kind):
    model = tiny_model(kind)
    kernel = model.config._attn_implementation
    found = activations(model, SENTENCES, [1, 3], stream="attention", tokenizer=tokenizer())
    assert model.config._attn_implementation == kernel
    model.set_attn_implementation("eager")
    text = {"t5": "encoder", "gemma3": "language_model"}.get(kind, "")
    ids = torch.tensor([tokenizer()("Otters sleep .")["input_ids"]])
    if kind == "t5":
        model.encoder.set_attn_implementation("eager")
    own = model.get_submodule(text)(input_ids=ids, output_attentions=True).attentions
    words = found.alignments[0].word_pieces
    for layer in (1, 3):
        pieces = own[layer - 1][0, :, 1:, 1:]
        expected = [[pieces[:, a][:, :, b].sum(2).mean(1) for b in words] for a in words]
        expected = torch.stack([torch.stack(row, 1) for row in expected], 1)
        torch.testing.assert_close(found.attention[layer][0], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "kind, stream", [("mamba", "attention"), ("mamba", "feed_forward"), ("mixtral", "feed_forward")]
)
def test_a_site_that_a_model_lacks_is_refused(kind, stream):
    with pytest.raises(UdlensError, match=f"has no {stream.replace('_', '-')}"):
        activations(tiny_model(kind), SENTENCES, stream=stream, tokenizer=tokenizer())


@pytest.mark.parametrize(
    "kind, loader, block, exit",
    [
        ("gpt2", "AutoModelForCausalLM", "transformer.h.1", "mlp.c_proj"),
        ("bert", "AutoModelForMaskedLM", "bert.encoder.layer.1", "output.dense"),
    ],
)
def test_one_call_gives_sites_and_logits_and_applies_edits(kind, loader, block, exit):
    model, ids = tiny_model(kind, loader), torch.arange(5, 17).view(2, 6)
    backbone, mask = Backbone(model, kind), torch.ones_like(ids)
    units, second = Site("feed_forward", 2), Site("residual", 2)
    plain = backbone.run(ids, mask, [second], logits=True)
    torch.testing.assert_close(plain.logits, model(ids).logits)

    edits = {units: torch.zeros_like, second: lambda states: states.flip(0)}
    edited = backbone.run(ids, mask, [second, units], logits=True, edits=edits)
    block = model.get_submodule(block)
    with (
        reduce(getattr, exit.split("."), block).register_forward_pre_hook(lambda _, x: 0 * x[0]),
        block.register_forward_hook(lambda *io: io[2].flip(0)),
    ):
        torch.testing.assert_close(edited.logits, model(ids).logits)
    assert not edited.activations[units].any() and not torch.allclose(edited.logits, plain.logits)
    with pytest.raises(UdlensError, match="no language-model head"):
        Backbone(model.base_model, kind).run(ids, mask, logits=True)
