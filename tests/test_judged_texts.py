"""A prefix, a chat template and no start token, against plain transformers."""

import json

import pytest
from architectures import saved, tiny_model, tokenizer
from helpers import udlens
from test_judging import pseudo, unigram
from test_language_models import log_softmax, with_mask
from tokenizers import Tokenizer, models, processors
from transformers import PreTrainedTokenizerFast

from udlens import UdlensError
from udlens.lens import compare, judge
from udlens.pairs.records import Pair
from udlens.results import read_results
from udlens.results.comparison import seed_groups
from udlens.usage.cutting import after_prefix

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
)


@pytest.fixture(scope="module")
def gpt2():
    return tiny_model("gpt2", "AutoModelForCausalLM", n_positions=64)


def from_place(model, ids, first):
    return log_softmax(model, ids)[range(first - 1, len(ids) - 1), ids[first:]].sum().item()


def chatty(template=TEMPLATE):
    made = tokenizer()
    made.add_special_tokens({"additional_special_tokens": ["<turn>"]})
    made.chat_template = template
    return made


def scores(model, given, **options):
    found = judge(model, given, **options).pairs
    return found[["logprob_good", "logprob_bad"]].to_numpy().ravel().tolist()


def test_a_decoder_reads_a_prefix_and_is_not_scored_on_it(gpt2):
    given = [
        {"prefix": "The keys", "good": "are", "bad": ", is"},
        {"prefix": "The key", "good": "is", "bad": "are"},
        {"good": "are", "bad": "is"},
    ]
    cutter, expected = tokenizer(), []
    for prefix, text in [
        *(("The keys", text) for text in (" are", ", is")),
        *(("The key", text) for text in (" is", " are")),
        *(("", text) for text in ("are", "is")),
    ]:
        first = len(cutter(prefix).input_ids) - 1
        expected.append(from_place(gpt2, cutter(prefix + text).input_ids[:-1], first))
    assert scores(gpt2, given, tokenizer=cutter) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "prefix, rest, gap",
    [
        ("Je vois l'", "arbre.", ""),
        ("Parla dell’", "acqua.", ""),
        ("Parle-t-", "il ?", ""),
        ("Il parle", "-t-il ?", ""),
        ("The dog", "'s bone", ""),
        ("What did she buy", "?", ""),
        ('She said "', 'no."', ""),
        ("Dime, ¿", "vienen?", ""),
        ("The dogs'", "owner", " "),
        ('She said "no"', "twice.", " "),
        ("She said", "'stop'.", " "),
        ("Дети -", "наше будущее.", " "),
        ("It fell to", "-5 degrees.", " "),
    ],
)
def test_a_prefix_and_its_sentence_are_spaced_as_they_are_written(prefix, rest, gap):
    pair = Pair(rest, "other", "p", {}, "<pairs>", 1, prefix=prefix)
    assert after_prefix(pair, rest) == prefix + gap + rest


@pytest.mark.parametrize("prefix, trouble", [("ก", "does not know"), ("a\u200bb", "unseen")])
def test_a_prefix_that_is_not_read_as_it_looks_is_warned_of(prefix, trouble, gpt2, caplog):
    judge(gpt2, [{"prefix": prefix, "good": "are", "bad": "is"}], tokenizer=tokenizer())
    assert trouble in caplog.text


def test_a_piece_across_the_seam_is_scored_in_both_sentences(gpt2):
    pieces = ["<s>", "水", "獺", "喜", "歡", "吃", "喜歡"]
    backend = Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, [("喜", "歡")]))
    cutter = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>")
    found = scores(gpt2, [{"prefix": "水獺喜", "good": "歡", "bad": "吃"}], tokenizer=cutter)
    expected = [from_place(gpt2, ids, 3) for ids in ([0, 1, 2, 6], [0, 1, 2, 3, 5])]
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "prefix, text, segmented, before, words",
    [
        ("otters", "sleep.", None, "▁ot ter s", "▁sle+ep+."),
        ("水獺", "喜歡吃魚", None, "▁ 水 獺", "喜歡 吃 魚"),
        ("otters 水獺", "喜歡吃魚", "喜歡 吃魚", "▁ot ter s ▁ 水 獺", "喜歡 吃+魚"),
    ],
)
def test_a_masked_model_sees_the_prefix_whole(prefix, text, segmented, before, words):
    bert = tiny_model("bert", "AutoModelForMaskedLM", initializer_range=0.3)
    given = [{"prefix": prefix, "good": text, "bad": f"{text}。", "segmented_good": segmented}]
    expected = pseudo(bert, f"{before} {words}", skipped=len(before.split()))
    assert scores(bert, given, tokenizer=unigram())[0] == pytest.approx(expected, abs=1e-4)


