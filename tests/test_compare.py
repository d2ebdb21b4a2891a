"""Comparisons: the test against simulated truth, and the command against sums made by hand."""

import inspect
import itertools
import shutil

import made_up_runs as made_up
import numpy as np
import pandas as pd
import pytest
from helpers import refusal, summary, udlens, write_conllu
from scipy import stats
from test_report import blocks, column

from callbacks.sections import SECTIONS
from udlens import UdlensError
from udlens.lens import Judgement, compare
from udlens.results import read_results
from udlens.results.comparison import seed_groups
from udlens.results.paired import lined_up
from udlens.results.run import USUAL_ANALYSES
from udlens.results.sentences import sentence_rows
from udlens.stats.differences import against_best, difference
from udlens.stats.intervals import interval_of
from udlens.storage.runs import RunFolder
from udlens.treebank import load_treebank
from udlens.treebank.generated import Language
from udlens.treebank.sentence import UPOS

SENTENCES = Language("isolating").sample("test", 80)
WORDS = np.array([len(sentence) for sentence in SENTENCES])


def simulated(rng, seeds, seed_spread, gains):
    """Methods that each suit some sentences better, with seeds that are each a little off."""
    words, ease = rng.integers(5, 30, 300), rng.uniform(0.5, 0.85, 300)
    chances = [
        ease + gain + rng.normal(0, 0.05, 300) + rng.normal(0, seed_spread, (count, 1))
        for count, gain in zip(seeds, gains, strict=True)
    ]
    return [rng.binomial(words, own.clip(0, 1)) * 1.0 for own in chances], words


@pytest.mark.parametrize("seeds", [(3, 3), (2, 2), (1, 4), (5, 3)])
@pytest.mark.parametrize("spread", [0, 0.0064, 0.03])
def test_a_true_null_is_rejected_about_one_time_in_twenty_at_most(seeds, spread):
    rng, found = np.random.default_rng(0), []
    for _ in range(500):
        sides, words = simulated(rng, seeds, spread, [0, 0])
        found.append(difference(*sides, words))
    assert np.mean([gap.p_value < 0.05 for gap in found]) < 0.075
    assert all((gap.p_value < 0.05) == (gap.low > 0 or gap.high < 0) for gap in found)


def test_a_planted_difference_is_found_and_covered():
    rng = np.random.default_rng(1)
    found = [
        difference(*s, w)
        for s, w in (simulated(rng, (3, 3), 0.0064, [0, 0.04]) for _ in range(300))
    ]
    assert np.mean([gap.p_value < 0.05 for gap in found]) > 0.85
    assert np.mean([gap.low < 0.04 < gap.high for gap in found]) > 0.93


def test_bold_type_allows_for_the_best_having_been_picked():
    rng = np.random.default_rng(2)
    equal = [against_best(*simulated(rng, [3] * 5, 0.0064, [0] * 5)) for _ in range(300)]
    assert np.mean([min(own.values()) < 0.05 for own in equal]) <= 0.05
    planted = [against_best(*simulated(rng, [3] * 3, 0.0064, [0, 0.07, 0])) for _ in range(100)]
    assert np.mean([[*own] == [1, 0, 2] or [*own] == [1, 2, 0] for own in planted]) == 1
    assert np.mean([max(own[0], own[2]) < 0.05 for own in planted]) > 0.85


def test_with_one_kind_of_noise_the_test_is_a_classical_one():
    words, levels = np.full(30, 10), np.array([[5.0, 6, 8], [9, 7, 9.5]])
    by_seed = difference(*(np.repeat(own[:, None], 30, 1) for own in levels), words)
    assert by_seed.p_value == pytest.approx(stats.ttest_ind(*levels, equal_var=False).pvalue)
    first, second = np.random.default_rng(0).binomial(10, [[0.6], [0.7]], (2, 30)) * 1.0
    by_sentence = difference(np.tile(first, (3, 1)), np.tile(second, (3, 1)), words)
    widening = 1 + 2 * stats.kurtosis(second - first, fisher=False) / 30
    t = stats.ttest_rel(second, first).statistic / widening
    assert by_sentence.p_value == pytest.approx(2 * stats.t.sf(t, 29))
    gaps = second[:8] - first[:8]
    flips = [abs(gaps @ signs) >= abs(gaps.sum()) for signs in itertools.product([1, -1], repeat=8)]
    assert difference(first[None, :8], second[None, :8], words[:8]).p_value >= np.mean(flips)


