"""`readable` says what a layer holds, and not how many pairs were measured."""

import agreeing
import numpy as np
import pytest
import torch
from agreeing import GENDER, planted

from udlens.lens import EditSettings, intervene
from udlens.probes.classifiers import balanced_ridge_guesses
from udlens.treebank import Treebank
from udlens.usage import readable


def read_at_layer_0(model, tokenizer, bank, max_pairs):
    settings = EditSettings(["nsubj_Gender"], ["swap"], max_pairs, silenced=[])
    table = intervene(model, bank, layers=[0], tokenizer=tokenizer, settings=settings).interventions
    return table.set_index("position").readable


@pytest.mark.parametrize("max_pairs", [20, 200])
def test_a_feature_that_takes_many_cases_to_learn_is_read_however_few_are_measured(max_pairs):
    model, tokenizer = planted()
    with torch.no_grad():  # so that Gender must be learned noun by noun
        model.model.embed_tokens.weight[:, GENDER] = 0
    read = read_at_layer_0(model, tokenizer, agreeing.treebank(size=1000), max_pairs)
    assert read["controller"] >= 0.85
    assert read["prediction"] == pytest.approx(0.5, abs=0.25)  # an adverb, with no context yet


def test_the_probe_learns_from_every_case_but_those_that_look_like_a_measured_one(monkeypatch):
    sizes = []

    def counting(fitted, known, scored):
        sizes.append(len(fitted))
        return balanced_ridge_guesses(fitted, known, scored)

    monkeypatch.setattr(readable, "balanced_ridge_guesses", counting)
    once = {tuple(s.forms[:-1]): s for s in agreeing.treebank().train}
    twice = Treebank("twice", "twice", [*once.values()] * 2, [])
    read_at_layer_0(*planted(), twice, 20)
    # A fold measures 10 cases, each of which has a copy.
    assert all(2 * len(once) - 20 <= size <= 2 * len(once) - 10 for size in sizes)
    assert [size % 2 for size in sizes] == [0] * 4


def test_neither_the_axes_nor_a_rare_value_hide_a_feature():
    rng = np.random.default_rng(0)
    values = rng.random(4000) < np.repeat([0.1, 0.5], 2000)
    vectors = rng.normal(size=(4000, 20))
    vectors[:, 0] += 2 * values
    left, right = (np.linalg.qr(rng.normal(size=(20, 20))).Q for _ in range(2))
    mapped = vectors @ (left * np.logspace(0, -2, 20) @ right)
    guesses = balanced_ridge_guesses(mapped[:2000], values[:2000], mapped[2000:])
    best_possible = 0.8413  # two unit normals, two apart
    assert (guesses == values[2000:]).mean() == pytest.approx(best_possible, abs=0.03)
