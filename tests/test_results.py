"""Run folders as one table: which folders make a run, and what is said of old and damaged ones."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import made_up_runs as made_up
import pytest
from made_up_runs import RELEASED
from test_docs import python_in

import udlens
from udlens.entropy import tree_model
from udlens.results import read_results
from udlens.results.comparison import labels, natural_order, seed_groups, setting_text
from udlens.results.measures import each_epoch_keys, heading, measure, with_bits
from udlens.storage.runs import read_yaml
from udlens.treebank import load_treebank
from udlens.treebank.vocabulary import Vocabulary


def stored(run, name="summary.json"):
    return json.loads((run / name).read_text())


def test_released_runs_are_rows_with_a_corrected_i_yt():
    table = udlens.load_runs(RELEASED).set_index("run")
    assert len(table) == 8 and table.finished.sum() == 4
    assert table.loc["tagger", "val/upos"] == stored(RELEASED / "tagger")["val/upos"]
    treebank = load_treebank(table.loc["continuous", "data.treebank"])
    model = tree_model(treebank.train, Vocabulary.of(treebank.train).relations)
    for name in ("continuous", "discrete", "annealed"):
        old, row = stored(RELEASED / name), table.loc[name]
        for split, sentences in (("val", treebank.dev), ("test", treebank.test)):
            entropy = model.loss(sentences).sum() / old[f"{split}/words"]
            assert row[f"{split}/h_y"] == pytest.approx(entropy) and entropy < old[f"{split}/h_y"]
            expected = max(0, entropy - old[f"{split}/h_y_given_t"])
            assert row[f"{split}/i_yt"] == pytest.approx(expected)
        assert row["bounds"] == "corrected" and row["val/i_yt"] <= row["val/i_xt"]
    assert "val/i_yt_old" not in table
    assert table.loc[["annealed", "continuous"], "model.beta"].isna().tolist() == [True, False]


@pytest.mark.parametrize("now", ["/moved/away", "generated:isolating:sentences=60", "Tamil-TTB"])
def test_an_old_i_yt_is_marked_where_its_data_is_gone_or_has_changed(tmp_path, now):
    run = shutil.copytree(RELEASED / "annealed", tmp_path / "run")
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config.replace(stored(run, "run.json")["treebank"], now))
    (found,) = read_results([run]).runs
    assert found.bounds == "old" and found.summary["val/i_yt_old"] == stored(run)["val/i_yt"]
    assert not any("val/i_yt" in row or "val/h_y" in row for row in [found.summary, *found.history])


def test_two_runs_with_one_id_are_two_rows_and_an_evaluation_joins_its_own(tmp_path):
    same = {"id": "x", "weights": "x@30"}
    for name, beta in (("a", 0.1), ("b", 0.2)):
        made_up.parser(tmp_path / name, beta, info=same, summary={"val/las": beta})
    later = same | {"evaluation": True}
    made_up.parser(
        tmp_path / "b-later", 0.2, info=later, summary={"val/las": 0.2, "probe/tense": 1}
    )
    made_up.parser(tmp_path / "b-at-rate", 0.2, info=later | {"rate": 2}, summary={"val/las": 0.1})
    made_up.parser(tmp_path / "b-short", 0.2, info=later, summary={"val/las": 0.9, "val/words": 9})
    table = udlens.load_runs(tmp_path).fillna(0)
    assert table[["run", "model.beta", "val/las", "probe/tense"]].values.tolist() == [
        ["a", 0.1, 0.1, 0],
        ["b", 0.2, 0.2, 1],
        ["b-at-rate", 0.2, 0.1, 0],
        ["b-short", 0.2, 0.9, 0],
    ]


def test_runs_that_skipped_different_sentences_are_no_seeds_of_each_other(tmp_path):
    for seed, skipped in ((1, 0), (2, 0), (3, 4)):
        made_up.parser(tmp_path / str(seed), seed=seed, info={"skipped": skipped})
    assert [len(group) for group in seed_groups(read_results([tmp_path]).runs)] == [2, 1]
    assert udlens.load_runs(tmp_path).data.nunique() == 2


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("run.json", '{"format_version": 1, "task": "par'),
        ("run.json", "[]"),
        ("run.json", '{"format_version": 1}'),
        ("run.json", '{"format_version": 99}'),
        ("run.json", None),
        ("summary.json", ""),
        ("summary.json", "[1]"),
        ("config.yaml", "model: [1"),
        ("config.yaml", "model: 1"),
        ("config.yaml", None),
    ],
)
def test_a_damaged_folder_is_skipped_with_a_notice(tmp_path, file, content):
    made_up.parser(tmp_path / "whole")
    damaged = made_up.parser(tmp_path / "damaged") / file
    damaged.unlink() if content is None else damaged.write_text(content)
    (tmp_path / "run.json").write_text("another tool's")
    results = read_results([tmp_path])
    assert [run.name for run in results.runs] == ["whole"]
    assert len(results.notices) == 1 and "damaged is skipped" in results.notices[0]
    with pytest.raises(udlens.UdlensError, match="damaged is skipped"):
        read_results([damaged.parent])


def test_rows_logged_between_validations_leave_the_history_whole(tmp_path):
    rows = [{"step": 5, "lr-AdamW": 0.1}, {"epoch": 1, "step": 9, "val/las": 0.5}]
    (run,) = read_results([made_up.folder(tmp_path / "a", "continuous", history=rows)]).runs
    assert run.history == rows[1:] and not run.faults


def test_runs_are_named_by_what_differs_and_ordered_by_number(tmp_path):
    made_up.parser(tmp_path / "beta-0.2", 0.2)
    made_up.parser(tmp_path / "beta-0.03", 0.03)
    made_up.parser(tmp_path / "beta-1e-05", 1e-5, discrete=True)
    runs = read_results([tmp_path]).runs
    assert labels(runs) == ["vib-discrete", "vib-continuous, β=0.03", "vib-continuous, β=0.2"]
    assert sorted(["t10", "T9", "t"], key=natural_order) == ["t", "T9", "t10"]


def test_a_name_gives_the_settings_that_tell_runs_apart_and_counts_the_rest(tmp_path):
    others = {f"model.option_{letter}": 0 for letter in "abcde"}
    for name, beta, changed in ("a", 0.1, ""), ("b", 0.1, "de"), ("c", 0.2, "abc"):
        settings = others | {f"model.option_{letter}": 1 for letter in changed}
        made_up.parser(tmp_path / name, beta, settings=settings)
    assert labels(read_results([tmp_path]).runs) == [
        "β=0.1, option d=0, and 4 more",
        "β=0.1, option d=1, and 4 more",
        "β=0.2, option d=0, and 4 more",
    ]


def test_layers_and_bands_read_as_ranges():
    assert setting_text([5, 6, 7, 8, 9]) == "5–9"
    assert setting_text([5, 7, 9]) == "5+7+9"
    assert setting_text([[0, 1, 2], [3]]) == "0–2/3"
    assert setting_text([[0, 1], [2, 3]]) == "0+1/2+3"


def test_every_released_key_has_a_name_and_a_definition():
    keys = {key for file in RELEASED.glob("*/summary.json") for key in stored(file.parent)}
    assert [key for key in keys if not measure(key).definition] == []
    assert heading("val/feats:Case_sampled") == "Sampled Case accuracy, dev"
    assert heading("test/las/Tamil-TTB") == "LAS (Tamil-TTB), test"


def test_the_terminal_and_the_bits_take_whole_measures_only():
    assert each_epoch_keys() == ["val/i_xt", "val/i_yt", "pdi/mass_excess", "anneal/k"]
    assert measure("test/i_yt").headline and measure("probe/upos_retained").headline
    assert not (measure("val/i_yt/upos").headline or measure("probe/upos_retained_mean").headline)
    row = with_bits({"i_xt": math.log(2), "i_yt/upos": 1.0, "h_y": 2.0})
    assert list(row) == ["i_xt", "i_xt_bits", "i_yt/upos", "h_y"] and row["i_xt_bits"] == 1


def test_our_sweeps_seek_what_the_registry_calls_better():
    files = (Path(__file__).parents[1] / "configs" / "sweeps").glob("*.yaml")
    metrics = [metric for file in files if (metric := read_yaml(file).get("metric"))]
    assert metrics and all(measure(m["name"]).goal == m["goal"] for m in metrics)


def test_the_report_needs_no_torch(tmp_path):
    made_up.tagger(tmp_path / "runs" / "a")
    code = (
        "import sys; from udlens.report import page, write_report; page.PDF_BYTES = 0; "
        "write_report(['runs'], 'a.html'); assert not {'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


def test_the_notebook_lines_of_the_docs(tmp_path, monkeypatch, capsys):
    made_up.parser(tmp_path / "runs/a", summary={"val/las": 0.625})
    monkeypatch.chdir(tmp_path)
    exec(python_in("report.md"))
    assert "0.625" in capsys.readouterr().out


def test_pandas_is_imported_only_for_the_table():
    code = (
        "import sys, udlens; load = udlens.load_runs; assert 'pandas' not in sys.modules; "
        "assert len(load(sys.argv[1], correct=False)) == 8 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, RELEASED], check=True)
