"""What a treebank says of heads and neurons: planted ones, and against the figures of `probe`."""

from contextlib import contextmanager

import agreeing
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY_BERT
from planted_nodes import (
    DEAD,
    EVEN,
    FROM_ADVERBS,
    FROM_VERB,
    NOISE,
    ON_NOISE,
    ON_PLURALS,
    planted,
    text,
)

from udlens import UdlensError
from udlens._util.devices import CPU
from udlens.circuits.describing import _attended, heads_along, neurons_marking
from udlens.circuits.relations import Relations
from udlens.embeddings import LoadingSpec, open_source
from udlens.embeddings.lookup import open_language_model
from udlens.jobs import Inputs
from udlens.lens import CircuitSettings, circuit, pairs, probe
from udlens.probing.examples import LensExamples, labels_of
from udlens.probing.units import TypeSample, UnitSettings, chosen_unit_rows, unit_rows
from udlens.runtime.windows import Windows
from udlens.store.vectors import StoredVectors
from udlens.treebank import Treebank
from udlens.treebank.generated import Language
from udlens.treebank.sentence import DEPREL, HEAD

TEXT, GENERATED = text(), Language("suffixing-agglutinative").sample("train", 200)
HEADS, NEURONS = [FROM_VERB, FROM_ADVERBS, EVEN], [ON_PLURALS, ON_NOISE, DEAD]


@contextmanager
def running(model, tokenizer=None, device=CPU):
    source, opened = open_language_model(LoadingSpec(), model, tokenizer, device)
    inputs = Inputs(source, device, opened)
    with inputs.running():
        yield inputs


def described(model, tokenizer, sentences=TEXT, feature="Number", device=CPU):
    with running(model, tokenizer, device) as inputs:
        heads = heads_along(inputs, sentences, HEADS)
        return heads, neurons_marking(inputs, sentences, feature, NEURONS)


def halves(sentences):
    return Treebank("x", "x", sentences[::2], sentences[1::2], [])


def test_planted_heads_are_found_with_the_figures_of_probe():
    model, tokenizer = planted()
    (from_verb, from_adverbs, even), _ = described(model, tokenizer)
    heads = probe(model, halves(TEXT), tokenizer=tokenizer, stream="attention").heads
    row = heads.set_index(["layer", "head", "relation", "direction"]).loc[
        *FROM_VERB, "nsubj", "head_to_dependent"
    ]
    figures = {name: pytest.approx(row[name]) for name in ("accuracy", "baseline", "arcs")}
    assert from_verb == {"relation": "nsubj", "direction": "head_to_dependent", **figures}
    assert 0.9 < from_verb["accuracy"] < 1
    assert from_adverbs["relation"] == "nsubj"
    assert from_adverbs["direction"] == "before_head_to_dependent"
    assert from_adverbs["arcs"] == sum(s.column(DEPREL)[-2] == "advmod" for s in TEXT[1::2])
    assert even == {"relation": "first word", "accuracy": 1}  # the first of equals


def test_a_masked_models_heads_attend_where_probe_finds():
    heads, dev = [(2, 1), (1, 0), (2, 0)], GENERATED[1:40:2]
    rows = probe(TINY_BERT, halves(GENERATED[:40]), stream="attention").heads
    rows = rows.query("relation == 'all' and direction == 'dependent_to_head'")
    gold = np.concatenate([sentence.heads for sentence in dev]) - 1
    with torch.no_grad():
        attended = _attended(open_source(TINY_BERT).with_layers([1, 2]), dev, heads)
    expected = rows.set_index(["layer", "head"]).accuracy[heads]
    np.testing.assert_allclose((attended == gold)[:, gold >= 0].mean(1), expected)


def attending(rule, sentences=GENERATED, masked=True):
    """`rule` gets a sentence's number, the sentence, and a word's place."""
    places = [rule(n, s, i) for n, s in enumerate(sentences) for i in range(len(s))]
    return Relations(sentences, masked).describe(np.array(places))


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("previous word", lambda n, s, i: i - 1),
        ("next word", lambda n, s, i: i + 1 if i + 1 < len(s) else i - 1),
        # It finds every root's full stop, as no fixed offset does.
        ("last word", lambda n, s, i: len(s) - 1 - (i == len(s) - 1)),
    ],
)
def test_a_head_that_knows_only_positions_gets_no_relation(name, rule):
    assert attending(rule) == {"relation": name, "accuracy": 1}


def test_a_relation_must_hold_on_sentences_that_did_not_choose_it():
    rng = np.random.default_rng(0)

    def guessing(n, s, i):
        return (i + rng.integers(1, len(s))) % len(s)

    assert attending(guessing) == {"relation": "none"}
    assert attending(lambda n, s, i: s.heads[i] - 1)["accuracy"] == 1
    lucky = attending(lambda n, s, i: guessing(n, s, i) if n % 2 else s.heads[i] - 1)
    assert lucky == {"relation": "none"}


def test_a_decoder_predicts_a_verb_where_its_auxiliary_begins():
    def with_auxiliary(sentence):
        relations = [*sentence.column(DEPREL)]
        relations[-2] = relations[-2].replace("advmod", "aux")
        return sentence.with_columns({DEPREL: relations})

    def before_it(n, s, i):
        subject = s.column(DEPREL).index("nsubj")
        return subject if subject < i == len(s) - 3 else i - 1

    sentences = [*map(with_auxiliary, text(600))]
    found = attending(before_it, sentences, masked=False)
    assert (found["relation"], found["direction"]) == ("nsubj", "before_head_to_dependent")
    assert found["accuracy"] == 1
    assert attending(before_it, sentences)["relation"] == "previous word"