def test_more_seeds_never_shrink_the_interval_below_that_of_the_sentences():
    values = np.array([0.700, 0.701, 0.699, 0.702, 0.698])
    low, high = interval_of([*values], [*values - 0.022], [*values + 0.022])
    seeds = stats.t.ppf(0.975, 4) * stats.sem(values)
    assert (0.7 - low, high - 0.7) == pytest.approx([np.hypot(0.022, seeds)] * 2)


def parser(path, right, seed=1, beta=0.01, sentences=SENTENCES):
    sums = {"words": [*map(len, sentences)], "las": [*right], "uas": [*right]}
    figures = {"test/las": sum(right) / sum(sums["words"])}
    tables = {"test_sentences.csv": sentence_rows(sentences, sums)}
    info = {"scores": ["las", "uas"]}
    return made_up.parser(path, beta, seed, summary=figures, tables=tables, info=info)


def lens(path, depth, peak, gain=0.0, seed=1):
    """Test would choose another layer than dev did."""
    rng = np.random.default_rng([seed, depth])
    right = [rng.binomial(WORDS, 0.4 + gain + 0.4 * n / depth).tolist() for n in range(depth + 1)]
    sums = {"words": WORDS.tolist(), "las": right[peak]}
    sums |= {f"las layer {layer}": own for layer, own in enumerate(right)}
    info = {"task": "lens", "method": "lens", "depth": depth, "scores": ["las"]}
    settings = {"data.embeddings": f"model-{depth}-{gain}", "seed_everything": seed}
    tables = {"test_sentences.csv": sentence_rows(SENTENCES, sums)}
    made_up.folder(path, "continuous", info, {"test/best_layer/tree": peak}, (), tables, settings)
    return np.sum(right, axis=1) / WORDS.sum()


def test_models_of_unlike_depth_are_lined_up_and_compared_at_their_best(tmp_path, capsys):
    small, large = lens(tmp_path / "a", 2, 1), lens(tmp_path / "b", 6, 4, 0.15)
    udlens("compare", tmp_path / "a", tmp_path / "b", "--output", tmp_path / "table.csv")
    assert "speaks of these two runs" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "table.csv")
    assert table["at"].tolist() == ["best", "layer", "layer", "layer"]
    assert [*zip(table.first_layer, table.layer, strict=True)] == [(1, 4), (0, 0), (1, 3), (2, 6)]
    np.testing.assert_allclose(table.difference, large[table.layer] - small[table.first_layer])
    np.testing.assert_allclose(table.q_value, stats.false_discovery_control(table.p_value))
    assert (table.difference_low > 0).all() and (table.q_value < 0.05).all()
    pd.testing.assert_frame_equal(compare(tmp_path / "a", tmp_path / "b"), table)
    backwards = compare(tmp_path / "b", tmp_path / "a")
    np.testing.assert_allclose(backwards.difference, -table.difference)
    assert lined_up([[0, 3, 6], [0, 1, 12]], [6, 12]) == [(0, 0), (6, 12)]


def test_seeds_are_taken_together_however_they_are_given(tmp_path):
    rng, means = np.random.default_rng(0), {}
    for name, beta in (("a", 0.01), ("b", 0.1)):
        right = rng.binomial(WORDS, 0.8 - beta, (3, len(WORDS)))
        means[name] = right.sum() / 3 / WORDS.sum()
        for seed, own in enumerate(right.tolist()):
            parser(tmp_path / name / str(seed), own, seed, beta)
    a, b = (sorted((tmp_path / name).iterdir()) for name in "ab")
    for given in ([tmp_path], [tmp_path / "a", tmp_path / "b"], [*a, *b], [a, b], [a, b[0].parent]):
        row = compare(*given).iloc[0]
        assert (row.first_seeds, row.seeds, row.interval_over) == (3, 3, "seeds and sentences")
        assert row.difference == pytest.approx(means["b"] - means["a"])
    assert compare(*a).seeds.tolist() == [1] * 4  # one setting: run against run
    same = compare(a[0], a[0])
    assert (same.difference == 0).all() and (same.p_value == 1).all()
    table = blocks(tmp_path)["Parsers, over seeds"]
    assert "over seeds and sentences" in table.caption
    sentence_half = 1.96 * 100 * np.sqrt(0.79 * 0.21 / WORDS.sum())
    assert column(table, "LAS, test")[0].half > 0.8 * sentence_half


