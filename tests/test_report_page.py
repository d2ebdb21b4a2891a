"""The report's page of parsers and taggers, in a real browser."""

import io
import math
import re
from xml.etree import ElementTree

import made_up_runs as made_up
import pandas as pd
import pytest
from browsing import downloaded, on_a_phone_and_in_print, output_of
from helpers import udlens
from made_up_runs import HOSTILE
from test_report import blocks

from udlens.report import latex
from udlens.report.csv_tables import csv_text
from udlens.results import read_results

BETAS = (0.003, 0.03, 0.2, 1.0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    for beta in BETAS:
        made_up.parser(root / f"beta-{beta}", beta, bulk=20)
    tables = made_up.inspection(made_up.np.random.default_rng(0), True, HOSTILE)
    made_up.parser(
        root / "<i>discrete", discrete=True, tables=tables, settings={"data.pooling": HOSTILE}
    )
    made_up.annealed(root / "anneal", HOSTILE)
    made_up.tagger(root / "tagger", explored=["vidra", HOSTILE, "كتاب"])
    made_up.parser(root / "abroad", discrete=True, info={"treebank": "Tamil-TTB"})
    made_up.folder(
        root / "plain", "continuous", {"method": "iden"}, {"val/las": 0.8, "test/las": 0.8}
    )
    udlens("report", root, "--output", root / "report.html")
    return root


def summary(folder, name):
    return read_results([folder / name]).runs[0].summary


def test_a_link_lands_on_its_run_on_a_fresh_load(visit, expect):
    page = visit("#run-beta-0-2")
    pane = page.locator("#run-beta-0-2")
    expect(pane.get_by_role("row", name="model.beta 0.2")).to_be_in_viewport()
    assert (
        0 <= pane.bounding_box()["y"] < 200 and page.locator("#each-run .pane:visible").count() == 1
    )
    page.locator("#runs").get_by_role("link", name="tagger").click()
    expect(page.locator("#run-tagger .pane-name")).to_be_in_viewport()
    page.get_by_role("navigation").get_by_role("link", name="Tag tree").click()
    expect(page.locator(".tree")).to_be_in_viewport()


def test_choosing_runs_and_sorting_them(visit, expect):
    page = visit()
    plot, runs = page.locator(".plot").first, page.locator("#runs .block").first
    plot.scroll_into_view_if_needed()
    expect(plot).to_have_attribute("data-points", "9")
    page.locator(".legend").first.get_by_role("button", name="anneal").click()
    expect(plot).to_have_attribute("data-points", "5")
    for act, points in (
        (runs.get_by_label("Chart beta-0.03").uncheck, "4"),
        (lambda: runs.get_by_role("searchbox").fill("discrete"), "1"),
    ):
        act()
        plot.scroll_into_view_if_needed()
        expect(plot).to_have_attribute("data-points", points)
    for _ in range(2):
        runs.get_by_role("button", name="Run", exact=True).click()
    names = runs.get_by_role("link").all_inner_texts()
    assert names[1:5] == [f"beta-{beta}" for beta in reversed(BETAS)]
    hidden = runs.get_by_role("button", name="model.lstm_units")
    expect(hidden).to_be_hidden()
    runs.get_by_label("Every setting").check()
    hidden.scroll_into_view_if_needed()
    expect(runs.get_by_role("link", name="beta-0.2")).to_be_in_viewport()


def test_reading_a_value_by_pointer_and_by_keyboard(visit, folder, expect):
    page = visit()
    plot, reading = page.locator(".plot").first, page.get_by_role("status")
    dots = plot.locator(".mark-symbol path")
    plot.scroll_into_view_if_needed()
    expect(dots).to_have_count(9)
    rightmost = max(dots.all(), key=lambda dot: dot.bounding_box()["x"])
    rightmost.hover(force=True)
    figures = summary(folder, "beta-0.003")
    rate = f"{figures['val/i_xt']:.2f} nats a word ({figures['val/i_xt'] / math.log(2):.2f} bits)"
    for text in ("β=0.003, beta-0.003", f"LAS: {100 * figures['val/las_sampled']:.2f}%", rate):
        expect(reading).to_contain_text(text)
    plot.press("ArrowLeft")
    expect(reading).to_contain_text("β=0.03, beta-0.03")
    curve = page.locator("#learning-curves .plot").last
    curve.scroll_into_view_if_needed()
    expect(curve).to_have_attribute("data-points", "10")
    for _ in range(9):
        curve.press("ArrowRight")
    expect(reading).to_contain_text("the reported epoch")


def test_the_explorer_by_keyboard_and_hostile_words_as_text(visit, folder, expect):
    page = visit("#unit-explorer")
    activations = read_results([folder / "tagger"]).runs[0].document("activations")
    second = sorted(range(128), key=lambda unit: -activations["pdi"][unit])[1]
    values = [percent / 100 for percent in activations["words"][1]["percent"][second]]
    for key in ("ArrowDown", "ArrowRight"):
        page.locator(".units").press(key)
    expect(page.locator(".explorer h4")).to_contain_text(f"Unit {second} ")
    assert "".join(page.locator(".heat .character").all_inner_texts()) == HOSTILE
    cells = page.locator(".heat [aria-selected=true] td").all_inner_texts()
    assert list(map(float, cells[2:])) == values
    plot = page.locator(".explorer .plot")
    expect(plot).to_have_attribute("data-points", str(len(HOSTILE)))
    plot.press("ArrowRight")
    expect(page.get_by_role("status")).to_contain_text(f"Activation: {values[0]:.2f}")
    page.locator(".word-choice").evaluate("(menu) => (menu.selectedIndex = 2, menu.onchange())")
    expect(page.get_by_role("status")).to_be_hidden()
    name, file = downloaded(page.locator(".explorer"), "pdf")
    assert name == f"unit-{second}-along-كتاب.pdf" and b"/IM true" in file.read_bytes()
    assert "Activation" in output_of("pdftotext", file, "-")

    assert HOSTILE in page.locator(".tree .word").all_text_contents()
    page.locator(".tree summary").first.press("Enter")
    expect(page.locator(".tree .leaf").first).to_be_hidden()
    page.locator("#errors-and-trees select").select_option("errors-and-trees-i-discrete")
    expect(page.locator(".drawing:visible").first).to_contain_text(HOSTILE[:20])
    expect(page.locator("#tag-dictionary")).to_contain_text(HOSTILE)
    assert page.evaluate("window.hacked") is None and page.locator("i").count() == 0


def test_a_table_is_downloaded_as_it_is_shown(visit, folder):
    runs = visit().locator("#runs .block").first
    (table,) = (block for title, block in blocks(folder).items() if title == "Parsers")
    assert downloaded(runs, "tex")[1].read_text() == latex.tabular(table)
    runs.get_by_role("button", name="None").click()
    for name in ("beta-0.03", "beta-1.0"):
        runs.get_by_label(f"Chart {name}").check()
    runs.get_by_role("button", name="Rate, dev").press("Enter")
    runs.get_by_role("button", name="Rate, dev").press("Enter")
    shown = pd.read_csv(downloaded(runs, "csv")[1])
    assert shown.Run.tolist() == ["beta-1.0", "beta-0.03"] and "model.lstm_units" not in shown
    runs.get_by_label("Every setting").check()
    whole = pd.read_csv(io.StringIO(csv_text(table))).set_index("Run")
    shown = pd.read_csv(downloaded(runs, "csv")[1]).set_index("Run")
    for name in ("model.lstm_units", "Rate, dev (bits a word)"):
        assert shown[name].tolist() == whole[name][["beta-1.0", "beta-0.03"]].tolist()
    lines = downloaded(runs, "tex")[1].read_text().partition("\\midrule\n")[2].splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["beta-1.0", "beta-0.03", r"\bottomrule"]


def test_a_figure_is_downloaded_as_it_is_shown_or_says_why_it_is_empty(visit, expect):
    page = visit("#trade-off")
    figure = page.locator("#trade-off .block").first
    page.get_by_label("Chart <i>discrete").uncheck()
    figure.get_by_role("button", name="anneal").click()
    svg = ElementTree.parse(downloaded(figure, "svg")[1]).getroot()
    pdf = downloaded(figure, "pdf")[1]
    for text in ("\n".join(svg.itertext()), output_of("pdftotext", pdf, "-")):
        assert "Sampled LAS, %" in text and "vib-continuous" in text
        assert "anneal" not in text and "vib-discrete" not in text
    assert "CID TrueType Identity-H yes" in " ".join(output_of("pdffonts", pdf).split())
    assert pdf.read_bytes().count(b" c f") == len(BETAS)  # the dots
    figure.get_by_role("button", name="vib-continuous").click()
    expect(figure.locator(".plot").first).to_contain_text("Every line is hidden")
    page.locator("#runs").get_by_role("button", name="None").click()
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".plot").first).to_contain_text("None of the chosen runs")
    page.get_by_role("button", name="1 of 9 runs. Show all").click()
    expect(figure.locator(".plot").first).to_have_attribute("data-points", "1")


