"""The transition model on sampled tags, and the information figures on train."""

import numpy as np
import pytest
from helpers import summary, udlens
from test_entropy import all_trees, sentence

from udlens.bottleneck.tags import TaggedWords
from udlens.bottleneck.transition_bound import TagReader
from udlens.entropy import tree_model
from udlens.entropy.classifier import ActionClassifier
from udlens.entropy.tagged import TaggedTreeModel
from udlens.heads import TreeHead
from udlens.stats.limits import possible
from udlens.treebank import Treebank


def test_given_any_tags_all_trees_sum_to_at_most_one():
    rng, trees = np.random.default_rng(0), [sentence(heads) for heads in all_trees(4)]
    telling = [np.eye(5)[tree.heads] for tree in trees]
    model = TaggedTreeModel(tree_model(trees * 4, ["a"]), trees * 4, telling * 4)
    for tags in (telling[7], rng.standard_normal((4, 5))):
        probabilities = np.exp(-model.loss(trees, [tags] * len(trees)))
        assert probabilities.min() > 0 and probabilities.sum() <= 1 + 1e-12


@pytest.mark.parametrize(("discrete", "wrong"), [(True, 0.1), (True, 0.5), (False, 0.1)])
def test_the_gain_is_the_information_that_a_noisy_channel_carries(discrete, wrong):
    # A coin chooses the root of two words. Only the first word's tag tells, and it may lie.
    rng = np.random.default_rng(0)

    def split(count):
        coins = rng.integers(0, 2, count)
        told = np.column_stack([coins ^ (rng.random(count) < wrong), np.zeros(count, int)])
        means = np.eye(2 if discrete else 40, dtype="f")[told.ravel()]
        drawn = means if discrete else means + 0.05 * rng.standard_normal(means.shape, "f")
        sentences = [sentence([[0, 1], [2, 0]][coin]) for coin in coins]
        return TaggedWords(sentences, discrete, means, drawn, None)

    train, dev = split(3000), split(3000)
    head = TreeHead()
    head.labels = ["root", "a"]
    reader = TagReader(head, [Treebank("coins", "", train.sentences, dev.sentences)], train)
    remaining = -wrong * np.log(wrong) - (1 - wrong) * np.log(1 - wrong)
    assert reader.loss(dev.sentences, dev).mean() == pytest.approx(remaining, abs=0.04)


def test_dev_chooses_the_bound_for_every_split_and_train_gets_its_figures(discrete, tmp_path):
    options = ["--plane.enabled=true", "--plane.tighten=true", "--plane.train_words=1000"]
    for command in ("validate", "test"):
        udlens(command, f"--ckpt_path={discrete}", f"--run_dir={tmp_path / command}", *options)
    found = summary(tmp_path / "validate") | summary(tmp_path / "test")
    chosen = max(("parser", "transitions"), key=lambda name: found[f"val/i_yt_{name}"])
    for split in ("val", "test"):
        assert found[f"{split}/i_yt"] == pytest.approx(summary(discrete)[f"{split}/i_yt"])
    for split in ("train", "val", "test"):
        i_yt = found[f"{split}/i_yt"]
        assert i_yt == found[f"{split}/i_yt_{chosen}"]
        assert i_yt == pytest.approx(found[f"{split}/h_y"] - found[f"{split}/h_y_given_t"])
        assert 0 < found[f"{split}/i_yt_low"] < i_yt < found[f"{split}/i_xt"]
    assert 1000 <= found["train/words"] < 1050
    assert found["train/las_sampled"] == pytest.approx(found["val/las_sampled"], abs=0.1)


def test_a_run_tightens_by_itself_for_each_target_and_treebank(train, on_tagger, short_test):
    treebanks = f"--data.treebank=[{short_test}, generated:suffixing-agglutinative:sentences=150]"
    options = ["--config=vib-discrete", *on_tagger, "--model.bottleneck.size=4", treebanks]
    options += ["--model.targets=[tree, upos]", "--model.label_layers=0", "--model.beta=0.5"]
    found = summary(train("low", *options, "--inspection.enabled=false", epochs=2))
    keys = [key for key in found if key.startswith(("val/i_yt/", "test/i_yt/"))]
    assert len(keys) == 2 * (3 * 3 - 1)
    for key in keys:
        assert found[key] > found[key.replace("i_yt", "i_yt_parser")] + 0.05, key
    assert possible(found) == pytest.approx(found)


def test_so_does_a_test_on_another_treebank(discrete, tmp_path):
    other = "--data.treebank=generated:prefixing-fusional:sentences=150"
    udlens("test", f"--ckpt_path={discrete}", other, f"--run_dir={tmp_path}")
    assert summary(tmp_path)["test/i_yt"] > summary(tmp_path)["test/i_yt_parser"] == 0


def test_no_second_reader_is_fitted_where_the_head_finds_nearly_all(train, monkeypatch):
    monkeypatch.setattr(ActionClassifier, "widened", lambda *_: pytest.fail("a reader was fitted"))
    found = summary(train("gold", "--config=gold-pos", "--model.targets=upos", epochs=1))
    assert found["test/i_yt"] > 0.9 * found["test/h_y"]


def test_on_train_the_noise_in_tags_does_not_pass_for_information(train, on_tagger):
    options = ["--config=vib-discrete", *on_tagger, "--model.beta=3", "--data.max_words=1500"]
    found = summary(train("noise", *options, "--plane.tighten=true", "--plane.train_words=1500"))
    assert found["train/i_yt_transitions"] <= found["train/i_xt"] + 0.01 < 0.2
