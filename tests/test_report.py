"""What the report computes and says, and the files that it exports."""

import csv
import math
import os
import shutil
import subprocess
from xml.etree import ElementTree

import made_up_runs as made_up
import numpy as np
import pytest
from helpers import COMMAND, refusal, udlens
from made_up_runs import HOSTILE, RELEASED
from scipy import stats

from udlens.figures import style
from udlens.figures.plotting import plot
from udlens.figures.vector import javascript
from udlens.figures.vega import specification
from udlens.report import latex, page
from udlens.report.cells import spread_cell
from udlens.report.detail import Detail
from udlens.report.export import Names
from udlens.report.images import images
from udlens.report.opening import cautions, findings
from udlens.report.writing import sections
from udlens.results import read_results
from udlens.results.measures import SCORE, measure
from udlens.storage.runs import write_table


def views(*folders, correct=True):
    return sections(read_results(folders, correct).runs)


def blocks(*folders, correct=True):
    found = views(*folders, correct=correct)
    panes = [pane for section in found for pane in section.panes]
    return {block.title: block for owner in (*panes, *found) for block in owner.blocks}


def said(folder):
    return " ".join(text for text, _ in findings(views(folder)))


def column(table, name):
    number = [column.name for column in table.columns].index(name)
    return [row[number] for row in table.rows]


def scored(path, right, method="vib-continuous", dev=0.5, **options):
    table = [{"words": 10, "uas": n, "las": n} for n in right]
    summary = {"test/las": sum(right) / len(right) / 10, "val/las": dev}
    tables = {"test_sentences.csv": table}
    made_up.parser(path, info={"method": method}, summary=summary, tables=tables, **options)


def test_two_unlike_seeds_get_no_wider_an_interval_than_covers_every_score():
    assert spread_cell([0.6, 0.9], SCORE).text == "75.00 ± 75.00"


def test_the_method_table_marks_all_that_are_not_significantly_worse(tmp_path):
    scored(tmp_path / "a1", [9] * 40)
    scored(tmp_path / "a2", [9] * 36 + [8] * 4, seed=2)
    scored(tmp_path / "a2-again", [9] * 36 + [8] * 4, seed=2)
    scored(tmp_path / "lucky-on-test", [10] * 40, dev=0.01, beta=0.5)
    scored(tmp_path / "close", [8] * 3 + [9] * 37, "mlp")
    scored(tmp_path / "worse", [7] * 40, "pca")
    made_up.parser(tmp_path / "lone", discrete=True, summary={"test/las": 0.5})
    assert {row[1].text: (row[3].text, row[3].strong) for row in blocks(tmp_path)["LAS"].rows} == {
        "vib-continuous": ("89.50 ± 7.49", True),
        "mlp": ("89.25", True),
        "pca": ("70.00", False),
        "vib-discrete": ("50.00", False),
    }
    assert "(89.5%) has the best test LAS, but not significantly ahead of mlp (89.2%)" in said(
        tmp_path
    )


def test_the_balance_tables_show_every_setting_and_say_which_they_sum_up(tmp_path):
    forward = {"model.forward_units": 128, "model.backward_units": 0}
    for name, gain in (("Tamil-TTB", 0.010), ("Turkish-IMST", 0.011), ("English-EWT", -0.005)):
        info = {"treebank": name}
        made_up.tagger(tmp_path / f"{name}-1", accuracy=0.89, info=info)
        made_up.tagger(tmp_path / f"{name}-2", 2, accuracy=0.91, info=info)
        made_up.tagger(tmp_path / f"{name}-f", accuracy=0.9 + gain, info=info, settings=forward)
    other = {"model.learning_rate": 0.5}
    made_up.tagger(tmp_path / "A", accuracy=0.3, info={"treebank": "Tamil-TTB"}, settings=other)
    tables = {title[:7]: block for title, block in blocks(tmp_path).items()}
    rows = {row[0].text: [(c.text, c.strong) for c in row[2:]] for row in tables["Table 2"].rows}
    assert rows["agglutinative"] == [("+1.05", True), ("90.00", False)]
    assert rows["fusional"][0] == ("-0.50", False)
    assert "Seeds are" not in tables["Table 2"].caption
    assert "Tamil-TTB with learning rate=0.018" in tables["Table 2"].caption
    for number in (1, 3, 4):
        settings = [cell.text for cell in column(tables[f"Table {number}"], "Settings")]
        assert sorted(settings) == ["learning rate=0.018"] * 3 + ["learning rate=0.5"]


