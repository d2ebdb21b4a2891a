"""Attention heads, against a count word by word from the model's own attention."""

import itertools
from collections import Counter
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from forks import two_tasks
from helpers import TINY_BERT, refusal, summary, udlens, write_conllu
from transformers import AutoModel, AutoTokenizer

from udlens import UdlensError
from udlens._util.staggering import staggered
from udlens.embeddings import open_source
from udlens.jobs import Inputs
from udlens.lens import probe
from udlens.probing.attention import AttentionHeads, hits_of
from udlens.runtime.windows import Windows
from udlens.stats.intervals import share_interval
from udlens.treebank import Sentence, Treebank, load_treebank
from udlens.treebank.generated import Language
from udlens.treebank.sentence import DEPREL, FORM, MISC

TRAIN, DEV = (
    [s.with_columns({MISC: ["_"] * len(s)}) for s in Language("isolating").sample(split, count)]
    for split, count in (("train", 90), ("dev", 30))
)


@pytest.fixture(scope="module")
def found():
    return probe(TINY_BERT, Treebank("x", "x", TRAIN, DEV, []), stream="attention", control=True)


@torch.no_grad()
def counted(sentences):
    """For each layer, head, relation and direction, each sentence's hits."""
    model = AutoModel.from_pretrained(TINY_BERT, attn_implementation="eager")
    tokenizer, hits = AutoTokenizer.from_pretrained(TINY_BERT), {}
    for number, sentence in enumerate(sentences):
        pieces = tokenizer(list(sentence.forms), is_split_into_words=True, return_tensors="pt")
        own = [[i for i, w in enumerate(pieces.word_ids()) if w == n] for n in range(len(sentence))]
        layers = model(**pieces, output_attentions=True).attentions
        for layer, head in itertools.product(range(2), range(2)):
            weights = layers[layer][0, head].numpy()
            table = np.array([[weights[a][:, b].sum(1).mean() for b in own] for a in own])
            np.fill_diagonal(table, 0)
            tree = nx.maximum_spanning_tree(nx.from_numpy_array(table + table.T))
            for word, (up, label) in enumerate(
                zip(sentence.heads, sentence.column(DEPREL), strict=True)
            ):
                verdicts = {
                    "dependent_to_head": table[word].argmax() == up - 1,
                    "head_to_dependent": table[up - 1].argmax() == word,
                    "undirected": tree.has_edge(word, up - 1),
                }
                for name, direction in itertools.product([label, "all"] if up else [], verdicts):
                    key = layer + 1, head, name, direction
                    hits.setdefault(key, {}).setdefault(number, []).append(verdicts[direction])
    return {key: np.array([(sum(h), len(h)) for h in own.values()]).T for key, own in hits.items()}


def heads_of(source, train, dev, layers=None):
    treebank = replace(load_treebank("generated:isolating:sentences=10"), train=train, dev=dev)
    return AttentionHeads(Inputs(source, torch.device("cpu"), layers=layers, treebank=treebank))


def test_every_heads_accuracy_and_interval_is_that_of_a_count(found):
    train, dev = counted(TRAIN), counted(DEV)
    assert len(found.heads) > 50
    for row in found.heads.itertuples():
        key = row.layer, row.head, row.relation, row.direction
        assert row.accuracy == pytest.approx(dev[key][0].sum() / dev[key][1].sum())
        assert row.train_accuracy == pytest.approx(train[key][0].sum() / train[key][1].sum())
        assert (row.accuracy_low, row.accuracy_high) == pytest.approx(share_interval(*dev[key]))


def test_train_chooses_the_head_and_the_offset_and_dev_scores_them(found):
    heads = found.heads.groupby(["relation", "direction"])
    best = found.best_heads.set_index(["relation", "direction"]).sort_index()
    assert (best.train_accuracy == heads.train_accuracy.max()).all()
    assert (best.accuracy < heads.accuracy.max()).any()
    assert (best.control_accuracy != best.accuracy).any()
    for relation in set(found.heads.relation) - {"all"}:
        train, dev = (
            Counter(
                up - word
                for s in split
                for word, (up, label) in enumerate(zip(s.heads, s.column(DEPREL), strict=True), 1)
                if label == relation
            )
            for split in (TRAIN, DEV)
        )
        row = best.loc[relation, "dependent_to_head"]
        assert train[row.offset] == max(train.values())
        assert row.baseline == dev[row.offset] / dev.total()
    assert len(found.plot().axes) == 1


