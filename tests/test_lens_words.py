"""Words that share a vector, and vectors that have no context-free form."""

import numpy as np
import pandas as pd
import planted
import pytest
import torch
from helpers import SMALL_PARSER, TINY_BERT, refusal, summary, udlens, write_conllu
from safetensors.torch import save_file

from udlens.lens import activations, probe
from udlens.treebank import Treebank, load_treebank
from udlens.treebank.generated import Language
from udlens.treebank.reader import parse_conllu
from udlens.treebank.sentence import UPOS

pytestmark = pytest.mark.brief
OF_THE_WORD = "word_score|beyond_word|loss_with_word|loss_word_alone"


def test_the_words_with_a_vector_of_their_own_are_scored_apart():
    train, dev = Language().sample("train", 150), Language().sample("dev", 30)
    tags = {tuple(s.forms): s.column(UPOS) for s in train + dev}

    def vectors(words):
        """A word's UPOS, but the second word of a sentence has the first one's vector."""
        known = tags.get(tuple(words), words)
        rows = torch.stack([planted.code(tag) for tag in known])
        rows += 0.1 * planted.code(" ".join(words), rows.shape)
        rows[1:2] = rows[0]
        return rows

    bank = Treebank("t", "t", train, dev)
    row = probe(vectors, bank, ["upos"]).layers.iloc[0]
    fused = sum(s.forms[0] != s.forms[1] for s in dev)
    assert row.shared_words == pytest.approx(2 * fused / sum(map(len, dev)))
    assert row.score < 0.95
    assert row.unshared_score_low < row.unshared_score == pytest.approx(1, abs=0.02)


def test_a_transformers_shared_words_are_those_that_share_their_pieces(tmp_path):
    def fused(sentence):
        """Its first two words are one token that they do not spell."""
        lines = sentence.to_conllu().splitlines()
        first = next(i for i, line in enumerate(lines) if line.startswith("1\t"))
        lines.insert(first, "\t".join(["1-2", "du", *"_" * 8]))
        return next(parse_conllu(lines, "<made up>"))

    dev = [*map(fused, Language().sample("dev", 5)), *Language().sample("test", 5)]
    write_conllu(tmp_path / "bank/x-train.conllu", Language().sample("train", 20))
    write_conllu(tmp_path / "bank/x-dev.conllu", dev)
    options = [f"--data.embeddings={TINY_BERT}", f"--data.treebank={tmp_path / 'bank'}"]
    udlens("fit", "--config=lens", *options, "--lens.units=false", "--run_dir", tmp_path / "run")
    shared = [flag for own in activations(TINY_BERT, dev, [0]).alignments for flag in own.shared]
    found = summary(tmp_path / "run")
    assert sum(shared) == 10
    assert found["val/shared_words/tree"] == pytest.approx(np.mean(shared))
    best = pd.read_csv(tmp_path / "run/tables/layers.csv").query("best == 1").set_index("target")
    assert found["val/unshared_score/upos"] == pytest.approx(best.unshared_score["upos"])


@pytest.fixture
def saved(tmp_path):
    """A treebank, and what saves its vectors with no arrays for single words."""
    for split, count in (("train", 40), ("dev", 10)):
        write_conllu(tmp_path / f"bank/x-{split}.conllu", Language().sample(split, count))
    bank = load_treebank(tmp_path / "bank")

    def save(context):
        arrays = {}
        for words in (sentence.forms for sentence in bank.train + bank.dev):
            static = torch.stack([planted.code(word) for word in words])
            arrays["\t".join(words)] = static + context * planted.code(str(words), static.shape)
        save_file(arrays, tmp_path / "vectors.safetensors")
        return tmp_path / "vectors.safetensors"

    return tmp_path / "bank", save


def test_a_lowest_layer_with_no_context_gives_the_type_vectors(saved):
    bank, save = saved
    assert probe(save(context=0), bank, ["upos"]).layers.beyond_word.notna().all()


def test_with_no_type_vectors_nothing_is_said_of_the_word_alone(saved, tmp_path, capsys):
    bank, save = saved
    found = probe(save(context=1), bank)
    for table in (found.layers, found.relations):
        assert "score" in table
        assert table.filter(regex=OF_THE_WORD).empty
    assert len(found.plot().axes) == 4

    runs = [tmp_path / "runs" / seed for seed in "12"]
    options = ["--config=lens", f"--data.embeddings={save(context=1)}", f"--data.treebank={bank}"]
    for run in runs:
        udlens(
            "fit", *options, "--lens.units=false", "--seed_everything", run.name, "--run_dir", run
        )
    assert "val/information/tree" in summary(runs[0])
    written = [runs[0] / "summary.json", runs[0] / "metrics.csv", *runs[0].glob("tables/*.csv")]
    assert [file.name for file in written if "beyond_word" in file.read_text()] == []
    assert "no beyond_word" in refusal(capsys, "compare", *runs, "--measure=beyond_word")
    udlens("report", tmp_path / "runs", "--output", tmp_path / "report.html")
    assert "% from the word with no context" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("context", [0, 1])
def test_with_no_type_vectors_a_parser_gives_no_contextual_term(context, saved, tmp_path):
    bank, save = saved
    data = [f"--data.embeddings={save(context)}", f"--data.treebank={bank}"]
    options = [*SMALL_PARSER, "--trainer.max_epochs=2", "--run_dir", tmp_path / "run"]
    udlens("fit", "--config=vib-continuous", *data, *options)
    assert "val/i_xt" in summary(tmp_path / "run")
    assert ("val/i_context" in summary(tmp_path / "run")) == (context == 0)
    udlens("report", tmp_path / "run", "--output", tmp_path / "report.html")