def test_the_trade_off_joins_sweeps_curves_and_annealing_on_an_honest_plane(tmp_path):
    for seed in (1, 2, 3):
        for beta in (0.003, 0.03, 0.3):
            made_up.parser(tmp_path / f"{beta}-{seed}", beta, seed)
    made_up.curve(tmp_path / "curve")
    made_up.annealed(tmp_path / "anneal")
    found = views(tmp_path)
    score, plane = found[0].blocks[0].charts
    lines = {series.style.name: series.points for series in score.series}
    assert {name: len(points) for name, points in lines.items()} == {
        "vib-continuous": 3,
        "vib-curve": 5,
        "anneal": 4,
    }
    seeds = [
        r.summary["val/las_sampled"] for r in read_results([tmp_path]).runs if "0.3-" in r.name
    ]
    point = lines["vib-continuous"][0]
    assert point.y == pytest.approx(np.mean(seeds)) and "β=0.3" in point.label
    assert point.y_interval == pytest.approx(stats.t.interval(0.95, 2, point.y, stats.sem(seeds)))
    spec = specification(plane)
    edge = spec["layer"][0]["data"]["values"]
    assert all(at["y"] == pytest.approx(min(at["x"], made_up.H_Y)) for at in edge)
    assert plane.levels == {"H(Y)": made_up.H_Y}
    assert "upper bound" in spec["encoding"]["x"]["axis"]["title"]
    assert "estimate" in spec["encoding"]["y"]["axis"]["title"][1]
    splits = blocks(tmp_path)["Train and held-out on Hungarian-Szeged"].legend
    assert [style.name.partition(": ")[2] for style in splits] == ["dev", "train", "test"]


def test_a_curve_run_is_ordered_by_rate_and_mapped_along_it(tmp_path):
    rates = (9.0, 1.0, 4.0, 2.0)
    rows = [{"point": n, "beta": n % 3} | made_up.figures(rate, "") for n, rate in enumerate(rates)]
    tables = {"curve.csv": rows}
    for suffix in ("", "_point0", "_point1", "_point2"):
        tables[f"map_tsne_token{suffix}.csv"] = [{"x": 0, "y": len(tables), "upos": "X"}]
    made_up.parser(tmp_path / "run", info={"method": "vib-curve-discrete"}, tables=tables)
    found = blocks(tmp_path)
    assert [p.x for p in found["Trade-off on Hungarian-Szeged"].charts[0].points] == sorted(rates)
    maps = [(chart.title[:4], chart.points[0].y) for chart in found["t-SNE of token tags"].charts]
    assert maps == [("9.00", 2), ("4.00", 4), ("1.00", 3)]
    assert "model.beta" not in [column.name for column in found["Parsers"].columns]


def test_the_opening_names_the_lowest_rate_that_keeps_the_score(tmp_path):
    for beta, rate, score in ((0.001, 50, 0.83), (0.03, 3 * math.log(2), 0.81), (1.0, 1, 0.4)):
        figures = {"val/i_xt": rate, "val/las_sampled": score}
        made_up.parser(tmp_path / str(beta), beta, summary=figures)
    assert "peaks at 83.0%, when tags keep 50.00 nats" in said(tmp_path)
    assert "81.0% with 2.08 nats (3.00 bits) a word (vib-continuous, β=0.03)" in said(tmp_path)


