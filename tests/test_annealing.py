"""The annealing loop from end to end. Splits and merges themselves are in test_networks."""

from collections import Counter

import pytest
from helpers import summary, udlens

from udlens import load
from udlens.storage.runs import RunFolder
from udlens.treebank import read
from udlens.treebank.sentence import MISC, UPOS


def rounds(run):
    return [
        {k: float(v) for k, v in row.items()}
        for row in RunFolder(run).table("tables/annealing.csv")
    ]


@pytest.mark.figures
def test_one_cluster_stays_one_at_a_high_beta(train, annealing):
    run = train("hot", *annealing, "--anneal.beta_start=50", "--anneal.beta_min=8", epochs=-1)
    assert [(r["k"], r["splits"], r["merges"]) for r in rounds(run)] == [
        (1, 0, 0),
        (1, 1, 1),
        (1, 1, 1),
    ]
    assert summary(run)["val/i_xt"] == 0 and load(run).tags(["word"]).paths == [""]


def test_planted_word_classes_are_recovered(annealed, treebank):
    sentences = list(read(treebank / "toy-ud-test.conllu"))
    tags = [tag for tags in load(annealed).stream_tags(sentences) for tag in tags.ids]
    pairs = Counter(zip(tags, (upos for s in sentences for upos in s.column(UPOS)), strict=True))
    majority = {tag: upos for (tag, upos), _ in reversed(pairs.most_common())}
    assert {"NOUN", "VERB", "ADJ", "DET", "ADP"} <= set(majority.values())
    assert sum(pairs[pair] for pair in majority.items()) > 0.8 * len(tags)
    assert summary(annealed)["probe/upos_retained"] > 0.75


def test_each_round_is_logged_and_the_last_settled_one_is_kept(annealed):
    log, figures = rounds(annealed), summary(annealed)
    for before, after in zip(log, log[1:], strict=False):
        assert (
            after["k"] == before["k"] + after["splits"] - after["merges"]
            and after["beta"] == before["beta"] / 2.5
        )
    assert (figures["anneal/k"], figures["anneal/beta"], figures["val/las"]) == (
        log[-1]["k"],
        log[-1]["beta"],
        log[-1]["las"],
    )


def test_a_run_cut_short_keeps_a_settled_state(train, annealing):
    run = train("cut", *annealing, epochs=2)  # the second epoch is inside the first split's round
    assert (summary(run)["anneal/k"], summary(run)["best_epoch"]) == (1, 1)


def test_every_word_gets_a_leaf_of_the_tree(annealed, treebank, tmp_path):
    def leaves(node):
        return {
            path: share for child in node["children"] for path, share in leaves(child).items()
        } or {node["path"]: node["share"]}

    udlens(
        "embed",
        annealed,
        "--input",
        treebank / "toy-ud-dev.conllu",
        "--output",
        tmp_path / "paths.conllu",
    )
    paths = [
        cell.rpartition("TagPath=")[2]
        for s in read(tmp_path / "paths.conllu")
        for cell in s.column(MISC)
    ]
    tree = leaves(RunFolder(annealed).document("hierarchy"))
    assert len(tree) == summary(annealed)["anneal/k"]
    assert {path: share for path, share in tree.items() if share} == {
        path: n / len(paths) for path, n in Counter(paths).items()
    }
