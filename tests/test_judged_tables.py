"""Languages, breakdowns and baselines, against sums by hand; and the test of margins."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from architectures import saved, tiny_model, tokenizer
from helpers import udlens
from scipy import stats

from callbacks.wandb_logger import without_text
from datamodules.pairs import JudgeDataModule
from udlens import UdlensError
from udlens.figures.grids import series_pairs_charts
from udlens.lens import Judgement, compare, judge
from udlens.pairs import scores
from udlens.stats.intervals import mean_share_interval, share_interval

SIZES = {("French", "x"): 12, ("French", "y"): 3, ("Russian", "x"): 5, ("Russian", "all"): 8}


def stimuli():
    rng, rows = np.random.default_rng(0), []
    for (language, phenomenon), size in SIZES.items():
        for n in range(size):
            good, bad = ("".join(rng.choice([*"abcdefgh"], rng.integers(3, 5))) for _ in "gb")
            row = {"language": language, "phenomenon": phenomenon, "good": good, "bad": bad}
            row |= {"Condition": ["a", "b", None][n % 3], "target": f"word{n % 2}", "right": n}
            row |= {
                "blind_frequency": n % 3 - 1,
                "blind_ngram": 1 if language == "French" else None,
            }
            rows.append(row | {"distance": n + 1 if phenomenon == "x" else None})
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def model():
    return tiny_model("gpt2", "AutoModelForCausalLM")


@pytest.fixture(scope="module")
def found(model):
    return judge(model, stimuli(), tokenizer=tokenizer(), by=["condition", "target"], layers="all")


def pooled(table, column="accuracy"):
    return table.pairs.sum(), pytest.approx((table[column] * table.pairs).sum() / table.pairs.sum())


def test_a_sum_by_hand_over_any_table_is_the_true_figure(found):
    truth = sum(SIZES.values()), found.pairs.right.mean()
    assert truth == pooled(found.phenomena)
    assert truth == pooled(found.languages)
    top = found.pair_layers.query("layer == layer.max()")
    splits = dict(list(found.breakdown.groupby("by")))
    assert set(splits) == {"distance", "pieces", "Condition", "target", "Condition × target"}
    for table in (top, *splits.values()):
        totals = (table[["language", "phenomenon"]] == "all").sum(axis=1)
        assert [truth] * 3 == [pooled(table[totals == n]) for n in range(3)]


def test_the_grid_and_the_means_over_phenomena(found):
    cells = found.pairs.pivot_table("right", "language", "phenomenon")
    assert found.grid.loc["Russian", "all (so named)"] == cells.loc["Russian", "all"]
    assert found.grid[["x", "y"]].equals(cells[["x", "y"]])
    assert found.languages.accuracy_macro.tolist() == pytest.approx(cells.mean(axis=1).tolist())
    assert found.accuracy_macro == pytest.approx(np.nanmean(cells))
    titles = [axis.get_title() for axis in found.plot().axes]
    assert titles == ["By language", "By phenomenon", "By distance"]
    grid = found.plot_grid().axes[0]
    across, down = ([t.get_text() for t in a.get_ticklabels()] for a in (grid.xaxis, grid.yaxis))
    texts = [(text.get_position(), text.get_text()) for text in grid.texts]
    shown = {(across[x], down[y].split()[0]): text for (x, y), text in texts}
    assert shown == {key: f"{100 * cells.loc[key]:.1f}\nn = {n}" for key, n in SIZES.items()}
    assert len(found.plot_breakdown().axes) == 3


def test_a_series_keeps_languages_apart(found):
    rows = found.pair_layers.assign(step=1).to_dict("records")
    titles = {chart.title for chart in series_pairs_charts(rows)}
    assert {"all", "French", "Russian", "French x", "Russian x"} <= titles


def test_a_users_columns(found, model):
    assert found.pairs.given_right.tolist() == stimuli().right.tolist()
    rows = found.breakdown.query("language == 'all' and by == 'Condition'").set_index("group")
    by_hand = found.pairs.fillna({"Condition": "(blank)"}).groupby("Condition").right.mean()
    assert rows.accuracy.to_dict() == pytest.approx(by_hand.to_dict())
    for table in (found.pairs, found.breakdown):
        assert "word1" not in str(without_text(table.astype(object).to_dict("records")))
    with pytest.raises(UdlensError, match=r"by names 'list', .* choose from .*Condition"):
        judge(model, stimuli(), tokenizer=tokenizer(), by="list")


def test_baselines_are_on_the_judged_pairs_and_a_tie_is_half_right(model):
    given = [("ab", "abc", 1), ("ab", "ac", 0), ("abc", "b", 0), ("a", "cc", 2), ("aé", "aè", -9)]
    table = pd.DataFrame(given, columns=["good", "bad", "blind_frequency"])
    table["blind_ngram"] = [1, None, 1, 1, 1]
    result = judge(model, table, tokenizer=tokenizer())
    for rows in (result.phenomena, result.languages):
        assert rows.filter(like="blind").to_dict("records") == [
            {"accuracy_blind_frequency": 3 / 4, "accuracy_blind_pieces": 2.5 / 4}
        ]
    assert "language" not in {*result.phenomena, *result.breakdown, *result.pairs}
    assert result.grid is None


def test_a_language_that_cannot_be_judged_is_in_no_mean(found, model):
    unknown = pd.DataFrame([{"language": "Thai", "phenomenon": "x", "good": "ก", "bad": "ข"}])
    result = judge(model, pd.concat([stimuli(), unknown]), tokenizer=tokenizer())
    assert result.languages.unjudged.tolist() == [0, 0, 1]
    assert result.accuracy_macro == found.accuracy_macro
    assert result.grid.loc["Thai"].isna().all()
    assert len(result.plot_grid().axes[0].patches) == len(SIZES)


def test_pairs_are_chosen_in_a_notebook(model):
    result = judge(model, stimuli(), tokenizer=tokenizer(), phenomena=["x"], min_distance=5)
    assert result.phenomena.pairs.tolist() == [8, 1]


def verdict(number, margin, **about):
    row = {"phenomenon": "p", "sentence_good": f"good {number}", "sentence_bad": f"bad {number}"}
    return (
        row
        | {"margin": margin, "right": int(margin > 0), "pieces_good": 1, "pieces_bad": 1}
        | about
    )


def test_a_value_that_lists_several_counts_for_each():
    values = [("Fem", 1), ("Fem", 1), ("Fem", 1), ("Masc", 1), ("Masc,Fem", -1), ("Fem,Masc", -1)]
    rows = [verdict(n, margin, value_good=value) for n, (value, margin) in enumerate(values)]
    assert scores.overall(rows)["accuracy_balanced"] == pytest.approx((3 / 5 + 1 / 3) / 2)
    assert "accuracy_balanced" not in scores.overall(rows[4:])
    groups = [(r["group"], r["pairs"]) for r in scores.breakdown_rows(rows) if r["by"] == "value"]
    assert groups == [("Fem", 3), ("Fem,Masc", 2), ("Masc", 1)]


def test_a_column_that_is_numbers_in_one_file_and_text_in_another():
    rows = [verdict(n, 1, list=cell) for n, cell in enumerate([10, "10", "b", 9, "9", "", 0.5])]
    found = [(r["group"], r["pairs"]) for r in scores.breakdown_rows(rows, ["list"])]
    assert found[1:6] == [("0.5", 1), ("9", 2), ("10", 2), ("b", 1), ("(blank)", 1)]


def test_categories_are_drawn(model):
    given = stimuli().assign(category=lambda table: table.phenomenon == "x")
    figure = judge(model, given, tokenizer=tokenizer(), by="category").plot()
    assert "By category" in [axis.get_title() for axis in figure.axes]


def test_one_language_is_the_same_data_as_before_it_was_named(tmp_path):
    stimuli()[:15].to_csv(tmp_path / "named.csv", index=False)
    stimuli()[:15].drop(columns="language").to_csv(tmp_path / "plain.csv", index=False)
    named, plain = (JudgeDataModule(str(file)).fingerprints() for file in tmp_path.glob("*.csv"))
    assert named == plain


@pytest.mark.parametrize(
    "sizes, shares, shared",
    [([200, 200, 3], [0.99, 0.99, 0.5], False), ([60] * 4, [0.5, 0.6, 0.7, 0.8], True)],
)
def test_the_interval_of_a_mean_over_phenomena_covers_it(sizes, shares, shared):
    rng, groups = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    sentences = np.concatenate([*map(np.arange, sizes)]) if shared else np.arange(sum(sizes))
    covered = []
    for _ in range(200):
        hits = rng.random(sum(sizes))[sentences] < np.array(shares)[groups]
        _, (low, high) = mean_share_interval(hits * 1, groups.tolist(), sentences.tolist())
        covered.append(low <= np.mean(shares) <= high)
    assert np.mean(covered) >= 0.93


def test_the_mean_of_one_phenomenon_has_its_interval():
    hits = np.array([1] * 17 + [0] * 3)
    _, ends = mean_share_interval(hits, ["p"] * 20, range(20))
    assert ends == pytest.approx(share_interval(hits, np.ones(20)))


def judgement(margins, **columns):
    rows = [verdict(n, margin) for n, margin in enumerate(margins)]
    return Judgement(pd.DataFrame(rows).assign(**columns), None, None)


def test_margins_are_compared_as_students_paired_test_does():
    rng = np.random.default_rng(0)
    first = rng.normal(3, 2, 1000)
    second, languages = first + rng.normal(0.05, 1, 1000), np.repeat(["French", "Russian"], 500)
    sides = (judgement(margins, language=languages) for margins in (first, second))
    table = compare(*sides, measure="margin").set_index(["language", "target"])
    for name, own in (("all", slice(None)), ("French", slice(500)), ("Russian", slice(500, None))):
        row, oracle = table.loc[name, "all"], stats.ttest_rel(second[own], first[own])
        ends = row.difference_low, row.difference_high
        assert ends == pytest.approx(oracle.confidence_interval(), abs=0.002)
        assert row.p_value == pytest.approx(oracle.pvalue, abs=0.02)
        assert row.value == pytest.approx(second[own].mean())


def test_a_decoders_margins_are_not_compared_with_a_masked_models():
    sides = [replace(judgement([1.0, 2, -1]), scoring=way) for way in ("left to right", "masked")]
    with pytest.raises(UdlensError, match="judgement 2 has a masked .* not on one scale"):
        compare(*sides, measure="margin")
    assert compare(*sides).difference.tolist() == [0]


def test_a_released_run_has_a_files_name_in_place_of_a_language():
    margins, languages = np.arange(-3.0, 5), ["fr", "ru"] * 4
    released = judgement(margins, phenomenon=["fr p", "ru p"] * 3 + ["fr p", "q"])
    later = judgement(margins + 1, language=languages, phenomenon=[*"pppppppq"])
    table = compare(released, later, measure="margin")
    assert table.set_index("target").difference.to_dict() == {"all": 1, "fr p": 1, "ru p": 1}
    with pytest.raises(UdlensError, match="other pairs under fr p"):
        compare(released, judgement(margins, language=languages[::-1]))


def test_a_series_gives_the_pairs_their_own_options(tmp_path):
    for step, width in ((1, 16), (2, 8)):
        made = tiny_model("gpt2", "AutoModelForCausalLM", n_inner=width)
        saved(made, tmp_path / "model" / f"checkpoint-{step}")
    stimuli().to_csv(file := tmp_path / "pairs.csv", index=False)
    given = ["--pairs", file, "--data.phenomena=x", "--model.no_start_token=true"]
    udlens("series", tmp_path / "model", *given, "--run_dir", out := tmp_path / "series")
    table = pd.read_csv(out / "tables" / "series_pairs.csv").query("phenomenon == 'x'")
    assert table.groupby("language").pairs.max().to_dict() == {"French": 12, "Russian": 5}
    assert "no start token" in (out / "step-2" / "pairs" / "run.json").read_text()


def test_a_run_on_several_languages(found, model, tmp_path, capsys):
    folder, runs = saved(model, tmp_path / "model"), [tmp_path / "runs" / name for name in "ab"]
    stimuli().to_csv(file := tmp_path / "pairs.csv", index=False)
    for run, more in zip(runs, ("--by=Condition", "--no_start_token"), strict=True):
        udlens("judge", folder, "--pairs", file, "--layers", "1", more, "--run_dir", run)
    assert "judge/accuracy_blind_frequency/Russian" in capsys.readouterr().out
    summary = json.loads((runs[0] / "summary.json").read_text())
    assert summary["judge/accuracy/Russian/x"] == found.grid.loc["Russian", "x"]
    assert summary["judge/accuracy_macro"] == pytest.approx(found.accuracy_macro)
    assert summary["judge/accuracy_macro_languages"] == pytest.approx(
        found.languages.accuracy.mean()
    )
    assert {f.stem for f in (runs[0] / "figures").iterdir()} == {"judgements", "grid", "breakdown"}
    table = compare(*runs, measure="margin").query("language == 'Russian' and target == 'x'")
    by_layer = found.pair_layers.query("result == 'Russian x' and layer == 1")
    expected = [*found.phenomena.query("language == 'Russian'").margin[:1], *by_layer.margin]
    assert table.first_value.tolist() == pytest.approx(expected, abs=1e-4)
    udlens("compare", *runs, "--measure", "margin")
    assert "Russian x: margin" in capsys.readouterr().out
    udlens("report", *runs, "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Language against phenomenon" in page
    assert "Accuracy, Russian x" in page
