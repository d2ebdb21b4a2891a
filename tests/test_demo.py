"""The demo from end to end: its figures are possible, and each has one value wherever it stands."""

import csv
import re
from pathlib import Path

import agreeing
import drawing
import pandas as pd
import pytest
from helpers import refusal, summary, udlens, wandb_records, write_conllu

from udlens import UdlensError, load_runs
from udlens.figures import first_result
from udlens.report.blocks import Figure
from udlens.report.writing import sections
from udlens.results import read_results
from udlens.results.measures import heading, measure
from udlens.runtime.language_model import LanguageModel

RUNS = ("tagger", "curve", "anneal")


@pytest.fixture(scope="module")
def demo(once):
    def fill(folder):
        with drawing.rendered(True):
            udlens("demo", "--quick", "--run_dir", folder)
            udlens(
                "report", folder, "--output", folder / "again.html", "--export", folder / "paper"
            )

    return once("demo", fill)


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def assert_as_in(results, found, least):
    """`found` maps a summary's keys to values, and must have `least` among them."""
    shared = {key: float(v) for key, v in found.items() if key in results and v not in ("", None)}
    assert shared == pytest.approx({key: results[key] for key in shared}, abs=2e-5)
    assert set(least) <= set(shared)


def test_its_figures_are_possible(demo):
    points = pd.read_csv(demo / "curve" / "tables" / "curve.csv").to_dict("records")
    for run in ("curve", "anneal"):
        results = summary(demo / run)
        points.append({key: results[f"test/{key}"] for key in ("i_xt", "i_yt", "h_y")})
    assert len(points) == 6
    for point in points:
        assert 0 <= point["i_yt"] <= min(point["h_y"], point["i_xt"])
    page = (demo / "report.html").read_text()
    assert "The language is invented" in page and "Each layer of the tagger was probed" in page


def test_a_runs_tables_have_its_summarys_values(demo):
    tagger, curve, anneal = (summary(demo / run) for run in RUNS)
    plane = ["val/i_xt", "val/i_context", "val/i_yt", "val/h_y_slack", "val/las_sampled"]
    top = rows(demo / "curve" / "tables" / "curve.csv")[0]
    least = [*plane, "val/i_xt_sequence"]
    assert_as_in(curve, {f"val/{key}": value for key, value in top.items()}, least)
    last = rows(demo / "anneal" / "tables" / "annealing.csv")[-1]
    for family, least in (("val", plane), ("anneal", ["anneal/k"]), ("probe", [])):
        assert_as_in(anneal, {f"{family}/{key}": value for key, value in last.items()}, least)
    units = pd.read_csv(demo / "tagger" / "tables" / "pdi_units.csv")
    mass, null = units.pdi.sum(), units.null.sum()
    found = {"pdi/mass": mass, "pdi/mass_null": null, "pdi/mass_excess": mass - null}
    assert_as_in(tagger, found, found)
    for run in RUNS:
        for split in ("val", "test"):
            sums = pd.read_csv(demo / run / "tables" / f"{split}_sentences.csv")
            sums = sums.select_dtypes("number").sum()
            found = (sums.drop("words") / sums.words).add_prefix(f"{split}/").to_dict()
            least = [f"{split}/upos" if run == "tagger" else f"{split}/i_xt"]
            assert_as_in(summary(demo / run), found, least)


@pytest.mark.parametrize("run", RUNS)
def test_wandb_has_the_summarys_values(demo, run):
    found, hidden, logged = {}, set(), set()
    for record in wandb_records(demo / run):
        found |= record.get("summary", {}).get("update", {})
        logged |= {*record.get("history", {}).get("item", ())}
        if record.get("metric", {}).get("summary", {}).get("none"):
            hidden.add(record["metric"]["name"])
    results = {key: v for key, v in summary(demo / run).items() if not isinstance(v, str)}
    assert_as_in(results, found, results)
    assert hidden == {key for key in logged if "knot" in key} and bool(hidden) == (run == "curve")


@pytest.mark.parametrize("run", RUNS)
def test_the_exports_have_the_summarys_values(demo, run):
    results, paper = summary(demo / run), demo / "paper"
    (tidy,) = (row for row in rows(paper / "runs.csv") if row["run"] == run)
    assert_as_in(results, tidy, results)

    own = {}
    for row in rows(paper / "each-run" / run / "results.csv"):
        for split, column in (("val", "Dev"), ("test", "Test")):
            key = f"{split}/{row['Key']}"
            key = key if key in results or split == "test" else row["Key"]
            own[key] = row[column] and float(row[column]) / measure(key).scale
    assert_as_in(results, own, results)

    def by_heading(row):
        cells = {re.sub(r" \((%|nats|nats a word)\)$", "", name): v for name, v in row.items()}
        return {k: float(v) / measure(k).scale for k in results if (v := cells.get(heading(k)))}

    listed = rows(paper / ("taggers.csv" if run == "tagger" else "parsers.csv"))
    (row,) = (row for row in listed if row["Run"] == run)
    assert_as_in(results, by_heading(row), ["pdi/mass_excess" if run == "tagger" else "val/i_yt"])
    if run != "tagger":
        (points,) = paper.glob("trade-off-points-*.csv")
        *_, highest = (row for row in rows(points) if run in row["Curve"])
        assert_as_in(results, by_heading(highest), ["val/i_xt", "val/i_yt", "val/i_context"])


