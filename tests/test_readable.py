"""`readable` says what a layer holds, and not how many pairs were measured."""

import agreeing
import numpy as np
import pytest
import torch
from agreeing import GENDER, planted
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from udlens.lens import EditSettings, intervene, pairs
from udlens.treebank import Treebank
from udlens.usage import readable
from udlens.usage.linear import for_each_fold, logistic_direction, ridge_classifier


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

    def counting(vectors, signs):
        sizes.extend(signs.abs().sum(1).tolist())
        return ridge_classifier(vectors, signs)

    monkeypatch.setattr(readable, "ridge_classifier", counting)
    once = {tuple(s.forms[:-1]): s for s in agreeing.treebank().train}
    twice = Treebank("twice", "twice", [*once.values()] * 2, [])
    # A counterfactual would tie each pair to its twin too.
    alone = pairs(twice).drop(columns="sentence_counterfactual", errors="ignore")
    read_at_layer_0(*planted(), alone, 20)
    # A fold measures 10 cases, each of which has a copy.
    assert all(2 * len(once) - 20 <= size <= 2 * len(once) - 10 for size in sizes)
    assert [size % 2 for size in sizes] == [0] * 4


def fitted(fit, vectors, folds, labels):
    found = for_each_fold(fit, torch.from_numpy(vectors), folds, [labels[own] for own in folds])
    return [part.numpy() for part in found]


def ridge_scores(vectors, folds, labels):
    """[layer, fold, case]."""
    centres, weights, levels = (
        part[:, :, None] for part in fitted(ridge_classifier, vectors, folds, labels)
    )
    return ((vectors[:, None] - centres) * weights).sum(3) + levels


@pytest.mark.parametrize("units", [12, 150])
def test_the_probes_of_all_layers_and_folds_are_those_of_scikit_learn(units, monkeypatch):
    monkeypatch.setattr("udlens.usage.linear.at_once", lambda *_, **__: 4)
    rng = np.random.default_rng(0)
    labels, folds = (rng.random(120) < 0.3).astype(int), [np.arange(90), np.arange(70, 120)]
    vectors = rng.normal(size=(3, 120, units)) + rng.normal(size=(3, 120, 1))
    vectors[..., :4] += labels[:, None] * np.array([0, 1, 8])[:, None, None]
    vectors = 7 + vectors * np.logspace(1, -1, units)
    vectors[..., 5], vectors[1, 80] = 0.1, 30 * vectors[1, 80]  # a dead unit, and a sink
    (directions,) = fitted(logistic_direction, vectors, folds, labels)
    scores = ridge_scores(vectors, folds, labels)
    for layer, fold in np.ndindex(3, 2):
        known, values = vectors[layer, folds[fold]], labels[folds[fold]]
        ridge = RidgeClassifierCV(np.logspace(-3, 5, 17), class_weight="balanced")
        expected = make_pipeline(StandardScaler(), ridge).fit(known, values)
        np.testing.assert_allclose(
            scores[layer, fold], expected.decision_function(vectors[layer]), atol=1e-3, rtol=1e-4
        )
        scaled = (known - known.mean(0)) / np.sqrt(known.var(0).sum())
        plain = LogisticRegression(C=30, tol=1e-10, max_iter=5000).fit(scaled, values)
        np.testing.assert_allclose(directions[layer, fold], plain.coef_[0], atol=1e-4)


def test_neither_the_axes_nor_a_rare_value_hide_a_feature():
    rng = np.random.default_rng(0)
    values = rng.random(4000) < np.repeat([0.1, 0.5], 2000)
    vectors = rng.normal(size=(4000, 20))
    vectors[:, 0] += 2 * values
    left, right = (np.linalg.qr(rng.normal(size=(20, 20))).Q for _ in range(2))
    mapped = vectors @ (left * np.logspace(0, -2, 20) @ right)
    guesses = ridge_scores(mapped[None], [np.arange(2000)], values.astype(int))[0, 0, 2000:] > 0
    best_possible = 0.8413  # two unit normals, two apart
    assert (guesses == values[2000:]).mean() == pytest.approx(best_possible, abs=0.03)
