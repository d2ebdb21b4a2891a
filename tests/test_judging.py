"""What a masked model's words are, and which pairs can be judged."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from architectures import saved, tiny_model, tokenizer
from helpers import TINY_BERT, udlens
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import ByT5Tokenizer, PreTrainedTokenizerFast

from udlens import UdlensError
from udlens.embeddings import open_source
from udlens.lens import compare, judge, pairs

PIECES = "<pad> <unk> <s> </s> <mask> ▁ 水 獺 喜歡 吃 魚 。 น าก ▁ot ter ot s ▁sle ep .".split()


def unigram(split=True):
    """Like XLM-R's, whose own words are what lies between spaces. Some do not even split there."""
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in PIECES], 1))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(split=split)
    marks = [("<s>", 2), ("</s>", 3)]
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=marks)
    names = {"pad_token": "<pad>", "unk_token": "<unk>", "mask_token": "<mask>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **names)


@pytest.fixture(scope="module")
def bert():
    return tiny_model("bert", "AutoModelForMaskedLM", initializer_range=0.3)


@torch.no_grad()
def pseudo(model, words, skipped=0):
    """Each piece is hidden with the rest of its word. `words` has a + between a word's pieces."""
    cut = [[PIECES.index(piece) for piece in word.split("+")] for word in words.split()]
    ids, total, place = [2, *sum(cut, []), 3], 0, 1
    for word in cut:
        end = place + len(word)
        for i in range(max(place, 1 + skipped), end):
            shown = torch.tensor([ids[:i] + [4] * (end - i) + ids[end:]])
            total += model(input_ids=shown).logits[0, i].log_softmax(0)[ids[i]].item()
        place = end
    return total


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(
    "text, segmented, words",
    [
        ("水獺喜歡吃魚。", None, "▁ 水 獺 喜歡 吃 魚 。"),
        ("水獺喜歡 吃魚。", None, "▁ 水 獺 喜歡 ▁ 吃 魚 。"),
        ("นากนาก otters", None, "▁ น าก น าก ▁ot+ter+s"),
        ("水otters吃魚", None, "▁ 水 ot+ter+s 吃 魚"),
        ("otters sleep.", None, "▁ot+ter+s ▁sle+ep+."),
        ("otters", None, "▁ot+ter+s"),
        ("水獺喜歡吃魚。", "水獺 喜歡 吃 魚 。", "▁+水+獺 喜歡 吃 魚 。"),
        ("นากนาก otters.", "นาก นาก otters .", "▁+น+าก น+าก ▁ot+ter+s ."),
    ],
)
def test_a_masked_models_words(text, segmented, words, split, bert):
    given = [{"good": text, "bad": "魚", "segmented_good": segmented}]
    found = judge(bert, given, tokenizer=unigram(split)).pairs
    assert found.logprob_good[0] == pytest.approx(pseudo(bert, words), abs=1e-4)


def test_unspaced_text_under_a_tokenizer_with_no_offsets(tmp_path):
    tiny_model("bert", vocab_size=400).save_pretrained(tmp_path)
    ByT5Tokenizer().save_pretrained(tmp_path)
    cutter = open_source(tmp_path).transformer.aligner
    starts = cutter.word_starts(["ab水 cd", "水獺魚"], [None, [(0, 2), (2, 3)]])
    assert starts == [(0, 2, 3, 4, 5), (0, 6)]


def test_words_that_do_not_spell_their_sentence_are_refused(bert):
    with pytest.raises(UdlensError, match="line 1: segmented_bad is not its sentence"):
        judge(bert, [{"good": "水", "bad": "水獺", "segmented_bad": "水 魚"}], tokenizer=unigram())


def test_mined_pairs_bring_the_treebanks_words_where_spaces_do_not_show_them(tmp_path):
    def clause(subject, verb, number):
        rows = [
            (subject, "otter", "NOUN", f"Number={number}", "2", "nsubj", "_"),
            (verb, "sleep", "VERB", f"Number={number}|VerbForm=Fin", "0", "root", "_"),
            ("水獺", "水獺", "X", "_", "2", "dep", "SpaceAfter=No"),
            ("喜歡", "喜歡", "X", "_", "2", "dep", "_"),
        ]
        lines = [
            "\t".join([str(i), form, lemma, upos, "_", feats, head, relation, "_", misc])
            for i, (form, lemma, upos, feats, head, relation, misc) in enumerate(rows, 1)
        ]
        return "\n".join(lines) + "\n\n"

    text = clause("otter", "sleeps", "Sing") + clause("otters", "sleep", "Plur")
    (file := tmp_path / "mixed.conllu").write_text(text * 30, "utf-8")
    mined = pairs(file).set_index("sentence_good").loc[["otters sleep 水獺喜歡"]].iloc[0]
    assert mined.segmented_good == "otters sleep 水獺 喜歡"
    assert mined.segmented_bad == "otters sleeps 水獺 喜歡"


SOUND = [
    {"good": "an ox", "bad": "an oxen", "UID": "number", "distance": 1},
    {"good": "two oxen", "bad": "two ox", "UID": "number", "distance": 1},
    {"good": "é is", "bad": "é am", "UID": "person", "distance": 2},
]
#: To the tiny tokenizer, which knows no accented letter.
ALIKE = [
    {"good": "an ox", "bad": "an ox", "UID": "number", "distance": 1},
    {"good": "a é", "bad": "a è", "UID": "accents", "distance": 9},
    {"good": "a é", "bad": "a éé", "UID": "accents"},
    {"good": "aé", "bad": "éa", "UID": "accents"},
    {"good": "is", "bad": "isé", "UID": "person"},
]


def test_a_pair_that_the_model_cannot_tell_apart_is_in_no_figure():
    model = tiny_model("gpt2", "AutoModelForCausalLM")
    sound, mixed = (
        judge(model, given, tokenizer=tokenizer(), layers="all")
        for given in (SOUND, [*SOUND, *ALIKE])
    )
    assert mixed.accuracy == sound.accuracy == np.mean(sound.pairs.margin > 0)
    assert mixed.pairs.judged.tolist() == [1] * 3 + [0] * 5
    assert mixed.pairs[3:].filter(regex="logprob|margin|right").isna().all(axis=None)
    counts = mixed.phenomena[["phenomenon", "pairs", "unjudged"]].values.tolist()
    assert counts == [["number", 2, 1], ["person", 1, 1], ["accents", 0, 3]]
    for name in ("phenomena", "breakdown", "pair_layers"):
        tables = (getattr(result, name).query("pairs > 0") for result in (sound, mixed))
        pd.testing.assert_frame_equal(*(table.drop(columns="unjudged") for table in tables))
    with pytest.raises(UdlensError, match="no pair can be judged"):
        judge(model, ALIKE, tokenizer=tokenizer())


def test_an_uncased_model_is_not_wrong_about_what_it_never_saw():
    found = judge(TINY_BERT, [("Él come.", "El come."), ("They are here.", "They is here.")])
    assert found.pairs.judged.tolist() == [0, 1]
    assert found.accuracy == 1


def test_a_run_counts_the_pairs_that_it_left_out(tmp_path):
    model = saved(tiny_model("gpt2", "AutoModelForCausalLM"), tmp_path / "model")
    (file := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, [*ALIKE, *SOUND])))
    run = tmp_path / "runs" / "judge"
    udlens("judge", model, "--pairs", file, "--data.layers=all", "--run_dir", run)
    summary, sound = json.loads((run / "summary.json").read_text()), judge(model, SOUND)
    assert (summary["judge/pairs"], summary["judge/unjudged"]) == (3, 5)
    assert summary["judge/accuracy"] == sound.accuracy
    assert "judge/accuracy/accents" not in summary
    wrong = int((sound.pairs.right == 0).sum())
    assert len(pd.read_csv(run / "tables" / "mistakes.csv")) == wrong
    assert json.loads((run / "run.json").read_text())["revision"] == open_source(model).version
    udlens("report", run, "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"wrong on {wrong} of 3 pairs" in page
    assert "cannot tell apart are left out: 5 for" in page
    assert "has no valid" not in page


def test_two_models_are_compared_on_the_pairs_that_both_can_judge(tmp_path):
    model, cased, uncased = tiny_model("gpt2", "AutoModelForCausalLM"), tokenizer(), tokenizer()
    uncased.backend_tokenizer.normalizer = normalizers.Lowercase()
    common = [{"good": f"{a} Ox", "bad": f"{b} Ox", "UID": "x"} for a, b in pairwise("abcdefghi")]
    case = [{"good": f"{a} Ox", "bad": f"{a} ox", "UID": "case"} for a in "abxyz"]
    (file := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, [*case, *common])))
    runs = [tmp_path / "runs" / name for name in ("cased", "uncased")]
    for run, cutter in zip(runs, (cased, uncased), strict=True):
        cutter.save_pretrained(saved(model, tmp_path / run.name))
        udlens("judge", tmp_path / run.name, "--pairs", file, "--data.layers=all", "--run_dir", run)

    def compared(given):
        return compare(*(judge(model, given, tokenizer=t, layers="all") for t in (cased, uncased)))

    figures = ["layer", "first_value", "value", "difference_low", "difference_high", "sentences"]
    expected = compared(common)[figures]
    for found in (compare(*runs), compared(file)):
        assert set(found.target) == {"all", "x"}
        pd.testing.assert_frame_equal(found.query("target == 'all'")[figures], expected)

    cased.backend_tokenizer.normalizer = normalizers.Replace("b", "a")
    with pytest.raises(UdlensError, match="no pair that both"):
        compared([case[0], common[0]])