def test_charts_ring_the_final_values_and_name_the_rest(demo):
    runs, ringed = read_results([demo]).runs, set()
    for section in sections(runs):
        placed = [(None, block) for block in section.blocks]
        placed += [(pane.run, block) for pane in section.panes for block in pane.blocks]
        for owner, figure in (pair for pair in placed if isinstance(pair[1], Figure)):
            for chart, series in ((c, s) for c in figure.charts for s in c.series):
                for point in (point for point in series.points if point.ringed):
                    assert "during training" in chart.title + figure.caption
                    if chart.title == heading("train/loss"):
                        continue
                    results = summary(demo / (owner or series.runs[0]))
                    for axis, value in ((chart.x, point.x), (chart.y, point.y)):
                        keys = [
                            k for k in results if measure(k) == axis.measure and "test/" not in k
                        ]
                        assert_as_in(results, dict.fromkeys(keys, value), keys)
                        ringed.update(keys)
    assert {"val/i_xt", "val/las", "val/upos", "pdi/mass_excess"} <= ringed


def test_a_later_evaluation_gives_the_same_values(demo, tmp_path):
    for command in ("validate", "test"):
        udlens(command, "--ckpt_path", demo / "curve", "--run_dir", tmp_path / command)
        again = summary(tmp_path / command)
        assert_as_in(summary(demo / "curve"), again, again)


@pytest.fixture
def on_a_model(tmp_path, monkeypatch):
    """Runs the demo on the planted circuit, into `out`. It gives each panel under its question."""
    monkeypatch.chdir(tmp_path)
    figures, draw = [], first_result.first_result_figure

    def keep(*arguments):
        figures.append(draw(*arguments))
        return figures[-1]

    monkeypatch.setattr(first_result, "first_result_figure", keep)

    def run(edit=str, head=True):
        model, tokenizer = agreeing.planted_circuit()
        for part in (model if head else model.model, tokenizer):
            part.save_pretrained("planted")
        bank = agreeing.treebank(200)
        for split in ("train", "dev"):
            file = write_conllu(Path(f"bank/x-{split}.conllu"), getattr(bank, split))
            file.write_text(edit(file.read_text()))
        udlens("demo", "--quick", "--model=planted", "--treebank=bank", "--run_dir=out")
        assert figures[0].get_suptitle().strip() == "planted on bank"
        assert Path("out/result.png").stat().st_size > 20_000
        return {axis.texts[0].get_text(): axis for axis in figures[0].axes if axis.texts}

    return run


@pytest.mark.brief
def test_on_a_model_it_finds_the_planted_circuit_and_its_channel(on_a_model, capsys):
    panels = on_a_model()
    assert sorted(load_runs("out").task) == ["causal", "channel", "circuit", "judge", "lens"]
    nodes = pd.read_csv("out/circuit/tables/circuit.csv").query("role == 'all' and in_circuit == 1")
    assert sorted(zip(nodes.layer, nodes.kind, strict=True)) == [
        (1, "mlp"),
        (2, "head"),
        (3, "mlp"),
    ]
    assert "nsubj_Number: 3 of 15 heads" in panels["How large is its circuit?"].get_title()
    assert panels["Which heads carry it?"].get_yticklabels()[0].get_text() == "L2 H2"
    sent = pd.read_csv("out/channel/tables/channel.csv")
    assert {*sent.fitted_to} == {"behaviour", "probe", "variance", "arbitrary"}
    used = sent.query("fitted_to == 'behaviour'").accuracy.tolist()
    assert {*sent.layer} == {2} and used[0] == 0.5 and used[-1] == 1
    assert panels["How much information does it need?"].lines[0].get_ydata().tolist() == used
    assert "So the model uses the feature there" in Path("out/report.html").read_text()
    assert "needs --treebank" in refusal(capsys, "demo", "--model=planted")


@pytest.mark.brief
def test_with_no_number_it_takes_one_other_phenomenon_as_far_as_it_can(
    on_a_model, monkeypatch, capsys
):
    def refuse(*_):
        raise UdlensError("it has no gradients")

    monkeypatch.setattr(LanguageModel, "require_gradients", refuse)
    panels = on_a_model(lambda text: text.replace("Number=", "Person="))
    assert sorted(load_runs("out").task) == ["causal", "judge", "lens"] and len(panels) == 3
    (edited,) = {*pd.read_csv("out/edits/tables/interventions.csv").phenomenon}
    said = capsys.readouterr().err
    for step in ("circuit", "channel"):
        assert f"no {step} for {edited}: it has no gradients" in said


@pytest.mark.brief
@pytest.mark.parametrize(
    ("lack", "reason"),
    [({"head": False}, "head"), ({"edit": lambda text: re.sub(r"Gender=\S+", "_", text)}, "FEATS")],
    ids=["head", "agreement"],
)
def test_with_no_head_or_no_agreement_it_still_gives_the_layers(on_a_model, lack, reason, capsys):
    assert [*on_a_model(**lack)] == ["Where can trees be read?"]
    assert re.search(f"The demo ends early: .*{reason}", capsys.readouterr().err)
    assert [*load_runs("out").task] == ["lens"] and Path("out/report.html").exists()


@pytest.mark.parametrize("step", ["circuit", "channel"])
def test_it_replaces_nothing_in_a_steps_folder(step, tmp_path, capsys):
    (tmp_path / step).mkdir()
    (tmp_path / step / "notes.txt").write_text("mine")
    options = ["--model=gpt2", "--treebank=generated:isolating:sentences=30", "--run_dir", tmp_path]
    assert f"already holds {step}" in refusal(capsys, "demo", *options)