def test_sentences_are_paired_by_their_text_and_not_by_their_place(tmp_path):
    right = np.random.default_rng(0).binomial(WORDS, 0.7).tolist()
    parser(tmp_path / "a", right)
    parser(tmp_path / "b", right[::-1], beta=1, sentences=SENTENCES[::-1])
    row = compare(tmp_path / "a", tmp_path / "b").iloc[0]
    assert (row.difference, row.p_value) == (0, 1)
    assert row.difference_high == -row.difference_low == pytest.approx(3 / len(WORDS), rel=0.03)


def test_runs_that_cannot_be_compared_are_refused_with_the_cause(tmp_path, capsys):
    first = parser(tmp_path / "first", WORDS.tolist())
    fewer = parser(tmp_path / "fewer", WORDS[1:].tolist(), sentences=SENTENCES[1:])
    message = refusal(capsys, "compare", first, fewer)
    assert "has 80 sentences" in message and " ".join(SENTENCES[0].forms[:3]) in message
    changed = [SENTENCES[0].with_columns({UPOS: ["X"] * WORDS[0]}), *SENTENCES[1:]]
    gold = parser(tmp_path / "gold", WORDS.tolist(), sentences=changed)
    assert "other gold annotation in 1 sentences" in refusal(capsys, "compare", first, gold)
    lens(tmp_path / "lens", 2, 1)
    assert "of one kind" in refusal(capsys, "compare", first, tmp_path / "lens")
    assert "two runs or more" in refusal(capsys, "compare", first)
    assert "not scored on dev" in refusal(capsys, "compare", first, first, "--split=dev")
    (gold / "tables/test_sentences.csv").write_text("words,las\nten,3\n")
    assert "is damaged" in refusal(capsys, "compare", first, gold)
    (gold / "tables/test_sentences.csv").write_text("words,las\n10,3\n10,\n")
    assert "lacks some of its sums" in refusal(capsys, "compare", first, gold)


@pytest.mark.parametrize("name", ["tagger", "continuous", "lens"])
def test_a_released_run_is_compared_with_its_own_weights_scored_today(name, tmp_path, monkeypatch):
    stored = made_up.RELEASED.parent / "format-2"
    monkeypatch.chdir(stored)
    udlens("validate", "--ckpt_path", name, "--run_dir", tmp_path)
    table = compare(name, tmp_path, split="dev")
    assert len(table) >= 2 and (table.difference == 0).all()


def test_a_released_lens_gains_its_layers_when_it_is_scored_again(tmp_path, monkeypatch):
    monkeypatch.chdir(made_up.RELEASED.parent / "format-2")
    run = shutil.copytree("lens", tmp_path / "lens")
    before = compare(run, run)
    udlens("test", "--ckpt_path", run, "--run_dir", run)
    after = compare(run, run)
    assert set(before["at"]) == {"best"} and set(after["at"]) == {"best", "layer"}
    assert after.query("at == 'best'").value.tolist() == before.value.tolist()


def test_trained_runs_differ_by_what_their_summaries_say(tagger, treebank, tmp_path, capsys):
    shorter = shutil.copytree(tagger, tmp_path / "shorter")
    options = [f"--init_from={shorter}", f"--data.treebank={treebank}", "--trainer.max_steps=3"]
    udlens("fit", *options, "--run_dir", tmp_path / "later")
    table = compare(tagger, tmp_path / "later").set_index("measure")
    gap = summary(tmp_path / "later")["test/upos"] - summary(tagger)["test/upos"]
    assert gap != 0 and table.difference["upos"] == pytest.approx(gap)
    other = write_conllu(tmp_path / "other/test.conllu", load_treebank(treebank).dev)
    udlens("test", f"--ckpt_path={tagger}", f"--data.treebank={other}", "--run_dir", tmp_path / "x")
    assert "different test sentences" in refusal(capsys, "compare", tagger, tmp_path / "x")


def test_pairs_that_share_a_sentence_are_one_piece_of_evidence():
    def judged(right):
        rows = [
            {"phenomenon": "pq"[n % 2], "sentence_good": f"good {n // 10}", "right": right(n)}
            | {"sentence_bad": f"bad {n}"}
            for n in range(40)
        ]
        return Judgement(pd.DataFrame(rows), None, None)

    table = compare(judged(lambda n: 0), judged(lambda n: int(n < 30))).set_index("target")
    assert table.index.tolist() == ["all", "p", "q"] and (table.difference == 0.75).all()
    assert 2 / 2**3 <= table.p_value["all"] < 0.3
    with pytest.raises(UdlensError, match="no scores by sentence"):
        compare(judged(int), pd.DataFrame())