@pytest.mark.parametrize("correct", [True, False])
def test_old_and_new_bounds_never_share_a_curve(tmp_path, correct):
    old = shutil.copytree(RELEASED / "continuous", tmp_path / "old")
    (run,) = read_results([old], correct=False).runs
    for beta in (0.1, 0.2):
        summary = made_up.figures(1 / beta) | {"val/words": 85}
        info = {"treebank": run.treebank}
        made_up.folder(
            tmp_path / str(beta), "continuous", info, summary, settings={"model.beta": beta}
        )
    score, plane = views(tmp_path, correct=correct)[0].blocks[0].charts
    assert sorted(len(series.points) for series in score.series) == [1, 2]
    assert sorted(len(series.points) for series in plane.series) == ([1, 2] if correct else [2])
    assert "vib-continuous (format 1)" in [style.name for style in score.styles]
    (caution,) = cautions(read_results([tmp_path], correct).runs)
    assert ("is corrected" if correct else "too high in old") in caution


def test_runs_on_other_sentences_are_kept_apart_with_a_notice(tmp_path):
    for beta in (0.1, 0.2):
        made_up.parser(tmp_path / f"whole-{beta}", beta)
    made_up.parser(tmp_path / "skipping", 0.3, info={"skipped": 2, "fingerprints": {"val": "x"}})
    (figure,) = (block for title, block in blocks(tmp_path).items() if "Trade-off on" in title)
    assert [point.runs for point in figure.charts[0].points] == [["whole-0.2"], ["whole-0.1"]]
    assert "version 1): skipping" in cautions(read_results([tmp_path]).runs)[0]


def test_other_targets_and_several_treebanks(tmp_path):
    for name, beta, kept in (("feats:Case", 0.1, (0.9, 0.2)), ("upos", 0.1, (0.4, 0.95))):
        summary = {"transfer/feats:Case_kept": kept[0], "transfer/upos_kept": kept[1]}
        summary |= {"transfer/upos": kept[1], "transfer/upos_baseline": 0.25}
        info = {"targets": [name]}
        made_up.parser(tmp_path / name, beta, score=name, info=info, summary=summary)
    several = {"val/upos/A": 0.8, "val/upos/B": 0.7, "val/xpos": 0.6, "val/i_yt/xpos": 1.0}
    languages = [{"tag": 3, "share": 0.5, "owner": "A", "A": 0.95, "B": 0.05}]
    made_up.parser(
        tmp_path / "both",
        score="upos",
        info={"targets": ["upos", "xpos"]},
        summary=several,
        tables={"tag_languages.csv": languages},
    )
    found = blocks(tmp_path)
    (heat,) = found["What tags for one target keep of the others, on Hungarian-Szeged"].charts
    cells = {(heat.y.names[p.y], heat.x.names[p.x]): p.share for p in heat.points}
    assert len(cells) == 4 and cells["feats:Case", "upos"] == 0.2
    assert [c.text for c in found["UPOS accuracy for each treebank"].rows[0]] == [
        "both",
        "80.00",
        "70.00",
    ]
    assert column(found["Scores for each target"], "Score, dev")[1].text == "60.00"
    assert [c.text for c in found["Tags by language"].rows[0]] == ["3", "50.0", "A", "95.0", "5.0"]
    assert "LAS" not in said(tmp_path) and not any("LAS" in title for title in found)


def test_lens_runs_are_overlaid_by_model_and_language(tmp_path):
    made_up.lens(tmp_path / "a", "org/first")
    made_up.lens(tmp_path / "b", "org/second", "Tamil-TTB", peak=4)
    figure = views(tmp_path)[0].blocks[0]
    assert [s.name for s in figure.legend] == ["first on Hungarian-Szeged", "second on Tamil-TTB"]
    assert [len(chart.points) for chart in figure.charts] == [26] * 3
    assert "76.0% at layer 4 of second on Tamil-TTB" in said(tmp_path)
    assert column(blocks(tmp_path)["Top units"], "Unit")[0].text == "49"


