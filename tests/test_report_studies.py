"""What the report says of lenses, minimal pairs, edits, attention heads and batches of runs."""

import csv
import io
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import made_up_runs as made_up
import pytest
from test_report import blocks, column, said, views

from udlens.lens import compare
from udlens.report.export import csv_text
from udlens.report.terms import Glossary
from udlens.report.usage import _finding
from udlens.report.writing import sections
from udlens.results import read_results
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
        "second is 1.0 points ahead of first in dev LAS, which may be chance",
        "goes from 68.0% at step 100 to 75.0% at step 2,000.",
        "trained on Hungarian-Szeged have a test LAS of 32.0% on Tamil-TTB",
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


def test_a_right_to_left_sentence_is_drawn_from_the_right(found):
    svg = ElementTree.fromstring(found["Layer 2, head 5, the best for amod"].svg)
    places = {element.text: int(element.get("x")) for element in svg if element.text}
    across = [places[word] for word in made_up.HEBREW.split()]
    assert across == sorted(across, reverse=True)
    assert sum("stroke-dasharray" in element.attrib for element in svg) == 2  # of four, in no arc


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
    assert [*glossary.new_in("The tags of vib-curve on test")] == ["tag", "vib-curve"]
