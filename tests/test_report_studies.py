"""What the report says of lenses, minimal pairs, edits, attention heads and batches of runs."""

import csv
import io
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import made_up_runs as made_up
import pytest
from test_report import blocks, column, said, views

from udlens._util.tables import grouped
from udlens.figures import interventions_figure
from udlens.figures.grids import grid_chart
from udlens.figures.nats import nats_chart
from udlens.figures.vector import chart_svg
from udlens.figures.vega import specification
from udlens.lens import compare
from udlens.report import latex
from udlens.report.blocks import Table
from udlens.report.csv_tables import csv_text
from udlens.report.images import images
from udlens.report.terms import Glossary
from udlens.report.usage import _finding
from udlens.report.writing import sections
from udlens.results import read_results
from udlens.results.measures import measure
from udlens.studies import STUDIES

NEW = {
    "Minimal pairs": "pairs-a",
    "Read and used": "edits",
    "Attention heads": "heads",
    "Circuits": "circuit",
    "Sparse features": "sparse",
    "Checkpoint series": "series",
    "Across languages": "matrix",
}


@pytest.fixture(scope="module")
def folder(once):
    return once("studies", made_up.studies)


@pytest.fixture(scope="module")
def found(folder):
    return blocks(folder)


def rows(table):
    return list(csv.DictReader(io.StringIO(csv_text(table))))


@pytest.mark.parametrize(("title", "name"), NEW.items())
def test_a_section_appears_only_when_a_run_has_it(folder, title, name):
    assert {section.title for section in views(folder / name)} & {*NEW, "Comparisons"} == {title}


def test_three_seeds_have_one_mean_and_each_interval_is_named(found):
    best, lone = (row for row in rows(found["Best layers"]) if row["Target"] == "tree")
    (seeds,) = rows(found["Lens runs, over seeds"])
    assert best["Score (%)"] == seeds["LAS, dev (%)"] == "75" and "first" in seeds["Settings"]
    half = (float(best["High (%)"]) - float(best["Low (%)"])) / 2
    assert float(seeds["LAS, dev (%) ±"]) == pytest.approx(half)
    assert (best["Interval over"], lone["Interval over"]) == ("seeds and sentences", "sentences")
    values = found["Probes for tree, by layer: the values"]
    assert "over sentences for second" in values.caption
    drawn = found["Probes for tree, by layer"].charts[0].points
    listed = [[float(row[f"LAS (%){end}"]) / 100 for end in ("", " low")] for row in rows(values)]
    assert listed == [pytest.approx([point.y, point.y_interval[0]]) for point in drawn]


def test_an_entry_chooses_what_the_table_of_runs_shows_first(folder, monkeypatch):
    monkeypatch.setitem(STUDIES, "judge", replace(STUDIES["judge"], headlines="pairs$|margin$"))
    columns = blocks(folder / "pairs-a")["Judge runs"].columns
    shown = {own.hint for own in columns if own.measure and not own.switch}
    assert shown == {"judge/pairs", "judge/margin"}


def test_units_that_do_not_beat_chance_mark_nothing(folder):
    marking, idle = (blocks(folder / name)["Top units"] for name in ("a1", "b"))
    assert "10 of these 10 beat chance" in marking.caption and "None of them" in idle.caption
    assert {cell.text for cell in column(idle, "Label")} == {"none"}


def test_the_wrong_sentences_come_worst_first(folder):
    wrong = rows(blocks(folder / "pairs-a")["Sentences that it gets wrong"])
    assert [row["Margin (nats)"] for row in wrong] == ["-3.5", "-2.5", "-1.5", "-0.5"]
    assert (wrong[0]["Right"], wrong[0]["Preferred"]) == ("are", "is")
    assert wrong[0]["The grammatical sentence"].startswith(made_up.ARABIC)


def test_comparisons_are_those_of_the_command(folder, found, tmp_path):
    for name in ("a1", "a2", "a3", "b"):
        shutil.copytree(folder / name, tmp_path / name)
    expected = compare(*(tmp_path / name for name in ("a1", "a2", "a3", "b")))
    title = "Probes on Hungarian-Szeged, against first"
    shown = rows(found[title]) + rows(found[f"{title}, by layer: the values"])
    expected = expected.sort_values("at", kind="stable")
    for name, key, scale in (("Difference (%) low", "difference_low", 100), ("q", "q_value", 1)):
        assert [float(row[name]) for row in shown] == pytest.approx([*scale * expected[key]])