def test_a_later_evaluation_joins_its_run_and_foreign_weights_are_named(discrete, tmp_path):
    shutil.copytree(discrete, tmp_path / "own/deep/run")
    udlens("test", "--ckpt_path", discrete, "--config=probes", "--run_dir", tmp_path / "own/later")
    (run,) = read_results([tmp_path / "own", tmp_path / "own/deep"]).runs
    assert {"val/las", "probe/tense"} <= set(run.summary) and run.bounds != "old"
    other = "--data.treebank=generated:isolating:sentences=20"
    udlens("test", "--ckpt_path", discrete, other, "--run_dir", tmp_path / "b/a")
    udlens(
        "fit",
        "--init_from",
        discrete,
        other,
        "--run_dir",
        tmp_path / "b/b",
        "--trainer.max_epochs=1",
    )
    warm, transferred = (row[1].text for row in blocks(tmp_path / "b")["LAS"].rows)
    assert "init_from" in warm and "trained_on UD_Toy-Test" in transferred


def test_real_runs_are_read_whole(tagger, parser, discrete, annealed):
    results = read_results([tagger, parser, discrete, annealed])
    titles = {section.title for section in sections(results.runs)}
    assert {
        "Trade-off",
        "Unit explorer",
        "Tag tree",
        "Tag dictionary",
        "Errors and trees",
    } <= titles
    assert results.notices == [] and cautions(results.runs) == []
    keys = {key for run in results.runs for key in run.summary}
    assert [key for key in keys if not measure(key).definition] == []


def test_matplotlib_draws_the_charts_of_the_report_too(tmp_path):
    kept = {"transfer/upos_kept": 0.9, "transfer/tree_kept": 0.3}
    made_up.parser(tmp_path / "run", bulk=20, summary=kept)
    made_up.tagger(tmp_path / "tagger")
    charts = [c for block in blocks(tmp_path).values() for c in getattr(block, "charts", ())]
    marks = {series.mark: chart for chart in charts for series in chart.series}
    assert set(marks) == {"line", "trace", "cloud", "bars", "cells"}
    figure = plot(list(marks.values()), columns=3)
    figure.savefig(tmp_path / "all.png")
    for axis, chart in zip(figure.axes, marks.values(), strict=False):
        assert axis.has_data() and axis.get_xlabel() == chart.x.measure.axis


