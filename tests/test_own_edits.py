"""Edits on a user's own pairs, with the planted model as the oracle."""

from itertools import product

import agreeing
import numpy as np
import pandas as pd
import pytest
import torch
from agreeing import ADVERBS, NOUNS, planted
from helpers import summary, udlens, wandb_records

from udlens import UdlensError
from udlens.embeddings import LoadingSpec
from udlens.embeddings.lookup import open_language_model
from udlens.lens import EditSettings, intervene
from udlens.lens.given import given_pairs
from udlens.storage.runs import at_layer
from udlens.usage.cases import arbitrary_pieces
from udlens.usage.planning import plan

MEANS = EditSettings(methods=["means"], max_pairs=40, silenced=[])


def stimuli(template="{noun} {adverb} {verb}"):
    """Each item has both numbers. There is no split, relation, feature or value_bad."""
    rows = []
    for item, (noun, adverb) in enumerate(product(NOUNS, ADVERBS)):
        for value, own, other in (("one", "o", "i"), ("many", "i", "o")):
            good, bad, counterfactual = (
                template.format(noun=noun + first, adverb=adverb, verb="run" + second)
                for first, second in ((own, own), (own, other), (other, own))
            )
            rows.append(
                {"good": good, "bad": bad, "sentence_counterfactual": counterfactual}
                | {"controller": noun + own, "value_good": value, "phenomenon": "my $1$"}
                | {"pair_id": item}
            )
    return pd.DataFrame(rows)


def edited(given, **options):
    model, tokenizer = planted()
    options = {"layers": [1], "settings": MEANS, "tokenizer": tokenizer} | options
    return intervene(model, given, **options)


def planned(given, most=40, folds=2):
    opened = open_language_model(LoadingSpec(), *planted())[1]
    with opened.running("cpu"):
        (experiment,), _ = plan(opened, given_pairs(given), None, most, folds, seed=1)
    return experiment, opened.transformer.tokenizer


@pytest.fixture(scope="module")
def plain():
    return edited(stimuli())


def test_each_pairs_margins_are_the_models_own(plain):
    model, tokenizer = planted()
    assert len(plain.pairs) == 40
    assert plain.pairs.pair_id.astype(int).is_monotonic_increasing
    for row in plain.pairs.to_dict("records"):
        margins = []
        for text in (row["sentence_good"], row["sentence_counterfactual"]):
            ids = tokenizer.convert_tokens_to_ids(["<s>", *text.split()[:-1]])
            logits = model(torch.tensor([ids])).logits[0, -1]
            good, bad = logits[tokenizer.convert_tokens_to_ids([row["form_good"], row["form_bad"]])]
            margins.append((good - bad).item())
        assert row["margin"] == pytest.approx(margins[0], abs=1e-4)
        assert row[at_layer("means_controller", 1)] == pytest.approx(margins[1], rel=0.05)
    assert plain.interventions.accuracy.tolist() == [0, 1]


def test_a_runs_own_table_of_pairs_can_be_edited_again(plain):
    again = edited(plain.pairs, layers=[0]).pairs
    assert again.margin.tolist() == pytest.approx(again.given_margin.tolist(), abs=1e-4)
    assert at_layer("means_controller", 1) not in again


def in_a_prefix(table):
    cut = {column: table[column].str.split(n=1).str[1] for column in ("good", "bad")}
    return table.assign(prefix=table.controller, **cut).drop(columns="sentence_counterfactual")


def backwards(table):
    """The verb is called the controller, as a noun is of the determiner before it."""
    swapped = {"bad": table.sentence_counterfactual, "sentence_counterfactual": table.bad}
    return table.assign(controller=table.good.str.split().str[-1], **swapped)


@pytest.mark.parametrize(
    "changed",
    [
        lambda table: table.drop(columns="controller"),
        lambda table: table.drop(columns="sentence_counterfactual"),
        in_a_prefix,
        backwards,
    ],
)
def test_the_same_items_give_the_same_figures_however_they_are_written(changed, plain):
    found = edited(changed(stimuli()))
    pd.testing.assert_frame_equal(found.interventions, plain.interventions)
    assert {*found.pairs.turned} == {changed is backwards}


@pytest.mark.parametrize("link", ["pair_id", "sentence_counterfactual", "Item"])
def test_an_items_variants_are_never_fitted_and_measured_apart(link):
    table = stimuli().assign(twin=lambda own: own.pair_id)
    if link == "Item":  # beside a number for each row, which is what udlens calls the pair_id
        table = table.assign(ID=table.index, Item=table.pair_id)
    unlinked = {"pair_id", "sentence_counterfactual"} - {link}
    experiment, _ = planned(table.drop(columns=[*unlinked]))
    twins = [case.pair.about["twin"] for case in experiment.cases]
    for fold in experiment.folds:
        assert {twins[i] for i in fold.fitted}.isdisjoint(twins[i] for i in fold.held)
    assert len({*experiment.clusters}) == len({*twins}) < len(twins)