def test_the_opening_has_a_finding_for_each(folder):
    text = said(folder)
    for finding in (
        "first prefers the grammatical sentence in 90.0% of 40 minimal pairs, and second in 50.0%",
        "at layer 1, where it leaves 30% right. The margin falls by 0.70 nats beyond its control. "
        "So the model uses the feature there. At layer 3",
        "(layer 2, head 5) finds 80% of dev's arcs of the relation “amod”",
        "second is 1.0 points ahead of first in dev LAS, each at its best layer, which may be",
        "goes from 68.0% at step 100 (layer 0) to 75.0% at step 2,000 (layer 7).",
        "trained on Hungarian-Szeged have a test LAS of 76.0% on Tamil-TTB",
    ):
        assert finding in text


@pytest.mark.parametrize(
    ("low", "layers", "claimed"),
    [(-0.1, 1, False), (0.1, 1, True), (0.1, 12, False), (0.5, 12, True), (None, 1, False)],
)
def test_a_feature_is_called_used_only_if_the_best_edit_beats_chance(folder, low, layers, claimed):
    row = {"position": "controller", "method": "means", "pairs": 24, "net_effect": 1, "readable": 1}
    row |= {"accuracy": 22 / 24, "accuracy_high": 0.98, "control_accuracy": 1}
    row |= {"unedited_accuracy": 1} | ({} if low is None else {"net_effect_low": low})
    (run,) = read_results([folder / "edits"]).runs
    text = _finding(run, "first", "Number", [row | {"layer": n} for n in range(layers)])
    assert ("So the model uses" in text, "may be chance" in text) == (claimed, not claimed)


def test_each_relation_has_a_sentence_with_it_and_only_its_arrows_are_judged(folder):
    (pane,) = views(folder / "heads")[0].panes
    drawn = {block.option.partition(":")[0]: block for block in pane.blocks if block.option}
    assert [*drawn] == ["amod", "obj"]
    for relation, word, wrong in (("amod", made_up.HEBREW.split()[0], 0), ("obj", "fish", 1)):
        svg = ElementTree.fromstring(drawn[relation].svg)
        assert {relation, word} <= {element.text for element in svg}
        assert sum("stroke-dasharray" in element.attrib for element in svg) == wrong
        assert sum("stroke-width" in element.attrib for element in svg) == 2 - wrong


def test_a_run_with_one_example_offers_the_relations_that_it_has(folder, tmp_path):
    run = shutil.copytree(folder / "heads", tmp_path / "heads")
    (run / "tables/relation_arcs.csv").unlink()
    assert [block.title for block in blocks(run).values() if block.option] == [
        "Layer 2, head 5, the best for amod"
    ]


def test_the_control_of_das_and_the_top_layer_never_pass_for_agreement(found, folder):
    figure, control = found["Read and used: nsubj_Number"], found["The control of das"]
    at_controller, at_prediction = figure.charts
    assert [max(point.x for point in own.points) for own in figure.charts] == [3, 4]
    assert min(point.y for point in [*at_controller.points, *at_prediction.points]) > 0.2
    assert {point.y for point in control.charts[0].points} == {0.013}
    assert "its control a random vector" in figure.caption
    assert ["nothing runs after" in own.paragraphs[0] for own in images(figure)] == [True, False]
    values = {
        (row["Layer"], row["Position"], row["Edit"]): row
        for row in rows(found["Read and used: the values"])
    }
    das, top = values["4", "prediction", "das"], values["4", "controller", "means"]
    assert (das["After its control (%)"], das["Arbitrary choices kept (%)"]) == ("", "1.3")
    assert (top["Read by a probe (%)"], top["After the edit (%)"]) == ("97", "")
    (run,) = read_results([folder / "edits"]).runs
    drawn = interventions_figure([row | {"depth": 4} for row in run.table("interventions")])
    assert [axis.get_ylabel() for axis in drawn.axes][1:] == [
        "Accuracy, %",
        "Arbitrary choices kept, %",
    ]
    assert max(x for line in drawn.axes[0].lines[:-1] for x in line.get_xdata()) == 3


