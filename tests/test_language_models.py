"""Scores and edits against the plainest way to get them: one sentence at a time, with a hook."""

import copy

import numpy as np
import pytest
import torch
from architectures import DEPTH, WIDTH, saved, tiny_model, tokenizer
from helpers import TINY_BERT
from transformers import AutoModelForMaskedLM, AutoTokenizer, ByT5Tokenizer

from udlens import UdlensError
from udlens.embeddings import LoadingSpec
from udlens.embeddings.lookup import open_language_model
from udlens.lens import judge
from udlens.runtime import kernels
from udlens.runtime.passes import Replacements
from udlens.runtime.sites import Site
from udlens.runtime.texts import Queries, Texts

PAIRS = [("Otters sleep now.", "Otters sleeps now."), ("Otters are", "Otter"), ("I am", "We am")]
#: Whether each takes a tree of texts with its context, and whether its lower blocks can be skipped.
DECODERS = {
    "gpt2": (True, True),
    "llama": (True, True),
    "gemma2": (True, True),
    "gpt_neox": (True, True),
    "mixtral": (True, True),
    "opt": (True, True),
    "gptj": (True, True),
    "gpt_neo": (True, True),
    "bloom": (False, True),
    "mpt": (False, True),
    "mamba": (False, True),
    "lfm2": (False, True),
}
MASKED = "bert roberta albert deberta-v2 distilbert modernbert mobilebert fnet".split()


def language_model(model, tokenizer=None):
    return open_language_model(LoadingSpec(), model, tokenizer)[1]


def with_mask():
    made = tokenizer()
    made.add_special_tokens({"mask_token": "<mask>"})
    return made


def model_of(kind, **settings):
    loader = "AutoModelForMaskedLM" if kind in MASKED else "AutoModelForCausalLM"
    layers = {"layer_types": ["conv", "full_attention", "conv"]} if kind == "lfm2" else {}
    return tiny_model(kind, loader, **layers, **settings)


@torch.no_grad()
def log_softmax(model, ids):
    return model(input_ids=torch.tensor([ids]), use_cache=False).logits[0].log_softmax(1)


def left_to_right(model, cutter, text):
    ids = [cutter.bos_token_id, *cutter(text, add_special_tokens=False).input_ids]
    return log_softmax(model, ids)[range(len(ids) - 1), ids[1:]].sum().item()


def pseudo(model, cutter, text):
    encoded, total = cutter(text), 0
    ids, words = encoded.input_ids, encoded.word_ids()
    for i in range(1, len(ids) - 1):
        hidden = [j >= i and word == words[i] for j, word in enumerate(words)]
        shown = [cutter.mask_token_id if h else piece for h, piece in zip(hidden, ids, strict=True)]
        total += log_softmax(model, shown)[i, ids[i]].item()
    return total


def assert_scored_as(oracle, model, cutter, given=None, pairs=PAIRS):
    found = judge(given, pairs) if given else judge(model, pairs, tokenizer=cutter)
    scores = found.pairs[["logprob_good", "logprob_bad"]].to_numpy().ravel().tolist()
    expected = [oracle(model, cutter, text) for pair in pairs for text in pair]
    assert scores == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("kind", [*DECODERS, *MASKED])
def test_scores(kind):
    assert_scored_as(pseudo if kind in MASKED else left_to_right, model_of(kind), with_mask())


def test_a_model_with_its_pretraining_heads():
    model = tiny_model("bert", "AutoModelForPreTraining")
    (plain := model_of("bert")).load_state_dict(model.state_dict(), strict=False)
    found = (judge(m, PAIRS, tokenizer=with_mask()).pairs.margin.tolist() for m in (model, plain))
    assert next(found) == pytest.approx(next(found))