def test_damaged_files_cost_a_notice_each(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(page, "PDF_BYTES", 0)
    run = made_up.parser(tmp_path / "run", discrete=True, bulk=20)
    (run / "figures").mkdir()
    damage = {
        "metrics.csv": "epoch,val/las\n1,0.5\n2",
        "tables/errors.csv": "by,group,words\nupos,X,many\n",
        "tables/map_tsne_type.csv": "x,y\n1,2\n",
        "tables/sentences.json": "[{}]",
        "tables/tag_dictionary.json": "{",
        "tables/hierarchy.json": "[1]",
        "tables/activations.json": '{"pdi": [1], "words": [{"word": "a", "percent": []}]}',
        "figures/mine.png": "no picture",
    }
    for name, content in damage.items():
        (run / name).write_text(content)
    udlens("report", run, "--output", tmp_path / "report.html")
    for text in (capsys.readouterr().err, (tmp_path / "report.html").read_text()):
        assert [name for name in damage if f"{name} is left out" not in text] == []


def test_a_copy_that_lost_a_file_or_its_end_gets_a_notice(discrete, tmp_path):
    run = shutil.copytree(discrete, tmp_path / "run")
    cut, lost = ("metrics.csv", "tables/errors.csv"), ("summary.json", "tables/sentences.json")
    for name in cut:
        (run / name).write_text("".join((run / name).read_text().splitlines(True)[:-1]))
    for name in lost:
        (run / name).unlink()
    results = read_results([run])
    sections(results.runs)
    causes = dict(
        notice.removeprefix(f"{run}/").split(" is left out: ") for notice in results.notices
    )
    assert {name: cause[:11] for name, cause in causes.items()} == (
        dict.fromkeys(cut, "it has only") | dict.fromkeys(lost, "it is missi")
    )


def test_captions_and_names_say_what_holds(tmp_path):
    made_up.annealed(tmp_path / "anneal")
    assert "dev chose" not in (found := blocks(tmp_path))["Parsers"].caption
    assert "grew 5 tags, of which dev's words use 4" in said(tmp_path)
    assert len(found["Leaves of the tag tree"].rows) == 4
    assert (
        "010" in "".join(ElementTree.fromstring(found["Tag hierarchy"].draw()).itertext()).split()
    )
    settings = {"model.character_units": 64, "model.mix_bands": True}
    info = {"targets": ["tree", "upos", "feats"]}
    summary = {"transfer/upos_kept": 0.9, "transfer/upos": 0.9}
    made_up.parser(tmp_path / "all", info=info, settings=settings, summary=summary)
    found = blocks(tmp_path)
    assert [cell.text for cell in column(found["LAS"], "Method")] == ["annotator", "anneal"]
    assert "or at the last round if it anneals" in found["Parsers"].caption
    for title in ("What tags for one target keep of the others", "Probe scores by target"):
        caption = found[f"{title}, on Hungarian-Szeged"].caption
        assert "dev" in caption and "Seeds" not in caption
    made_up.parser(tmp_path / "seed", seed=2, info=info, settings=settings, summary=summary)
    assert "Seeds are" in blocks(tmp_path)["Probe scores by target, on Hungarian-Szeged"].caption


def test_a_legend_has_what_tells_runs_apart_and_exports_keep_names_whole(tmp_path):
    model = "/checkpoints/of/the/whole/group/a-model-with-a-long-name-of-its-own"
    for number in range(3):
        settings = {f"model.{key}": number for key in ("dropout", "lstm_units", "learning_rate")}
        settings["data.embeddings"] = f"{model}-{number // 2}"
        made_up.parser(tmp_path / f"trial-{number}", settings=settings)
    found = blocks(tmp_path)
    assert [style.name for style in found["Trade-off on Hungarian-Szeged"].legend] == [
        f"embeddings=a-model-with-a-long-name-of-its-own-{n // 2}, dropout={n}" for n in range(3)
    ]
    made_up.lens(tmp_path / "a", f"{model}-1"), made_up.lens(tmp_path / "b", f"{model}-2")
    assert f"{model}-2" in latex.tabular(blocks(tmp_path)["Lens runs"]).replace(r"\penalty99{}", "")
    title = "A figure with a long title, " * 4 + "தமிழ் ő"
    assert Names()(title) == "a-figure-with-a-long-title-" * 4 + "தமிழ்-o"
    longest = Names()("த" * 300 + ": the chart")
    assert len(longest.encode()) < 210 and longest.endswith("the-chart")


def test_a_line_goes_by_its_language_and_never_by_another_runs_name(tmp_path):
    names = ["Italian-PoSTWITA", "Tamil-TTB"]
    for number, name in enumerate(names):
        made_up.lens(tmp_path / f"six/trial-{number}", "bert-base-multilingual-cased", name)
    assert [style.name for style in views(tmp_path / "six")[0].blocks[0].legend] == names
    made_up.tagger(tmp_path / "demo/tagger")
    made_up.lens(tmp_path / "demo/lens", "demo/tagger")
    figure = views(tmp_path / "demo")[0].blocks[0]
    assert [style.name for style in figure.legend] == ["tagger (run lens)"]
    assert images(figure)[0].credit.startswith("Model: a character-level tagger. Data: Hungarian")


def test_a_curve_run_says_where_it_is_quoted_and_its_points_go_by_rate(tmp_path):
    made_up.curve(tmp_path / "curve")
    made_up.parser(tmp_path / "other", summary={"val/las": 0.1})
    found = blocks(tmp_path)
    (line, _), text = found["Trade-off on Hungarian-Szeged"].charts[0].series, said(tmp_path)
    assert [point.label for point in line.points] == [f"rate {n} of 5, curve" for n in range(1, 6)]
    assert "from tags with no noise, at its highest rate" in text
    assert "vib-curve, β" not in text
    for title in ("Parsers", "LAS", "Learning curves: parsers on Hungarian-Szeged"):
        assert "highest" in found[title].caption


def test_a_run_that_was_validated_once_is_named(tmp_path):
    made_up.parser(tmp_path / "often")
    write_table(
        made_up.parser(tmp_path / "once", 1) / "metrics.csv", [{"epoch": 1, "val/las": 0.5}]
    )
    figure = blocks(tmp_path)["Learning curves: parsers on Hungarian-Szeged"]
    assert figure.caption_of(figure.charts[:1]).endswith("once, and so with no line: once.")
    assert not any("Learning" in title for title in blocks(tmp_path / "once"))


def test_under_a_limit_on_addresses_there_is_a_page_or_one_line(tmp_path):
    def report(*options, **environment):
        command = ["sh", "-c", 'ulimit -v 8000000; exec "$@"', "-", *COMMAND, "report", "run"]
        own = {"cwd": tmp_path, "env": os.environ | environment, "stderr": subprocess.PIPE}
        return subprocess.run([*command, *options], text=True, **own)

    made_up.parser(tmp_path / "run")
    javascript.__wrapped__()
    for result in (report(UDLENS_CACHE=str(tmp_path / "new")), report("--export=paper")):
        assert result.returncode == 2 and result.stderr.count("\n") == 1
        assert "ulimit -v is 8000000" in result.stderr
    assert "What was found" in (tmp_path / "report.html").read_text()


def test_wrong_destinations_are_refused(tmp_path, capsys):
    assert "no run under" in refusal(capsys, "report", tmp_path)
    assert "--export" in refusal(capsys, "report", RELEASED, "--output", tmp_path / "x.pdf")
    assert "is a file" in refusal(capsys, "report", RELEASED, "--export", RELEASED / "input.conllu")
    assert list(tmp_path.iterdir()) == []


def test_a_large_report_thins_its_bulk_and_says_so(tmp_path):
    made_up.sweep(tmp_path, 3, bulk=1400)
    found = sections(read_results([tmp_path]).runs, Detail.for_page(200))
    shown = {b.title: b for section in found for pane in section.panes for b in pane.blocks}
    assert "168 of 1,400 dots" in shown["Maps of tags"].caption
    assert len(shown["Maps of tags"].charts[0].points) == 168
    assert "7 of 60 words" in shown["Every unit along a word"].caption


def test_exports_come_in_pairs_and_keep_text_as_text(exported):
    stems = {
        suffix: {file.with_suffix("") for file in exported.rglob(f"*{suffix}")}
        for suffix in (".csv", ".tex", ".pdf", ".svg")
    }
    assert stems[".pdf"] == stems[".svg"] and len(stems[".pdf"]) > 10
    assert stems[".csv"] ^ stems[".tex"] == {exported / "runs", exported / "tables"}
    for stem in stems[".pdf"]:
        content = stem.with_suffix(".pdf").read_bytes()
        assert b"/Type3" not in content and b"/FontFile2" in content
        tags = {element.tag for element in ElementTree.parse(stem.with_suffix(".svg")).iter()}
        assert not any("script" in tag for tag in tags)
    tree = ElementTree.parse(exported / "tag-tree/anneal/tag-hierarchy.svg")
    assert HOSTILE[:30] in "".join(tree.getroot().itertext())
    with (exported / "parsers.csv").open(encoding="utf-8") as file:
        row = next(csv.DictReader(file))
    assert row["Run"] == "'=1+1 & 50%_" and row["model.lstm_units"] == "8"
    assert float(row["Rate, dev (bits a word)"]) == pytest.approx(1)
    with (exported / "each-run/1-1-50/results.csv").open(encoding="utf-8") as file:
        (rate,) = (row for row in csv.DictReader(file) if row["Key"] == "i_xt")
    assert float(rate["Dev (bits a word)"]) == pytest.approx(1)


def test_text_in_figures_and_tables_stays_text(monkeypatch, tmp_path):
    assert style.literal("$a_b$") == ("$a_b$", {"fontfamily": ["DejaVu Sans"], "parse_math": False})
    monkeypatch.setattr(style, "_family_for", lambda character: None)
    assert style.literal("கⲁ")[0] == "‹ka›‹alfa›"
    write_table(tmp_path / "t.csv", [{"word": "=1+1", "value": -1.5}])
    assert (tmp_path / "t.csv").read_text() == "word,value\n'=1+1,-1.5\n"