def test_the_limit_on_length_counts_the_prefix(gpt2):
    pair = {"good": "a" * 30, "bad": "b"}
    assert judge(gpt2, [pair | {"prefix": "c" * 29}], tokenizer=tokenizer()).pairs.judged[0]
    with pytest.raises(UdlensError, match="line 1: a sentence with its prefix is too long"):
        judge(gpt2, [pair | {"prefix": "c" * 30}], tokenizer=tokenizer())


def test_one_continuation_after_many_prefixes_is_many_sentences(gpt2):
    given = [{"prefix": f"keys {n}", "good": "are", "bad": "is"} for n in range(20)]
    found = judge(gpt2, given, tokenizer=tokenizer())
    assert found.phenomena.margin_low.notna().all()
    assert compare(found, found).sentences.tolist() == [20]


@pytest.mark.parametrize("form", ["$A", "<s> $A", "<s> $A </s>"])
def test_with_no_start_token_all_that_the_tokenizer_gives_is_scored_but_the_first(form, gpt2):
    cutter, marks = tokenizer(), [("<s>", 2), ("</s>", 3)]
    cutter.backend_tokenizer.post_processor = processors.TemplateProcessing(form, None, marks)
    pair = ("I am", "We am")
    found = scores(gpt2, [pair], tokenizer=cutter, no_start_token=True)
    expected = [from_place(gpt2, cutter(text).input_ids, 1) for text in pair]
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("prefix", ["", "Go on"])
def test_a_sentence_is_a_chat_models_answer(prefix, gpt2):
    cutter, expected = chatty(), []
    for text in ("I am", "I is"):
        turns = [{"role": "user", "content": prefix}, {"role": "assistant", "content": text}]
        ids = cutter.apply_chat_template(turns, continue_final_message=True)["input_ids"]
        assert ids.count(cutter.bos_token_id) == 1
        expected.append(from_place(gpt2, ids, len(ids) - len(text)))
    given = [{"prefix": prefix, "good": "I am", "bad": "I is"}]
    found = scores(gpt2, given, tokenizer=cutter, chat_template=True)
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_users_text_is_never_a_mark_of_the_template(gpt2):
    cutter = chatty()
    spelled = ["<s>", "<turn>", *"▁user:{{1}}</s>", "</s>", "<turn>", *"▁assistant:a<turn>"]
    expected = from_place(gpt2, cutter.convert_tokens_to_ids(spelled), len(spelled) - 7)
    given = [{"prefix": "{{1}}</s>", "good": "a<turn>", "bad": "b"}]
    found = scores(gpt2, given, tokenizer=cutter, chat_template=True)
    assert found[0] == pytest.approx(expected, abs=1e-4)


def test_what_cannot_be_scored_so_is_refused(gpt2):
    bert, chat = tiny_model("bert", "AutoModelForMaskedLM"), {"chat_template": True}
    for model, cutter, options, cause in [
        (gpt2, tokenizer(), chat, "has no chat template"),
        (gpt2, chatty("{{ raise_exception('No.') }}"), chat, r"cannot write .*\(No\.\)"),
        (gpt2, chatty(), chat | {"no_start_token": True}, "leave out either"),
        (bert, with_mask(), chat, "masked model, so leave chat_template out"),
        (bert, with_mask(), {"no_start_token": True}, "masked model, so leave no_start_token"),
    ]:
        with pytest.raises(UdlensError, match=cause):
            judge(model, [("a b", "a c")], tokenizer=cutter, **options)


def test_runs_that_were_scored_differently_say_so(gpt2, tmp_path, capsys):
    model, runs = saved(gpt2, tmp_path / "model"), tmp_path / "runs"
    rows = [{"good": f"{a} is", "bad": f"{a} am"} for a in "abcdefgh"]
    (file := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    udlens("judge", model, "--pairs", file, "--run_dir", runs / "a")
    for name, template in (("b", TEMPLATE), ("c", f"Hi{TEMPLATE}")):
        chatty(template).save_pretrained(model)
        udlens("judge", model, "--pairs", file, "--chat_template", "--run_dir", runs / name)
    found = read_results([runs]).runs
    assert [len(group) for group in seed_groups(found)] == [1, 1, 1]
    ways = ["left to right", *["left to right, in its chat template"] * 2]
    assert [run.info["scoring"] for run in found] == ways
    capsys.readouterr()
    udlens("compare", runs / "a", runs / "b")
    assert "scored in different ways" in capsys.readouterr().err
    assert compare(runs / "a", runs / "b").scoring.tolist() == ways[1:2]
    with pytest.raises(UdlensError, match="differ in"):
        compare([runs / "b", runs / "c"], runs / "a")
    udlens("report", runs, "--output", tmp_path / "report.html")
    assert "scored in different ways" in (tmp_path / "report.html").read_text("utf-8")
