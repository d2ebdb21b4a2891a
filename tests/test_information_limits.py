"""I(Y;T) is possible wherever it is shown, and its interval holds a language's true value."""

import made_up_runs as made_up
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_entropy import true_entropy

from udlens import load_runs
from udlens.bottleneck import evaluation
from udlens.bottleneck.tags import TaggedWords
from udlens.bottleneck.transition_bound import TagReader
from udlens.figures.readings import Reading
from udlens.heads import TreeHead
from udlens.probes import transfer_probe
from udlens.report.cells import mean_cell
from udlens.report.compression import compression_section
from udlens.results import read_results
from udlens.stats.limits import possible
from udlens.treebank import Treebank
from udlens.treebank.generated import Language
from udlens.treebank.sentence import DEPREL, UPOS
from udlens.treebank.vocabulary import Vocabulary

NATS = st.floats(0, 5)
#: As an earlier release stored it: over the rate, and with no regard to the slack.
STORED = {"i_xt": 0.5, "h_y": 2.0, "h_y_slack": 0.25, "i_yt": 0.75}
STORED |= {"i_yt_low": 0.625, "i_yt_high": 0.875}
SHOWN = {"i_yt_low": 0.125, "i_yt": 0.5, "i_yt_high": 0.5}


def under(prefix, figures, suffix=""):
    return {prefix + key + suffix: value for key, value in figures.items()}


@given(st.floats(-5, 5), NATS | st.just(np.inf), NATS, NATS, NATS, NATS)
def test_any_estimate_becomes_possible_and_then_stays(gain, margin, slack, h_y, rate, sequence):
    raw = {"i_yt_low": gain - margin, "i_yt": gain, "i_yt_high": gain + margin}
    limits = {"h_y": h_y, "i_xt": rate, "i_xt_sequence": sequence}
    found = possible(raw | limits | {"h_y_slack": slack})
    assert 0 <= found["i_yt_low"] <= found["i_yt"] <= found["i_yt_high"] <= min(limits.values())
    assert found["i_yt_low"] == pytest.approx(max(0, found["i_yt"] - margin - slack))
    assert found["i_yt_high"] == pytest.approx(min(found["i_yt"] + margin, *limits.values()))
    assert possible(found) == pytest.approx(found)


def test_each_target_and_treebank_is_held_to_its_own_limits():
    figures = {"val/i_xt": 1.0, "val/i_xt_sequence": 0.9, "val/i_xt/A": 0.5, "val/h_y/upos/B": 0.3}
    figures |= {"val/i_xt/B": 2.0, "curve/i_xt/knot5": 0.2}
    expected = {"val/i_yt": 0.9, "val/i_yt/upos": 0.9, "val/i_yt/A": 0.5, "val/i_yt/upos/A": 0.5}
    expected |= {"val/i_yt/B": 2.0, "val/i_yt/upos/B": 0.3}
    expected |= {"curve/i_yt/knot5": 0.2, "test/i_yt": 3.0}
    assert possible(figures | dict.fromkeys(expected, 3.0)) == figures | expected


def test_what_is_shown_of_a_stored_run_is_possible(tmp_path):
    rows = [{"point": i, "beta": 0.1 + i, "las_sampled": 0.5} | STORED for i in range(2)]
    history = [{"epoch": 1} | under("val/", STORED)]
    info, tables = {"method": "vib-curve"}, {"curve.csv": rows}
    summary = under("val/", STORED | {"las": 0.5})
    made_up.folder(tmp_path / "run", "continuous", info, summary, history, tables)
    (run,) = read_results([tmp_path]).runs
    for figures in (load_runs(tmp_path).iloc[0].to_dict(), run.history[0]):
        assert under("val/", SHOWN).items() <= figures.items()
    plane = compression_section([run]).blocks[0].charts[1]
    assert [(point.x, point.y) for point in plane.points] == [(0.5, 0.5)] * 2


@pytest.mark.parametrize("target", ["", "/upos"])
def test_the_interval_over_seeds_allows_for_the_slack_and_stays_under_the_rate(tmp_path, target):
    for seed, gain in enumerate((0.9, 0.95)):
        own = {"i_yt": gain, "i_yt_low": gain - 0.01, "i_yt_high": gain + 0.01, "h_y_slack": 0.3}
        figures = under("val/", own, target) | {"val/i_xt": 1.0}
        made_up.parser(tmp_path / str(seed), seed=seed, summary=figures)
    runs, key = read_results([tmp_path]).runs, f"val/i_yt{target}"
    low, high = Reading("", runs, [run.summary for run in runs]).interval(key)
    assert (high, mean_cell(runs, key).ends) == (1, (low, high))
    assert 0 < low < 0.925 - 0.4  # the seeds alone allow for 0.32


@pytest.fixture(scope="module")
def language():
    return Treebank("toy", "", Language().sample("train", 500), Language().sample("dev", 500))


def told_in_part(sentences, share, labels_of, width, rate=np.inf):
    """Tags that spell out some sentences' labels, and say nothing of the others'."""
    told, parts = np.random.default_rng(len(sentences[0])).random(len(sentences)) < share, []
    for sentence, heard in zip(sentences, told, strict=True):
        parts.append(np.zeros((len(sentence), width), "f"))
        np.put_along_axis(parts[-1], np.array(labels_of(sentence)), heard, axis=1)
    tags = np.concatenate(parts)
    return TaggedWords(sentences, True, tags, tags, None, rate)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_interval_covers_the_true_information(language, share):
    # Such tags tell exactly that share of the language's entropy.
    head = TreeHead.of(Vocabulary.of(language.train))

    def arcs(sentence):
        own = enumerate(zip(sentence.heads, sentence.column(DEPREL), strict=True), 1)
        return [[head.labels.index(label), 50 + (h and h - i)] for i, (h, label) in own]

    train, dev = (told_in_part(split, share, arcs, 80) for split in (language.train, language.dev))
    losses = TagReader(head, [language], train).loss(language.dev, dev)
    words = torch.tensor([float(len(sentence)) for sentence in language.dev])
    columns = evaluation.entropies([head], [language], "dev") | {"words": words}
    columns |= {"counted tree": words, evaluation.loss_column(head): torch.from_numpy(losses)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluation, "calibration_error", lambda *_: 0.0)
        found = evaluation.summarise([head], columns)
    assert found["i_yt_low"] <= share * true_entropy() <= found["i_yt_high"]
    assert found["i_yt_high"] - found["i_yt_low"] < 0.25
    if share == 1:  # where an interval over sentences alone would miss it
        assert found["i_yt_low"] + found["h_y_slack"] > true_entropy()


def test_a_transfer_finds_a_little_of_a_label_and_no_more_than_the_rate(language):
    classes = Vocabulary.of(language.train).upos

    def labels(sentence):
        return [[classes.index(tag)] for tag in sentence.column(UPOS)]

    def kept(rate):
        splits = (language.train, language.dev)
        tags = (told_in_part(split, 0.25, labels, len(classes), rate) for split in splits)
        return transfer_probe("upos", *tags, language, epochs=1).share

    assert kept(np.inf) == pytest.approx(0.25, abs=0.07)
    assert kept(0.02) == pytest.approx(2 * kept(0.01))
