"""The channel on pairs as users write them: twins, what is left out, and the command's options."""

import logging
import math

import agreeing
import numpy as np
import pandas as pd
import pytest
from helpers import refusal, write_conllu
from test_circuits import STEMS, opened, written

from udlens import UdlensError
from udlens.channel.planning import plan
from udlens.channel.tables import Found, tables_of
from udlens.channel.through import Words
from udlens.lens import ChannelSettings
from udlens.lens.given import contrast_inputs, given_pairs
from udlens.usage.locating import Unfit, locate


def located(good, bad, counterfactual):
    (pair,) = given_pairs([{"good": good, "bad": bad, "sentence_counterfactual": counterfactual}])
    return locate(pair, any_change=True)


def planned(pairs, **settings):
    inputs = opened("llama", pairs)
    with inputs.running():
        return plan(inputs.model, inputs.pairs, ChannelSettings(**settings), 1)


@pytest.mark.parametrize(
    ("good", "bad", "twin", "controllers"),
    [
        ("A dog barks.", "A dog bark.", "Dogs {bark|barks}.", ("A dog", "Dogs")),
        ("A dog barks.", "A dog bark.", "Dogs {bark|barks} loudly.", ("A dog", "Dogs")),
        ("The dog runs.", "The dog run.", "The dog and I {run|runs}.", ("dog", "dog and I")),
        ("I saw some.", "I saw any.", "I never saw {any|some}.", ("I", "I never")),
        ("I never saw any.", "I never saw some.", "I saw {some|any}.", ("never", "I")),
        ("He has long run.", "He has ever run.", "He has not {ever|long} run.", ("has", "has not")),
        ("他喜欢他。", "他喜欢她。", "他妈喜欢{她|他}。", ("他", "他妈")),
    ],
)
def test_a_counterfactual_that_adds_or_drops_words_is_mirrored_whole(good, bad, twin, controllers):
    before, forms, after = twin.replace("}", "{").split("{")
    expected = [before + form + after for form in forms.split("|")]
    for counterfactual in expected:
        pair = located(good, bad, counterfactual)
        mirror = pair.mirror()
        assert [mirror.text, "".join(mirror.words([mirror.target]))] == expected
        assert mirror.forms[1:] == pair.forms[:0:-1]
        assert (pair.forms[0], mirror.forms[0]) == controllers


def test_a_counterfactual_may_have_a_third_form_but_may_not_be_another_sentence():
    pair = "The dog is what it is.", "The dog are what it is."
    assert located(*pair, "The dogs were what it is.").mirror().text == "The dogs are what it is."
    with pytest.raises(Unfit, match="neither form"):
        located("The dog is old.", "The dog are old.", "Dogs were young.")


def test_every_pair_serves_or_is_accounted_for():
    variants = [{"good": f"c {s}o x ro", "bad": f"c {s}o x ru", "controller": "c"} for s in STEMS]
    pairs = [pair | {"item": n} for own in (written(), variants) for n, pair in enumerate(own)]
    (behaviour,), left_out = planned(pairs)
    served = {id(case.pair) for case in [*behaviour.fitted, *behaviour.measured]}
    assert behaviour.balanced
    assert [row["pairs"] for row in left_out] == [len(pairs) - len(served)] == [10]


def test_a_controller_that_cannot_serve_is_named_as_the_cause_of_whole_sentences(caplog):
    with caplog.at_level(logging.WARNING):
        (behaviour,), _ = planned(written(controller="absent"))
    assert behaviour.facts["scored"] == "sentence"
    assert "20 as the word under controller is not in the sentence" in caplog.text


def test_a_channel_is_not_tried_on_its_own_sentences_after_a_prefix():
    pairs = written(prefix="b b.", phenomenon="r")
    pairs += written("y x", prefix="b b.", phenomenon="s")
    (whole, _, margin), _ = planned(pairs, phenomena=["r", "s", "whole_prediction"])
    measured = {case.pair.good for case in margin.measured}
    assert measured & {case.pair.good for case in whole.fitted}
    unseen = {case.pair.good for case in margin.unseen_by(whole).measured}
    assert unseen == measured - {case.pair.good for case in whole.fitted}


@pytest.mark.parametrize(("right", "is_claimed"), [(4, False), (5, False), (10, True)])
def test_no_nats_are_claimed_for_a_model_that_guesses_whatever_rate_0_gives(
    right, is_claimed, caplog
):
    (behaviour,), _ = planned([(f"{stem} x b", f"{stem} b x") for stem in STEMS])
    plain = np.where(np.arange(10) < right, 1.0, -1.0)
    outcomes = np.stack([-np.ones(10), plain, plain])[:, None]
    found = Found({"behaviour": outcomes}, {"behaviour": [0, 1]}, [], {})
    tables = tables_of([behaviour], [{}], {(0, 1): found}, ChannelSettings(rates=[1], draws=1))
    (row,) = tables["nats"]
    assert (row["balanced"], row["scored"]) == (0, "sentence")
    for figure in (row["used"], row["used_high"], row["used_margin"], tables["channel"][1]["kept"]):
        assert math.isnan(figure) != is_claimed
    assert ("Give lower rates" if is_claimed else "does not clearly beat") in caplog.text


def test_a_probe_is_not_scored_on_a_sentence_that_it_learnt_from():
    model, tokenizer = agreeing.planted()
    bank = agreeing.treebank()
    inputs = contrast_inputs(model, bank, None, None, 64, {}, 1, "cpu", tokenizer)
    sentences = [sentence for sentence in bank.train[:100] for _ in range(2)]
    with inputs.running():
        (behaviour,), _ = plan(inputs.model, inputs.pairs, ChannelSettings(["nsubj_Number"]), 1)
        (task,) = Words(behaviour, sentences, ["upos"]).tasks
    texts = np.array([" ".join(own.forms) for own in sentences]).repeat([*map(len, sentences)])
    assert {*texts[task.fitted]}.isdisjoint(texts[task.scored])


def test_an_unknown_phenomenon_is_refused_with_all_that_there_are():
    with pytest.raises(UdlensError, match="choose from r, whole_prediction"):
        planned(written(phenomenon="r"), phenomena=["whole-prediction"])


def test_the_command_refuses_options_that_have_no_effect(tmp_path, capsys):
    for part in agreeing.planted():
        part.save_pretrained(tmp_path / "model")
    write_conllu(bank := tmp_path / "x-ud-train.conllu", agreeing.treebank().train)
    pd.DataFrame(written()).to_csv(pairs := tmp_path / "pairs.csv", index=False)
    given, words, none = (
        ["channel", tmp_path / "model"],
        "--model.probe_words=9",
        "--model.targets=[]",
    )
    assert "add --data.treebank" in refusal(capsys, *given, "--pairs", pairs, words)
    given += ["--treebank", bank, none]
    assert "--model.targets is empty" in refusal(capsys, *given, words)
    assert "only for the channel's probes" in refusal(capsys, *given, "--pairs", pairs)