def test_a_decoders_first_word_predicts_nothing():
    attention = torch.tensor([[[[0, 0], [0.5, 0]]]])
    (hits,) = staggered([hits_of(attention, [2], torch.tensor([1, -1]))])
    assert hits[:, 0, 0].tolist() == [0, 1, 1]


def test_attention_to_a_words_own_piece_is_not_to_another_word_that_shares_it(monkeypatch):
    def mostly_to_itself_and_then_to_the_next(_, sentences, layers):
        sizes = [len(sentence.pieces) for sentence in sentences]
        return [[(0.7 * torch.eye(n) + 0.3 * torch.eye(n).roll(1, 1))[None]] for n in sizes]

    monkeypatch.setattr(Windows, "attention", mostly_to_itself_and_then_to_the_next)
    rows = ["1-2 du _ _", "1 de 3 case", "2 le 3 det", "3 pain 0 root"]
    lines = ["{}\t{}\t_\t_\t_\t_\t{}\t{}\t_\t_".format(*row.split()) for row in rows]
    text = [Sentence(lines, [1, 2, 3], ["de", "le", "pain"])]
    study = heads_of(open_source(TINY_BERT), text, text, [1])
    found = study.summary(study.tables([study.run(job) for job in study.jobs]))
    assert found["attention/accuracy/dependent_to_head"] == 1


def test_the_command_gives_the_same_on_one_process_and_on_two(found, tmp_path, capsys):
    long = DEV[0].with_columns({FORM: ["a-" * 100] * len(DEV[0])})
    write_conllu(tmp_path / "bank/train.conllu", TRAIN)
    write_conllu(tmp_path / "bank/dev.conllu", [*DEV, long])
    fit = ["fit", "--config=lens", "--data.stream", "attention", f"--data.embeddings={TINY_BERT}"]
    fit += [f"--data.treebank={tmp_path / 'bank'}"]
    udlens(*fit, "--run_dir", tmp_path / "one")
    assert "1 sentences of" in capsys.readouterr().err
    two_tasks(*fit, "--trainer.devices=2", "--run_dir", tmp_path / "two")
    udlens("fit", "--config", tmp_path / "one/config.yaml", "--run_dir", tmp_path / "again")
    for run in ("one", "two", "again"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / run / "tables/heads.csv"), found.heads)
    assert 0 < summary(tmp_path / "one")["attention/accuracy/undirected"] < 1
    arcs = pd.read_csv(tmp_path / "two/tables/head_arcs.csv")
    for (layer, head), words in arcs.groupby(["layer", "head"]):
        hits = counted([next(s for s in DEV if list(s.forms) == words.form.tolist())])
        right = (words.attends_to == words.gold_head) & (words.gold_head > 0)
        assert right.sum() == hits[layer, head, "all", "dependent_to_head"][0].sum()
    examples = pd.read_csv(tmp_path / "two/tables/relation_arcs.csv")
    assert {*examples.example_of} == {*found.heads.relation} - {"all"}
    for (relation, layer, head), words in examples.groupby(["example_of", "layer", "head"]):
        hits = counted([next(s for s in DEV if list(s.forms) == words.form.tolist())])
        own = words[words.relation == relation]
        right, arcs = hits[layer, head, relation, "dependent_to_head"]
        assert ((own.attends_to == own.gold_head).sum(), len(own)) == (right.sum(), arcs.sum())
    udlens("report", tmp_path / "one", "--output", tmp_path / "report.html")
    assert "attends to most" in (tmp_path / "report.html").read_text()
    assert "attention" in (tmp_path / "one/figures/head_arcs.svg").read_text()
    assert "feed_forward or attention" in refusal(capsys, *fit, "--data.stream=atention")
    assert "layer 0 has no attention" in refusal(capsys, *fit, "--data.layers=[0]")
    assert "no scores by sentence" in refusal(capsys, "compare", tmp_path / "one", tmp_path / "two")


def test_what_is_kept_does_not_grow_with_the_text():
    few, many = (heads_of(open_source(TINY_BERT), TRAIN * n, DEV) for n in (10, 40))
    assert len(few.jobs) == len(many.jobs)
    assert few.run(few.jobs[0])[1].shape == many.run(many.jobs[0])[1].shape
    with pytest.raises(UdlensError, match="has no attention"):
        heads_of(open_source(lambda words: np.ones((len(words), 3))), TRAIN, DEV)