def judge_run(path, model, seed):
    right = np.random.default_rng(len(model)).binomial(1, 0.7, 60).tolist()
    rows = [
        {"phenomenon": "p", "sentence_good": f"good {n}", "sentence_bad": f"bad {n}", "right": own}
        | {"margin": own - 0.5}
        for n, own in enumerate(right)
    ]
    info, figures = {"task": "judge", "method": "judge"}, {"judge/accuracy": np.mean(right)}
    settings = {"data.embeddings": model, "seed_everything": seed}
    return made_up.folder(path, "continuous", info, figures, (), {"pairs.csv": rows}, settings)


def test_repeats_of_one_result_are_no_seeds(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("a", "bb"):
        right = rng.binomial(WORDS, 0.7).tolist()
        for seed in (1, 2, 3):
            judge_run(tmp_path / "judge" / name / str(seed), name, seed)
            run = parser(tmp_path / "parser" / name / str(seed), right, seed, len(name))
            shutil.copy(run.parent / "1/summary.json", tmp_path / "summary.json")
            shutil.copy(tmp_path / "summary.json", run)
    for kind in (tmp_path / "judge", tmp_path / "parser"):
        a, b = (sorted((kind / name).iterdir()) for name in ("a", "bb"))
        once = compare(a[0], b[0])
        assert set(once.interval_over) == {"sentences"}
        for given in ([kind], [kind / "a", kind / "bb"], [*a, *b], [a, b]):
            pd.testing.assert_frame_equal(compare(*given), once)
        assert [*map(len, seed_groups(read_results([kind]).runs))] == [1, 1]


def test_a_list_of_other_settings_is_refused_and_not_averaged(tmp_path):
    rng = np.random.default_rng(0)
    a, b, again = (
        parser(tmp_path / str(n), rng.binomial(WORDS, 0.7).tolist(), seed, beta)
        for n, (seed, beta) in enumerate([(1, 0.1), (2, 0.2), (1, 0.1)])
    )
    for seeds in ([a, b], [tmp_path], read_results([a, b]).runs):
        with pytest.raises(UdlensError, match=r"differ in model\.beta"):
            compare(seeds, a)
    with pytest.raises(UdlensError, match="not by their seed"):
        compare([a, again], b)
    first, second = (
        Judgement(pd.read_csv(judge_run(tmp_path / m, m, 1) / "tables/pairs.csv"), None, None)
        for m in ("a", "bb")
    )
    assert compare([first, first, first], [second, second]).seeds.tolist() == [1]
    with pytest.raises(UdlensError, match="not by their seed"):
        compare([first, second], first)


def test_the_warnings_that_runs_kept_stand_under_their_comparison(tmp_path, capsys):
    for name, kept in (("a", ["Shared."]), ("b", ["Shared.", "Of b alone."]), ("c", None)):
        run = RunFolder(parser(tmp_path / name, WORDS.tolist(), beta=ord(name)))
        run.update("info", {"warnings": kept} if kept else {})
    udlens("compare", tmp_path)
    assert capsys.readouterr().err.splitlines() == [
        f"Warning: In {tmp_path / 'a'}, {tmp_path / 'b'}: Shared.",
        f"Warning: In {tmp_path / 'b'}: Of b alone.",
    ]


def test_an_analysis_keeps_runs_apart_only_by_options_that_change_a_figure(tmp_path):
    variants = [{"plane.enabled": False}, {"plane.enabled": True}]
    variants += [{"plane.enabled": True, "plane.tighten": True}]
    variants += [{"probes.enabled": True, "probes.train_words": 5}]
    for seed, settings in enumerate(variants):
        made_up.parser(tmp_path / str(seed), seed=seed, settings=settings)
    groups = seed_groups(read_results([tmp_path]).runs)
    assert [[run.name for run in group] for group in groups] == [["0", "1"], ["2"], ["3"]]
    defaults = {
        f"{name}.{option}": list(own.default) if isinstance(own.default, tuple) else own.default
        for name in ("plane", "probes", "transfer")
        for option, own in inspect.signature(SECTIONS["parser"][name]).parameters.items()
    }
    assert defaults == USUAL_ANALYSES