@pytest.mark.parametrize("kind", ["qwen3_5", "llama4", "mistral3", "llava", "qwen3_vl"])
def test_the_text_model_of_one_that_also_sees_is_judged_from_its_folder(kind, tmp_path):
    model = tiny_model(kind, "AutoModelForImageTextToText")
    folder = saved(model, tmp_path)
    assert_scored_as(left_to_right, model, AutoTokenizer.from_pretrained(folder), folder)
    loaded = language_model(folder).backbone.model
    stacks = [part for part in loaded.modules() if isinstance(part, torch.nn.ModuleList)]
    assert sum(map(len, stacks)) == DEPTH


def test_a_kernel_that_takes_no_tree_is_never_given_one(monkeypatch):
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

    model, masks = model_of("llama"), []

    def flash(module, query, key, value, mask, **options):
        masks.append(mask)  # which only tells of padding on the right, that no piece sees
        return ALL_ATTENTION_FUNCTIONS["sdpa"](module, query, key, value, None, **options)

    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS, "flash_attention_2", flash)
    assert "flash_attention_2" in ALL_MASK_ATTENTION_FUNCTIONS
    model.config._attn_implementation = "flash_attention_2"
    assert_scored_as(left_to_right, model, tokenizer())
    assert {mask.dim() for mask in masks if mask is not None} <= {2}
    assert masks


@pytest.mark.parametrize("kind, masked", [("gpt2", False), ("llama", False), ("bert", True)])
def test_a_noisy_hook_does_not_change_what_kind_of_model_it_is(kind, masked):
    model = tiny_model(kind, "AutoModelForPreTraining" if masked else "AutoModelForCausalLM")
    noise = torch.Generator().manual_seed(0)
    model.get_input_embeddings().register_forward_hook(
        lambda _, __, output: output + 0.02 * torch.randn(output.shape, generator=noise)
    )
    opened = language_model(model, tokenizer=with_mask())
    with opened.running("cpu"):
        assert opened.masked == masked


def offset_logits(model):
    """As GPT-2's are: near -80, where bfloat16 has steps of half a nat. No probability changes."""
    last = model.get_output_embeddings()
    if type(model).__name__.startswith("Deberta"):
        last = model.lm_predictions.lm_head
    last.bias = torch.nn.Parameter(torch.full((model.config.vocab_size,), -80.0))
    return model


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "bert", "distilbert", "deberta-v2"])
def test_the_head_runs_in_float32_and_the_model_stays_as_it_was(kind, dtype, monkeypatch):
    monkeypatch.setattr("udlens.runtime.head._WEIGHTS_AT_ONCE", 50 * WIDTH)
    model = offset_logits(model_of(kind, **{"legacy": False} if kind == "deberta-v2" else {}))
    before, texts = copy.deepcopy(model.to(dtype).state_dict()), [(2, 9, 10, 11, 3)]
    ids, opened = torch.tensor(texts), language_model(model, tokenizer=with_mask())
    exact = copy.deepcopy(model).double()
    with torch.no_grad():
        states = model.base_model(input_ids=ids)

        def given_states(_, __, output):
            output.last_hidden_state = states.last_hidden_state.double()

        exact.base_model.register_forward_hook(given_states)
        expected = exact(input_ids=ids).logits[0].double().log_softmax(1)[2].tolist()
    each = Queries.of([(0, ((2, piece),), ()) for piece in range(len(expected))])
    margin = Queries.of([(0, ((2, 50),), ((2, 60),))])
    with opened.running("cpu"):
        paused = opened.pause(Texts.of(texts), 1)
        found, difference = (opened.resume(paused, own) for own in (each, margin))
    assert found.tolist() == pytest.approx(expected, abs=1e-4)
    assert difference.item() == pytest.approx(expected[50] - expected[60], abs=1e-4)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert not any("forward" in vars(part) for part in model.modules())