def test_a_planted_neuron_gets_its_label_and_any_other_its_top_words(monkeypatch):
    widths, run = set(), Windows._run

    def watched(*given):
        found = run(*given)
        widths.update(kept.shape[-1] for site, kept in found.items() if site.kind != "attention")
        return found

    monkeypatch.setattr(Windows, "_run", watched)
    model, tokenizer = planted()
    _, (plurals, noise, dead) = described(model, tokenizer)
    assert widths == {1, 2}
    assert (plurals["label"], plurals["side"]) == ("Plur", "high")
    assert plurals["q_value"] < 0.001
    assert [word[-1] in "ie" for word in plurals["top_words"].split()] == [True] * 8
    assert "label" not in noise
    ids = tokenizer.convert_tokens_to_ids(noise["top_words"].split())
    values = model.model.embed_tokens.weight[ids, NOISE].tolist()
    assert values == sorted(values, reverse=True)
    assert len(values) == 8
    assert values[-1] > 0
    nothing = pytest.approx(0, abs=1e-9)
    assert dead == {"target": "feats:Number", "pdi": nothing, "excess": nothing, "q_value": 1}


def test_a_neuron_gets_no_label_that_its_top_words_contradict():
    labels, rng = ["Sing", "Plur"] * 100, np.random.default_rng(0)
    plural = np.array(labels) == "Plur"
    values = np.c_[-0.1 * plural, 0.1 * plural] + rng.normal(0, 0.01, (200, 2))
    values[1:20:2] = 5  # a few plurals, on which both fire
    sample = TypeSample([f"w{i}" for i in range(200)], labels, np.arange(200)[:, None])
    mixed, plain = chosen_unit_rows(torch.tensor(values).float(), sample, UnitSettings())
    assert mixed["q_value"] < 0.01
    assert "label" not in mixed
    assert (plain["label"], plain["side"]) == ("Plur", "high")


@pytest.mark.parametrize(("feature", "target"), [("Case", "feats:Case"), ("", "upos")])
def test_neurons_have_the_figures_of_probe(feature, target):
    stored = StoredVectors(open_source(TINY_BERT).with_layers([1, 2]), GENERATED, "feed_forward")
    examples = LensExamples(GENERATED, labels_of(GENERATED, [target]), stored.fill())
    best = unit_rows(examples, [1, 2], target, UnitSettings(permutations=200))[:6]
    with running(TINY_BERT) as inputs:
        rows = neurons_marking(inputs, GENERATED, feature, [(r["layer"], r["unit"]) for r in best])
    assert any(row.get("side") == "high" for row in rows)
    for row, expected in zip(rows, best, strict=True):
        assert row["target"] == target
        # The store rounds to 16 bits, which may move a type into the next bin.
        assert row["pdi"] == pytest.approx(expected["pdi"], abs=0.02)
        assert row["excess"] == pytest.approx(expected["excess"], abs=0.02)
        if isinstance(expected["label"], str):
            assert (row["label"], row["side"]) == (expected["label"], expected["side"])
        if expected["side"] == "high":
            assert row["top_words"] == expected["top_words"]


def test_a_treebank_that_is_too_small_leaves_the_rows_empty(caplog):
    assert described(*planted(), TEXT[:20]) == ([{}] * 3, [{}] * 3)
    assert ["no relations" in r.message for r in caplog.records] == [True, False]
    heads, neurons = described(*planted(), [s.with_columns({HEAD: "_" * len(s)}) for s in TEXT])
    assert (heads, neurons[0]["label"]) == ([{}] * 3, "Plur")


def test_weights_that_are_not_numbers_are_refused():
    model, tokenizer = planted()
    described(model, tokenizer)  # from which on its attention is known by its place
    model.model.embed_tokens.weight.data[tokenizer.convert_tokens_to_ids("now")] = torch.nan
    with running(model, tokenizer) as inputs:
        with pytest.raises(UdlensError, match="NaN"):
            heads_along(inputs, TEXT, HEADS)
        with pytest.raises(UdlensError, match="NaN"):
            neurons_marking(inputs, TEXT, "Number", NEURONS)


def test_a_circuit_is_described_on_the_treebank_of_its_language_even_with_no_train(caplog):
    model, tokenizer = planted()
    treebank = agreeing.treebank(600, dev=600)
    mined = pairs(treebank, phenomena=["nsubj_Number"])
    both = pd.concat([mined.assign(language=name, treebank=name) for name in ("agreeing", "other")])
    settings = CircuitSettings(None, ["nodes", "neurons"], 60, steps=1, exact=0, random_sets=1)
    found = circuit(model, treebank, pairs=both, tokenizer=tokenizer, settings=settings)
    for table, column, cell in (
        (found.top_heads, "relation", "first word"),
        (found.top_neurons, "target", "feats:Number"),
    ):
        assert {*table.query("language == 'agreeing'")[column]} == {cell}
        assert table.query("language == 'other'")[column].isna().all()
    assert caplog.text.count("no treebank is named after that language") == 1
