"""A parser of the whole text tells apart the words of a fused token."""

import json
import random

import numpy as np
import pytest
import torch
from helpers import NO_TREE, SMALL_PARSER, TINY_BERT, summary, udlens

from udlens import load
from udlens.bottleneck import shared_words
from udlens.treebank import read
from udlens.treebank.generated import Language

ANNOTATOR = ["--config=annotator", "--data.bands=[[0], [1, 2]]", "--model.character_units=8"]
ANNOTATOR += ["--model.bottleneck.size=32", "--model.bottleneck.hidden_size=128"]
ANNOTATOR += ["--model.targets=[tree, upos]"]


def fused(sentence, rng):
    """Some pairs of words are written as one token that they do not spell, as French du is."""
    rows, free = [], 0
    for i, line in enumerate(line for line in sentence.lines if line[0].isdigit()):
        if free <= i < len(sentence) - 2 and rng.random() < 0.17:
            form, free = sentence.forms[i][:-1] + sentence.forms[i + 1], i + 2
            rows.append("\t".join([f"{i + 1}-{i + 2}", form, *"________"]))
        rows.append(line.rstrip("\n"))
    return "\n".join(rows) + "\n\n"


def write_contracted(folder, train=200, dev=60):
    folder.mkdir()
    language, rng = Language(), random.Random(0)
    for split, count in (("train", train), ("dev", dev)):
        text = "".join(fused(sentence, rng) for sentence in language.sample(split, count))
        (folder / f"{split}.conllu").write_text(text)


@pytest.fixture(scope="module")
def contracted(once):
    return once("contracted", write_contracted)


@pytest.fixture
def fit(contracted, tmp_path):
    def run(name, *options, epochs=1):
        given = [f"--data.treebank={contracted}", f"--data.embeddings={TINY_BERT}", *SMALL_PARSER]
        given += [f"--trainer.max_epochs={epochs}", f"--trainer.check_val_every_n_epoch={epochs}"]
        udlens("fit", *given, *options, "--inspection.enabled=false", "--run_dir", tmp_path / name)
        return tmp_path / name

    return run


def test_neighbours_share_if_their_vectors_agree_and_their_forms_differ():
    vectors = torch.randn(4, 6)[[0, 0, 0, 1, 1, 2, 2, 3]] * (1 + 1e-4 * torch.randn(8, 6))
    forms, offsets = torch.tensor([0, 1, 2, 3, 3, 4, 5, 6]), torch.tensor([0, 1, 2, 3, 4, 5, 0, 1])
    assert shared_words.shared(vectors, forms, offsets[1:] > 0).tolist() == [1, 1, 1, 0, 0, 0, 0, 0]
    assert shared_words.shared(vectors[:1], forms[:1]).tolist() == [False]


@pytest.mark.brief
def test_the_whole_text_is_tagged_as_well_as_single_words_are(fit, monkeypatch):
    whole = fit("whole", *ANNOTATOR, epochs=6)
    single = fit("single", *ANNOTATOR, "--data.as_written=false", epochs=6)
    with monkeypatch.context() as patch:
        patch.setattr(shared_words, "_MANY", 1)
        blind = fit("blind", *ANNOTATOR, epochs=6)
    assert [load(run).network.own_forms for run in (whole, single, blind)] == [True, False, False]
    upos = [summary(run)["val/upos"] for run in (whole, single, blind)]
    assert upos[0] > upos[1] - 0.02
    assert upos[1] > upos[2] + 0.03

    # Weights that were trained without it go on without it, but a new run from them has it.
    udlens("fit", "--ckpt_path", blind, "--trainer.max_epochs=7")
    assert not load(blind / "last.ckpt").network.own_forms
    assert load(fit("further", "--init_from", blind)).network.own_forms


@pytest.mark.brief
@pytest.mark.parametrize("recipe", [["pca", "--model.bottleneck.size=32"], ["finetune"]])
def test_predict_tells_them_apart_as_the_run_did(recipe, fit, contracted, tmp_path, capsys):
    options = ["--data.as_written=true", "--model.targets=upos", "--model.label_layers=0", *NO_TREE]
    run, dev = fit("run", "--config", *recipe, *options), contracted / "dev.conllu"
    udlens("predict", run, "--input", dev, "--output", tmp_path / "out.conllu")
    capsys.readouterr()
    udlens("score", dev, tmp_path / "out.conllu", "--json")
    assert json.loads(capsys.readouterr().out)["upos"] == summary(run)["val/upos"]
    sentences = [s for s in read(dev) if len(set(s.forms)) == len(s)]
    steps = [np.diff(tags.vectors, axis=0) for tags in load(run).stream_tags(sentences)]
    assert np.abs(np.concatenate(steps)).max(1).min() > 0.01