@pytest.mark.parametrize("given, most, folds", [(20, 40, 3), (22, 40, 2), (90, 20, 3), (90, 22, 2)])
def test_no_pair_is_lost_to_the_number_of_folds(given, most, folds):
    table = stimuli().drop(columns=["pair_id", "sentence_counterfactual"])[:given]
    experiment, _ = planned(table, most, folds)
    assert len(experiment.held) == min(given, most)
    assert {experiment.labels[fold.held].mean() for fold in experiment.folds} == {0.5}


def test_a_value_that_lists_several_is_no_third_value():
    table = stimuli()
    table.loc[0, "value_good"] = "one,many"
    assert planned(table)[0].values == ("many", "one")


def test_the_arbitrary_pieces_say_nothing_of_the_value():
    table = stimuli("{noun} {adverb} {verb} ")
    for column in ("good", "bad", "sentence_counterfactual"):
        table[column] += table.value_good.map({"one": "sito", "many": "siti"})
    experiment, tokenizer = planned(table)
    rngs = map(np.random.default_rng, range(20))
    drawn = {p for rng in rngs for p in arbitrary_pieces(experiment.cases, experiment.known, rng)}
    assert len(drawn) >= 2
    assert {*tokenizer.convert_ids_to_tokens([*drawn])} <= {*ADVERBS}


def test_each_pair_that_cannot_be_edited_is_counted_under_its_reason(caplog):
    table = stimuli().assign(value_bad=lambda t: t.value_good.map({"one": "many", "many": "one"}))
    faults = {
        "words move": {"bad": "now bato runo"},
        "more than one word": {"bad": "bato here runi"},
        "are missing": {"controller": "", "sentence_counterfactual": ""},
        "lists several": {"value_good": "one,two"},
        "not the two": {"value_bad": "two"},
        "cannot tell the two forms apart": {"good": "bato now x", "bad": "bato now y"},
    }
    added = pd.DataFrame([table.iloc[0].to_dict() | fault for fault in faults.values()])
    left_out = edited(pd.concat([table, added])).left_out.sort_values("line")
    assert left_out[["pairs", "line"]].values.tolist() == [[1, 91 + i] for i in range(6)]
    for part, reason in zip(faults, left_out.reason, strict=True):
        assert part in reason
        assert reason in caplog.text
    assert "6 of 96 pairs are left out" in caplog.text


@pytest.mark.parametrize(
    "changed, cause",
    [
        (lambda table: table.drop(columns="value_good"), "90 as value_good is missing"),
        (lambda table: table[["good", "bad"]], "controller and sentence_counterfactual are miss"),
        (lambda table: table.assign(value_good=["a", "b", "c"] * 30), "value_bad is missing"),
        (lambda table: table.assign(pair_id=1), "share no sentence and no pair_id"),
        (lambda table: table[:18], "fewer than 10"),
        (lambda table: table.assign(value_bad="few"), "90 as any two values have fewer than 10"),
    ],
)
def test_a_refusal_says_what_is_missing(changed, cause):
    with pytest.raises(UdlensError, match=cause):
        edited(changed(stimuli()))


def test_units_are_ranked_on_a_treebank_beside_the_pairs(caplog):
    settings = EditSettings(methods=["swap"], max_pairs=20, silenced=[0.02], ranking_words=2000)
    options = {"settings": settings, "layers": [0]}
    assert edited(stimuli(), **options).silencing.empty
    assert "it takes a treebank" in caplog.text
    assert edited(agreeing.treebank(), pairs=stimuli(), **options).silencing.empty
    assert "the column feature" in caplog.text
    found = edited(agreeing.treebank(), pairs=stimuli().assign(feature="Number"), **options)
    assert found.silencing.units.tolist() == [str(agreeing.NUMBER)]


def test_each_language_is_an_experiment_and_the_text_stays_at_home(tmp_path, monkeypatch):
    for part in planted():
        part.save_pretrained(tmp_path / "model")
    files, run = [tmp_path / f"{name}.csv" for name in ("north", "south")], tmp_path / "run"
    table = stimuli().assign(phenomenon="007", target="secret", margin=3, fold="own")
    table.to_csv(files[0], index=False)
    table.assign(good=table.bad, bad=table.good).to_csv(files[1], index=False)
    monkeypatch.setenv("WANDB_MODE", "offline")
    options = ["--layers=1", "--methods=means", "--max_pairs=20", "--run_dir", run]
    udlens("intervene", tmp_path / "model", "--pairs", *files, *options)
    assert summary(run)["causal/accuracy/north/007"] == 1
    assert summary(run)["causal/accuracy/south/007"] == 0
    rows = pd.read_csv(run / "tables/pairs.csv")
    assert rows.groupby("language").margin.agg(lambda m: (m > 0).sum()).tolist() == [20, 0]
    kept = rows[["target", "given_margin", "given_fold"]].drop_duplicates()
    assert kept.values.tolist() == [["secret", 3, "own"]]
    sent = "".join(file.read_text() for file in run.glob("wandb/**/*.table.json"))
    assert at_layer("means_controller", 1) in sent
    assert "secret" not in sent
    assert "runo" not in sent + str(wandb_records(run))
    udlens("report", run, "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for text in ("Read and used: north 007", "Read and used: south 007", "from the files north"):
        assert text in page