def test_every_file_names_its_model_data_and_run_and_no_two_are_alike(folder, tmp_path):
    made_up.sweep(tmp_path, 3, bulk=20)
    made_up.annealed(tmp_path / "anneal")
    made_up.curve(tmp_path / "curve")
    made_up.feature_circuit(tmp_path / "features", "org/first")
    for root in (folder, tmp_path):
        found = [block for section in views(root) for block in section.every_block]
        files = [image for block in found for image in images(block)]
        tables = [block for block in found if isinstance(block, Table)]
        assert len({(own.title, own.credit) for own in files}) > 30
        for alike in grouped(files, lambda own: (own.title, own.credit)).values():
            assert all(own.draw.args == alike[0].draw.args for own in alike[1:])
        for credit in (*(own.credit for own in files), *(own.credit() for own in tables)):
            assert re.fullmatch(r"Model: \w.+\. Data: .*(Hungarian|Tamil).+\. Run: \w.*\.", credit)
        for row in (row for table in tables for row in rows(table)):
            assert all(row[f"Source {key}"] for key in ("model", "data", "run", "table"))
        for text in (*(own.paragraphs[0] for own in files), *(own.caption for own in tables)):
            assert not re.search(r"tables/|\.csv|--export|table below", text)
        for own in files:
            assert re.search(
                "(?i)dev|test|train|split|held.out|pairs", own.title + own.paragraphs[0]
            )


def test_a_cell_of_the_matrix_stands_for_the_run_that_scored_it(found):
    (chart,) = found["Probes across treebanks"].charts
    assert {(p.y, p.x): p.runs for p in chart.points if p.runs} == {(0, 1): ["matrix/abroad"]}


def test_a_series_is_of_the_model_whose_checkpoints_it_read(found):
    credit = images(found["Probes by step and layer"])[0].credit
    assert credit.startswith("Model: gpt2/checkpoint-100; gpt2/checkpoint-2000.")


def test_a_comparison_names_both_of_its_sides(found):
    table = found["Probes on Hungarian-Szeged, against first"]
    row = rows(table)[0]
    assert (row["Setting"], row["Against"], row["Source run"]) == (
        "second",
        "first",
        "b; a1; a2; a3",
    )
    assert "% Model: second; first. Data: Hungarian-Szeged. Run: b; a1;" in latex.tabular(table)


def test_the_key_of_a_heat_map_tells_its_shades_apart():
    cells = [{"step": n, "layer": 0, "nats": 0.004 * n} for n in range(3)]
    chart = grid_chart("", cells, {"step": "", "layer": ""}, "nats", measure("val/beyond_word"))
    texts = [*ElementTree.fromstring(chart_svg(chart)).itertext()]
    assert {"0.000", "0.003", "0.007", "0.010", "0.004", "0.008"} <= {*texts}


def test_a_files_legend_has_rings_for_rings_and_its_text_stays_inside_it(found):
    (image,) = images(found["The best head for each relation"])
    svg = ElementTree.fromstring(replace(image, title="W" * 60 + " " + "MW " * 40).svg())
    symbols = [own[0] for own in svg.iter() if "role-legend-symbol" in own.get("class", "")]
    assert [symbol.get("fill-opacity") for symbol in symbols] == ["1", "0"]
    title = [own for own in svg[-1] if "W" in own.text[:2]]
    assert "".join(own.text for own in title).count("W") == 100
    for line in title:  # W is the widest letter, and under an em
        letters = len(line.text.replace(" ", ""))
        assert 0.85 * letters * float(line.get("font-size")) < float(svg.get("width"))


def test_a_single_layer_has_a_single_tick():
    (row,) = made_up.channel_tables(depth=0)["nats"]
    assert specification(nats_chart("", [row]))["encoding"]["x"]["axis"]["values"] == [0]


def test_a_right_to_left_sentence_is_drawn_from_the_right(found):
    svg = ElementTree.fromstring(found["Layer 2, head 5, the best for amod"].svg)
    places = {element.text: int(element.get("x")) for element in svg if element.text}
    across = [places[word] for word in made_up.HEBREW.split()]
    assert across == sorted(across, reverse=True)


@pytest.mark.parametrize(
    ("name", "table", "lines"),
    [("a1", "layers", 5), ("pairs-a", "pairs", 9), ("matrix", "matrix", 4)],
)
def test_an_earlier_releases_table_that_was_cut_gives_a_notice_and_no_figure(
    folder, tmp_path, name, table, lines
):
    path = shutil.copytree(folder / name, tmp_path / name) / "tables" / f"{table}.csv"
    path.write_text("".join(path.read_text().splitlines(True)[:lines]))
    results = read_results([tmp_path])
    titles = {block.title for section in sections(results.runs) for block in section.every_block}
    assert [notice.partition(" is left out")[0] for notice in results.notices] == [str(path)]
    assert titles < set(blocks(folder / name)) and "at layer 3" not in said(tmp_path)


def test_a_term_is_defined_once_and_so_are_those_in_its_meaning():
    glossary = Glossary()
    assert [*glossary.new_in("A tagger's PDI, on dev")] == ["PDI", "train, dev, test", "unit"]
    assert [*glossary.new_in("The tags of vib-discrete on test")] == ["tag", "vib-discrete"]