def test_paths_sort_as_the_tree_has_them(visit):
    leaves = visit().locator("#tag-tree details.block")
    leaves.locator("> summary").press("Enter")
    leaves.get_by_role("button", name="Path").press("Enter")
    assert leaves.locator("td:first-child").all_inner_texts() == ["00", "010", "011", "11"]


def test_the_opening_defines_each_term_where_it_first_stands(visit):
    said = visit().locator("header .said")
    assert "Hungarian-Szeged" in said.first.inner_text()
    for term, word in {"tag": "tags", "PDI": "PDI", "anneal": "anneal", "LAS": "LAS"}.items():
        first = said.filter(has_text=re.compile(rf"\b{word}\b")).first
        assert term in first.locator("dfn").all_inner_texts()


def test_one_column_is_chosen_by_keyboard_and_a_methods_cell_leaves_with_its_run(visit, expect):
    page = visit("#trade-off")
    points = page.locator("#trade-off details.block").first
    points.locator("> summary").press("Enter")
    points.get_by_role("button", name="Choose columns").press("Enter")
    page.keyboard.press("Tab")
    for box in points.get_by_role("group", name="Columns shown").get_by_role("checkbox").all()[3:]:
        box.press("Space")
    expect(points.get_by_role("columnheader")).to_have_count(3)
    assert [*pd.read_csv(downloaded(points, "csv")[1])][:3] == [
        "Curve",
        "Point",
        "Rate, dev (nats a word)",
    ]
    text = downloaded(points, "tex")[1].read_text()
    assert r"\begin{tabular}{llr}" in text and "footnotesize" not in text

    methods = page.locator("#methods .block").first
    row = methods.get_by_role("row", name="vib-discrete")
    assert len(re.findall(r"\d\d\.\d\d", row.inner_text())) == 2
    page.get_by_label("Chart abroad").uncheck()
    assert len(re.findall(r"\d\d\.\d\d", row.inner_text())) == 1
    shown = pd.read_csv(downloaded(methods, "csv")[1]).set_index("Method")
    assert shown["Tamil-TTB, test (%)"].isna().all()
    assert "abroad" not in downloaded(methods, "tex")[1].read_text()


def test_a_baselines_level_leaves_with_its_run(visit, expect):
    page = visit("#trade-off")
    figure = page.locator("#trade-off .block").first
    expect(figure.locator(".plot").first).to_contain_text("iden")
    page.get_by_label("Chart plain").uncheck()
    figure.scroll_into_view_if_needed()
    expect(figure).not_to_contain_text("iden")
    expect(page.get_by_text("These findings are from all the runs")).to_be_visible()


def test_on_a_phone_and_in_print(visit, expect):
    on_a_phone_and_in_print(visit, expect, "report")
