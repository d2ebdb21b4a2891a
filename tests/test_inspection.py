"""The inspection's tables, against what `predict`, `embed` and `score` say of the same model."""

import json
from collections import Counter

import pytest
from helpers import NO_TREE, SMALL_TAGS, summary, udlens

from udlens.analysis.errors import GROUPINGS, break_down
from udlens.report.writing import sections
from udlens.results import read_results
from udlens.treebank import read
from udlens.treebank.sentence import DEPREL, MISC, UPOS


def test_errors_and_sentences_are_those_of_predict(discrete, treebank, tmp_path):
    udlens(
        "predict",
        discrete,
        "--input",
        treebank / "toy-ud-dev.conllu",
        "--output",
        tmp_path / "p.conllu",
    )
    gold, predicted = (
        list(read(f)) for f in (treebank / "toy-ud-dev.conllu", tmp_path / "p.conllu")
    )
    (run,) = read_results([discrete]).runs
    rows = run.table("errors", texts=["group"])
    for by in GROUPINGS:
        expected = break_down(gold, predicted, by, 1000, ["uas", "las"])
        own = [row for row in rows if row["by"] == by]
        assert [(r["group"], r["words"]) for r in own] == [
            (g.name, g.words) for g in expected.groups
        ]
        assert [r["las"] for r in own] == pytest.approx([g.scores["las"] for g in expected.groups])
        right = sum(row["las"] * row["words"] for row in own)
        assert right / run.summary["val/words"] == pytest.approx(run.summary["val/las"])
    counts = {(c.gold, c.predicted): c.count for c in expected.confusions["relation"]}
    listed = {(row["gold"], row["predicted"]): row["count"] for row in run.table("confusions")}
    assert listed.items() <= counts.items() and max(listed.values()) == max(counts.values())
    sentences = run.document("sentences")
    assert len(sentences) == 5
    for drawn in sentences:
        tree = predicted[drawn["number"] - 1]
        assert drawn["forms"] == list(tree.forms)
        assert drawn["predicted"] == [
            [*arc] for arc in zip(tree.heads, tree.column(DEPREL), strict=True)
        ]


def test_the_dictionary_counts_the_tags_that_embed_writes(discrete, treebank, tmp_path):
    udlens(
        "embed",
        discrete,
        "--input",
        treebank / "toy-ud-dev.conllu",
        "--output",
        tmp_path / "t.conllu",
    )
    words = [
        (int(misc.rpartition("Tag=")[2]), upos)
        for sentence in read(tmp_path / "t.conllu")
        for misc, upos in zip(sentence.column(MISC), sentence.column(UPOS), strict=True)
    ]
    uses, pairs = Counter(tag for tag, _ in words), Counter(words)
    dictionary = json.loads((discrete / "tables/tag_dictionary.json").read_text())
    assert dictionary["size"] == 16 and summary(discrete)["inspection/tags_in_use"] == len(uses)
    assert {e["tag"]: round(e["share"] * len(words)) for e in dictionary["tags"]} == uses
    for entry in dictionary["tags"]:
        for upos, share in entry["upos"].items():
            assert share == pytest.approx(pairs[entry["tag"], upos] / uses[entry["tag"]])


def test_label_targets_and_the_nats_of_each_word(train, on_tagger):
    options = ["--config=vib-discrete", *on_tagger, *SMALL_TAGS, "--inspection.sentences=1000"]
    folder = train("case", *options, *NO_TREE, '--model.targets=["feats:Case", upos]', epochs=1)
    (run,) = read_results([folder]).runs
    sentences = run.document("sentences")
    nats = [value for sentence in sentences for value in sentence["nats"]]
    assert sum(nats) / run.summary["val/words"] == pytest.approx(run.summary["val/i_xt"], abs=1e-3)
    for target in run.targets:
        sides = [sentence["labels"][target] for sentence in sentences]
        right = [
            a == b for side in sides for a, b in zip(side["gold"], side["predicted"], strict=True)
        ]
        assert sum(right) / len(right) == pytest.approx(run.summary[f"val/{target}"])
    shown = {section.title: section for section in sections([run])}
    assert shown["Errors and trees"].panes[0].blocks[0].charts[0].x.measure.name == "Case accuracy"
    assert len(shown["Targets and treebanks"].blocks[0].rows) == 2 and not run.faults