def test_each_layer_of_a_model_by_name_is_judged_with_a_float32_head(tmp_path):
    folder = saved(offset_logits(model_of("gptj")), tmp_path)
    exact, half = (judge(folder, PAIRS, layers="all", precision=p) for p in ("32", "bf16"))
    assert half.pairs.margin.tolist() == pytest.approx(exact.pairs.margin.tolist(), abs=0.04)
    by_layer = exact.pair_layers.margin.tolist()
    assert half.pair_layers.margin.tolist() == pytest.approx(by_layer, abs=0.04)


def test_a_learned_edit_keeps_no_float32_copy_of_the_head():
    model, kept, gradients = model_of("gpt2", vocab_size=150), [], []
    for dtype in (torch.float32, torch.bfloat16):
        opened = language_model(model.to(dtype), tokenizer=tokenizer())
        with opened.running("cpu"):
            paused, asked = (
                opened.pause(Texts.of([(2, 9, 10)]), 2),
                Queries.of([(0, ((2, 50),), ())]),
            )
            vectors, kept = paused.at(np.array([0]), np.array([1])).requires_grad_(), []
            replaced = Replacements(np.array([1]), np.array([2]), vectors)
            watching = torch.autograd.graph.saved_tensors_hooks(
                lambda tensor, kept=kept: kept.append(tensor) or tensor, lambda tensor: tensor
            )
            with torch.enable_grad(), watching:
                gradients += torch.autograd.grad(opened.resume(paused, asked, replaced), vectors)
    assert {tensor.dtype for tensor in kept if tensor.numel() == 150 * WIDTH} == {torch.bfloat16}
    assert torch.cosine_similarity(*gradients).item() > 0.99


def test_a_tokenizer_with_no_offsets():
    model, cutter = model_of("bert", vocab_size=400), ByT5Tokenizer(mask_token="<extra_id_0>")
    ids = [*cutter("a bc", add_special_tokens=False).input_ids, cutter.eos_token_id]
    hidden = [(0,), (1, 2, 3), (2, 3), (3,)]  # a space goes with the word after it
    shown = [[cutter.mask_token_id if j in own else i for j, i in enumerate(ids)] for own in hidden]
    expected = sum(log_softmax(model, own)[i, ids[i]].item() for i, own in enumerate(shown))
    found = judge(model, [("a bc", "a")], tokenizer=cutter).pairs
    assert found.logprob_good[0] == pytest.approx(expected, abs=1e-4)


def test_a_real_masked_model_by_name():
    loaded = (kind.from_pretrained(TINY_BERT) for kind in (AutoModelForMaskedLM, AutoTokenizer))
    assert_scored_as(pseudo, *loaded, TINY_BERT, [("Otters waddle, don't they?", "Otters waddles")])


@pytest.mark.parametrize("window", [4, 14])
def test_a_tree_does_not_undo_a_sliding_window(window):
    assert_scored_as(left_to_right, model_of("mistral", sliding_window=window), tokenizer())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["roberta", "gpt2", "bert", "mixtral"])
def test_half_precision_does_not_hide_that_positions_are_counted_otherwise(kind, dtype):
    """RoBERTa's begin at 2, and this GPT-2 ignores those that it is given."""
    model = offset_logits(tiny_model(kind, "AutoModelForCausalLM", is_decoder=True)).to(dtype)
    if kind == "gpt2":
        table = model.transformer.wpe
        table.register_forward_pre_hook(lambda _, given: torch.arange(given[0].shape[1])[None])
    opened = language_model(model, tokenizer())
    with opened.running("cpu"):
        assert bool(opened.passes.tree_size) == (kind in ("bert", "mixtral"))


def test_a_hook_on_the_last_piece_meets_no_tree():
    model, shift = model_of("llama"), torch.randn(WIDTH)

    def steer(_, __, states):
        states[:, -1] += shift

    model.model.layers[0].register_forward_hook(steer)
    opened, texts = language_model(model, tokenizer()), [(2, 9, 10, 11), (2, 9, 12, 13, 14)]
    asked = Queries.of([(i, ((len(ids) - 1, 50),), ()) for i, ids in enumerate(texts)])
    with opened.running("cpu"):
        found = opened.logprobs(Texts.of(texts), asked).tolist()
    assert found == pytest.approx([log_softmax(model, t)[-1, 50].item() for t in texts], abs=1e-5)


