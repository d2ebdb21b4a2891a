"""Temperatures, the calibration error, and the information figures with their interval."""

import numpy as np
import pytest
import torch
from helpers import summary, udlens
from scipy.stats import bootstrap

from udlens import load
from udlens.bottleneck.evaluation import information
from udlens.heads import Choice
from udlens.heads.calibration import best_scaling, best_temperatures
from udlens.networks.layout import Layout
from udlens.storage.runs import RunFolder
from udlens.treebank import read
from udlens.treebank.sentence import HEAD, MISC, UPOS


@pytest.mark.parametrize("planted", [0.5, 3.0])
def test_a_planted_temperature_is_found(planted):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 5, generator=generator)
    truth = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    choice = Choice(planted * logits, truth, Layout.of([20] * 1000))
    assert best_temperatures([[choice.loss]]) == pytest.approx([planted], rel=0.05)


def test_a_planted_scaling_is_found_and_no_evidence_leaves_confidences_alone():
    generator = torch.Generator().manual_seed(0)
    log_odds = 2 * torch.randn(20_000, generator=generator) + 1
    right = torch.bernoulli((0.7 * log_odds + 0.3).sigmoid(), generator=generator).bool()
    assert best_scaling(log_odds.sigmoid(), right) == pytest.approx([0.7, 0.3], abs=0.05)
    assert best_scaling(torch.ones(9), torch.ones(9, dtype=torch.bool)) == [1, 0]


@pytest.mark.parametrize(
    "name, column, key", [("tagger", UPOS, "UposProb"), ("parser", HEAD, "HeadProb")]
)
def test_confidences_are_calibrated_as_reported_and_change_no_prediction(
    name, column, key, request, treebank
):
    run, gold = request.getfixturevalue(name), list(read(treebank / "toy-ud-test.conllu"))
    model = load(run)

    def predicted():
        sentences = list(model.stream(gold, confidences=True))
        cells = [
            dict(e.split("=") for e in c.split("|")) for s in sentences for c in s.column(MISC)
        ]
        bare = [s.with_columns({MISC: "_" * len(s)}) for s in sentences]
        return bare, np.array([float(cell[key]) for cell in cells])

    sentences, confidence = predicted()
    right = np.equal(*([v for s in side for v in s.column(column)] for side in (gold, sentences)))
    bins = np.minimum((confidence * 10).astype(int), 9)
    error = sum(abs((confidence - right)[bins == b].sum()) for b in range(10)) / len(right)
    assert summary(run)["test/calibration_error"] == pytest.approx(error, abs=1e-3)
    assert error < 0.06
    model.network.temperatures = {}
    unchanged, raw = predicted()
    assert unchanged == sentences and not np.array_equal(raw, confidence)


def test_the_interval_is_that_of_resampled_sentences():
    rng = np.random.default_rng(0)
    words = rng.integers(1, 40, 400).astype(float)
    entropies, losses = words * rng.normal(2.5, 0.4, 400), words * rng.gamma(2, 0.5, 400)
    figures = information(words, losses, entropies)
    oracle = bootstrap(
        (entropies - losses, words), lambda gain, n: gain.sum() / n.sum(), paired=True, rng=rng
    ).confidence_interval
    assert figures["i_yt"] == pytest.approx(figures["h_y"] - figures["h_y_given_t"])
    assert (figures["i_yt_low"], figures["i_yt_high"]) == pytest.approx(tuple(oracle), abs=0.01)


def test_information_is_never_negative_and_skips_sentences_with_no_entropy():
    words, losses = np.array([2.0, 2.0, 5.0]), np.array([7.9, 8.1, 0.0])
    figures = information(words, losses, np.array([4.0, 4.0, np.nan]))
    assert 0 < figures.pop("i_yt_high") <= 2
    assert figures == {"h_y_given_t": 4, "h_y": 2, "i_yt": 0, "i_yt_low": 0}
    assert information(words, losses, np.full(3, np.nan)) == {"h_y_given_t": 16 / 9}


@pytest.mark.parametrize("name", ["parser", "discrete", "annealed"])
@pytest.mark.parametrize("split", ["val", "test"])
def test_every_run_lies_where_theory_allows(name, split, request):
    figures = summary(request.getfixturevalue(name))
    low, middle, high = (figures[f"{split}/i_yt{end}"] for end in ("_low", "", "_high"))
    assert 0 <= low <= middle <= high <= figures[f"{split}/h_y"]
    assert high <= min(figures[f"{split}/i_xt"], figures[f"{split}/i_xt_sequence"])
    assert low <= max(0, middle - figures[f"{split}/h_y_slack"])


def test_scoring_can_keep_to_short_sentences(discrete, tmp_path):
    udlens("test", "--ckpt_path", discrete, "--data.max_scored_length=6", "--run_dir", tmp_path)
    rows = RunFolder(discrete).table("tables/test_sentences.csv")
    short = np.array([(int(r["words"]), int(r["las"])) for r in rows if int(r["words"]) <= 6])
    assert summary(tmp_path)["test/words"] == short[:, 0].sum() and len(short) < len(rows)
    assert summary(tmp_path)["test/las"] == short[:, 1].sum() / short[:, 0].sum()
