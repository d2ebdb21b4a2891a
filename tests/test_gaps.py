"""A word whose gold label is `_` stays out of the scores that need that label."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import NO_TREE, SMALL_PARSER, SMALL_TAGGER, TINY_BERT, summary, udlens, write_conllu

from udlens.lens import probe
from udlens.treebank import load_treebank
from udlens.treebank.generated import Language
from udlens.treebank.sentence import DEPREL, UPOS

WHOLE = Language().sample("dev", 30)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its dev has those 30 sentences, and then 30 with no UPOS and no relations."""
    path = tmp_path_factory.mktemp("gaps")
    blank = [
        s.with_columns({UPOS: ["_"] * len(s), DEPREL: ["_"] * len(s)})
        for s in Language().sample("test", 30)
    ]
    write_conllu(path / "train.conllu", Language().sample("train", 100))
    write_conllu(path / "dev.conllu", WHOLE + blank)
    return path


def scored(capsys, gold, predicted, *options):
    capsys.readouterr()
    udlens("score", gold, predicted, "--json", *options)
    return json.loads(capsys.readouterr().out)


def test_score_counts_only_the_annotated_words(folder, tmp_path, capsys):
    perfect = write_conllu(tmp_path / "out.conllu", WHOLE + Language().sample("test", 30))
    result = scored(capsys, folder / "dev.conllu", perfect, "--by=relation")
    assert [result[name] for name in ("upos", "uas", "las")] == [1, 1, 1]
    assert "_" not in [group["name"] for group in result["errors"]["groups"]]


@pytest.mark.parametrize(
    "score, options",
    [
        ("upos", ["--config=tagger", *SMALL_TAGGER, "--pdi.enabled=false"]),
        ("upos", ["--config=gold-pos", *SMALL_PARSER, *NO_TREE, "--model.targets=[upos]"]),
        ("las", ["--config=gold-pos", *SMALL_PARSER]),
    ],
)
def test_a_runs_score_is_that_of_the_annotated_words(score, options, folder, tmp_path, capsys):
    run, gold = tmp_path / "run", write_conllu(tmp_path / "gold.conllu", WHOLE)
    udlens("fit", *options, "--data.treebank", folder, "--trainer.max_epochs=3", "--run_dir", run)
    udlens("predict", run, "--input", gold, "--output", tmp_path / "out.conllu")
    expected = scored(capsys, gold, tmp_path / "out.conllu")[score]
    assert summary(run)[f"val/{score}"] == pytest.approx(expected)
    assert expected > 0.1
    sums = pd.read_csv(run / "tables" / "val_sentences.csv")
    assert sums[f"counted {score}"].sum() == sum(map(len, WHOLE))


def test_the_lens_scores_the_annotated_words(folder):
    treebank = load_treebank(folder)
    found = probe(TINY_BERT, treebank, ["tree", "upos"], layers=[1], epochs=1)
    assert found.relations.words.sum() == sum(map(len, WHOLE))
    scores = found.layers.set_index("target").score
    assert scores["tree"] == pytest.approx(
        np.average(found.relations.score, weights=found.relations.words)
    )
    assert scores["upos"] > 0.6  # which is more than the share of words that have one
    assert found.ablation.score[0] == pytest.approx(scores["upos"])