def test_an_adapter_on_the_head_counts(tmp_path):
    from peft import LoraConfig, get_peft_model

    base = model_of("llama")
    base.name_or_path = saved(base, tmp_path / "base")
    options = {"target_modules": ["q_proj", "lm_head"], "init_lora_weights": False}
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", **options)).eval()
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    assert_scored_as(left_to_right, model, tokenizer(), tmp_path / "adapter")
    assert_scored_as(left_to_right, model, tokenizer())


def with_a_hook(opened, ids, layer, place, vector):
    """[place, piece]: the log-probabilities of one text, in which a vector may be replaced."""
    calls = []

    def replace(_, __, output):
        calls.append(None)
        if place >= 0 and len(calls) == layer:
            states = (output if torch.is_tensor(output) else output[0]).clone()
            states[0, place] = vector
            return states if torch.is_tensor(output) else (states, *output[1:])
        return None

    hooks = [block.register_forward_hook(replace) for block in opened.backbone.stack]
    logits = opened.backbone.model(input_ids=torch.tensor([ids]), use_cache=False).logits
    [hook.remove() for hook in hooks]
    return logits[0].log_softmax(1)


def assert_resumed_as_with_hooks(opened, paused, asked, places, layers):
    vectors = torch.randn(len(asked), WIDTH, requires_grad=True)
    expected = []
    with torch.enable_grad():
        found = opened.resume(paused, Queries.of(asked), Replacements(places, layers, vectors))
        for (text, added, subtracted), *edit in zip(asked, layers, places, vectors, strict=True):
            plain = with_a_hook(opened, paused.texts[text], *edit)
            expected.append(sum(plain[t] for t in added) - sum(plain[t] for t in subtracted))
        weights, both = torch.randn(len(asked)), (found.float(), torch.stack(expected))
        slopes = [torch.autograd.grad(weights @ each, vectors)[0] for each in both]
    torch.testing.assert_close(*both, atol=1e-4, rtol=0)
    torch.testing.assert_close(*slopes, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("kind", [*DECODERS, *MASKED])
def test_a_resumed_pass_is_one_with_a_hook(kind):
    texts = Texts.of([(2, 9, 10, 11, 12), (2, 9, 10, 30, 31, 32, 33)])
    opened, places = language_model(model_of(kind), with_mask()), np.array([-1, 1, 3] * 2)
    with opened.running("cpu"):
        paused = opened.pause(texts, 0, for_edits=True)
        for layer in range(1, DEPTH + 1):
            paused = opened.pause(texts, layer, paused)
            added = ((4, 50),) if layer % 2 else ((4, 50), (3, 51))
            asked = [(text, added, ((4, 52),)) for text in (0, 0, 0, 1, 1, 1)]
            assert_resumed_as_with_hooks(opened, paused, asked, places, np.full(6, layer))
        assert (bool(paused.context), opened.passes.skips) == DECODERS.get(kind, (False, True))


@pytest.mark.parametrize("for_edits", [True, False])
@pytest.mark.parametrize("kind, window", [("llama", None), ("mistral", 16), ("gpt_neo", 24)])
def test_many_texts_in_rows_of_trees_with_edits_at_several_layers(
    kind, window, for_edits, monkeypatch
):
    monkeypatch.setattr("udlens.runtime.packing._WIDTH", 12)
    monkeypatch.setattr("udlens.runtime.windows.BATCH_PIECES", 60)
    rng, name = np.random.default_rng(0), "window_size" if kind == "gpt_neo" else "sliding_window"
    texts = Texts.of([rng.integers(9, 11, size) for size in (*rng.integers(1, 12, 12), 27)])
    numbers = np.r_[rng.integers(len(texts), size=40), 12]
    lengths = texts.lengths[numbers]
    asked = [(text, ((n - 1, 50),), ()) for text, n in zip(numbers, lengths, strict=True)]
    opened = language_model(model_of(kind, **{name: window} if window else {}), tokenizer())
    with opened.running("cpu"):
        paused = opened.pause(texts, 1, for_edits=for_edits)
        for top in (1, DEPTH):
            edits = rng.integers(-1, lengths), rng.integers(1, top + 1, len(asked))
            assert_resumed_as_with_hooks(opened, paused, asked, *edits)
    assert bool(paused.context) == for_edits


@pytest.mark.parametrize("kind", ["gpt2", "bert"])
def test_variants_of_an_edit_share_a_pass_and_no_piece(kind):
    opened, shifts = language_model(model_of(kind), with_mask()), torch.randn(3, WIDTH)
    texts, site = Texts.of([(2, 9, 10, 11, 12, 3), (2, 9, 10, 30, 31, 32, 3)]), Site("residual", 1)
    asked = [(text, ((4, 50),), ((4, 52),)) for text in (0, 1)]
    shifts[-1] = 0

    def shifted(variants):
        return lambda states: states + shifts[variants]

    with opened.running("cpu"):
        paused, variants = opened.pause(texts, 1, for_edits=True), np.array([0, 0, 1, 1])
        found = opened.resume(paused, Queries.of(asked * 2), None, {site: shifted}, variants)
        for margin, text, variant in zip(found, (0, 1, 0, 1), variants, strict=True):
            own, states = slice(1, -1 if kind == "bert" else None), texts.starts[text : text + 2]
            vectors = paused.states[slice(*states)].clone()
            vectors[own] += shifts[variant]
            ids = torch.tensor([texts[text]])
            edits = {site: lambda _, vectors=vectors: vectors[None]}
            logits = opened.backbone.run(ids, ids * 0 + 1, logits=True, edits=edits).logits[0, 4]
            assert margin.item() == pytest.approx((logits[50] - logits[52]).item(), abs=1e-5)


@pytest.mark.parametrize("for_edits, before", [(True, 0), (False, 3)])
def test_no_work_is_done_that_a_margin_does_not_need(for_edits, before):
    model, seen = model_of("gpt2"), []
    opened = language_model(model, tokenizer=tokenizer())
    asked = Queries.of([(0, ((5, 50),), ((5, 51),))] * 3)
    replaced = Replacements(np.full(3, 3), np.full(3, 1), torch.randn(3, WIDTH))
    with opened.running("cpu"):
        paused = opened.pause(Texts.of([(2, 9, 10, 11, 12, 13)]), 1, for_edits=for_edits)
        opened.resume(paused, asked, replaced)  # which tries the shortcuts first
        for part in (*(block.mlp for block in model.transformer.h), model.lm_head):
            part.register_forward_hook(lambda _, __, output: seen.append(output.shape[1:]))
        opened.resume(paused, asked, replaced)
    assert seen == [(before + 3 * 3, WIDTH), (3, WIDTH), (3, 2)]  # two blocks, and the head
    assert not any("forward" in vars(part) for part in model.modules())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("kind", ["gpt2", "llama", "bert"])
def test_the_faster_kernels_give_the_models_own_scores_and_gradients(kind, monkeypatch):
    model, calls, product = model_of(kind), [], kernels.onednn_linear
    monkeypatch.setattr(kernels, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(kernels, "prefers_onednn", lambda: True)
    monkeypatch.setattr(kernels, "onednn_linear", lambda *given: calls.append(0) or product(*given))
    assert_scored_as(pseudo if kind in MASKED else left_to_right, model, with_mask())
    opened, vectors = language_model(model, with_mask()), torch.randn(1, WIDTH, requires_grad=True)
    texts, one = Texts.of([(2, 9, 10, 11, 12)]), np.array([1])
    with opened.running("cpu"):
        paused, asked = opened.pause(texts, 1, for_edits=True), Queries.of([(0, ((4, 50),), ())])
        with torch.enable_grad():
            found = opened.resume(paused, asked, Replacements(one, one, vectors))
    count, expected = len(calls), with_a_hook(opened, texts[0], 1, 1, vectors[0])[4, 50]
    torch.testing.assert_close(*(torch.autograd.grad(own, vectors) for own in (found, expected)))
    assert 0 < count == len(calls)


def test_a_head_that_treats_pieces_by_their_number_is_not_narrowed():
    model, asked = model_of("llama"), Queries.of([(0, ((2, 50),), ((2, 60),))])

    def favour(_, __, logits):
        logits[..., 55:] += 3

    model.lm_head.register_forward_hook(favour)
    opened, plain = language_model(model, tokenizer()), log_softmax(model, [2, 9, 10])[2]
    with opened.running("cpu"):
        found = opened.logprobs(Texts.of([(2, 9, 10)]), asked)
    assert found.item() == pytest.approx((plain[50] - plain[60]).item(), abs=1e-5)


def test_a_context_that_would_take_too_much_memory_is_not_kept(monkeypatch):
    monkeypatch.setattr("udlens.runtime.passes._CONTEXT_BYTES", 0)
    opened = language_model(model_of("gpt2"), tokenizer())
    with opened.running("cpu"):
        few, many = (Texts.of([range(2, 12)] * count) for count in (2, 500))
        assert opened.pause(few, 1, for_edits=True).context
        assert opened.pause(many, 1, for_edits=True).context is None


def test_a_block_that_hands_on_more_than_its_vectors_is_not_skipped():
    model, kept = model_of("llama"), {}
    first, _, last = model.model.layers
    first.mlp.register_forward_hook(lambda _, __, output: kept.update(side=output))
    last.mlp.register_forward_hook(lambda _, __, output: output + kept.pop("side", 0))
    opened = language_model(model, tokenizer=tokenizer())
    with opened.running("cpu"):
        paused = opened.pause(Texts.of([(2, 9, 10)]), 2, for_edits=True)
        found = opened.resume(paused, Queries.of([(0, ((2, 50),), ())]))
    assert found.item() == pytest.approx(log_softmax(model, [2, 9, 10])[2, 50].item(), abs=1e-5)


@pytest.mark.parametrize(
    "kind, loader, cause",
    [
        ("bert", "AutoModel", "no trained cls.*language-model head"),
        ("llama", "AutoModelForSequenceClassification", "no trained lm_head"),
        ("xlnet", "AutoModelForCausalLM", "XLNet"),
        ("t5", "AutoModel", "encoder-decoder"),
        ("bert", "AutoModelForMaskedLM", "no mask token"),
    ],
)
def test_a_model_that_cannot_score_is_refused(kind, loader, cause, tmp_path):
    with pytest.raises(UdlensError, match=cause):
        judge(saved(tiny_model(kind, loader), tmp_path), PAIRS)


@pytest.mark.parametrize("text", ["the\xa0cat", "the  cat", "the\u200b cat", "cafe\u0301", "a cat"])
def test_a_text_that_is_not_as_it_looks_gets_a_warning(text, caplog):
    judge(model_of("gpt2"), [("a dog", "a dogs"), (text, "dog")], tokenizer=tokenizer())
    warned = "which changes their pieces. The first is at <pairs>, line 2" in caplog.text
    assert warned == (text != "a cat")


def test_other_refusals():
    model = model_of("gpt2", n_positions=20)
    for given, pairs, cause in (
        (model.transformer, PAIRS, "no language-model head"),
        (model, [PAIRS[1], ("a", "a" * 20)], "line 2: .*too long"),
        (model, [("a", " ")], "two texts"),
        (model, [], "no pairs"),
    ):
        with pytest.raises(UdlensError, match=cause):
            judge(given, pairs, tokenizer=tokenizer())
