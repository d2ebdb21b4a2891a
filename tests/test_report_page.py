"""The report's page, in a real browser with no network."""

import io
import math
import re
import subprocess
from xml.etree import ElementTree

import made_up_runs as made_up
import pandas as pd
import pytest
from helpers import program, udlens
from made_up_runs import HOSTILE
from test_report import blocks

from udlens.report import latex
from udlens.report.export import csv_text
from udlens.results import read_results

BETAS = (0.003, 0.03, 0.2, 1.0)
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, once):
    root = tmp_path_factory.mktemp("page")
    for beta in BETAS:
        made_up.parser(root / f"beta-{beta}", beta, bulk=20)
    tables = made_up.inspection(made_up.np.random.default_rng(0), True, HOSTILE)
    made_up.parser(
        root / "<i>discrete", discrete=True, tables=tables, settings={"data.pooling": HOSTILE}
    )
    made_up.annealed(root / "anneal", HOSTILE)
    made_up.tagger(root / "tagger", explored=["vidra", HOSTILE, "كتاب"])
    udlens("report", root, "--output", root / "report.html")
    udlens("report", once("studies", made_up.studies), "--output", root / "studies.html")
    return root


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def visit(browser, folder):
    """Opens the page afresh. Any script error or request to the network fails the test."""
    trouble, contexts = [], []

    def opened(anchor="", name="report", **device):
        contexts.append(browser.new_context(offline=True, **device))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: trouble.append(error))
        own = ("file:", "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or trouble.append(request))
        page.goto((folder / f"{name}.html").as_uri() + anchor)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert trouble == []


def summary(folder, name):
    return read_results([folder / name]).runs[0].summary


def downloaded(place, suffix):
    """The name and the path of the first such file that a part of the page offers."""
    with place.page.expect_download() as download:
        place.locator(f"[data-format={suffix}]").first.press("Enter")
    return download.value.suggested_filename, download.value.path()


def output_of(name, *arguments):
    result = subprocess.run([program(name), *arguments], capture_output=True, text=True)
    assert result.stderr == ""
    return result.stdout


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
    assert names[:4] == [f"beta-{beta}" for beta in reversed(BETAS)]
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
    page.locator("#errors-and-trees select").select_option(label="<i>discrete (vib-discrete)")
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
    page.get_by_role("button", name="1 of 7 runs. Show all").click()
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


def test_a_repeated_seed_keeps_its_model_in_charts_and_tables(visit, expect):
    page = visit(name="studies")
    page.locator("#runs").get_by_role("searchbox").first.fill("again")
    (plot := page.locator("#layers .plot").first).scroll_into_view_if_needed()
    expect(plot).to_have_attribute("data-points", "13")
    best = page.locator("#layers .block", has_text="Best layers")
    assert pd.read_csv(downloaded(best, "csv")[1]).Model.tolist() == ["first"] * 2
    expect(best).to_contain_text("not chosen: 2")


def test_a_circuit_leaves_with_its_run_and_its_files_name_their_model(visit, expect):
    page = visit("#circuits", name="studies")
    section = page.locator("#circuits")
    section.locator("select").select_option(index=1)
    drawing, chart = (section.locator(".pane:visible .block").nth(n) for n in (0, 1))
    expect(drawing.locator("svg")).to_contain_text("MLP 1")
    for block, shown in ((drawing, "score, in nats"), (chart, "95% intervals over sentences")):
        svg = ElementTree.parse(downloaded(block, "svg")[1]).getroot()
        pdf = output_of("pdftotext", downloaded(block, "pdf")[1], "-")
        for text in (" ".join(" ".join(own).split()) for own in (svg.itertext(), [pdf])):
            assert "first on Hungarian-Szeged" in text
            assert shown in text
    assert page.evaluate("window.hacked") is None
    page.get_by_label("Chart circuit").uncheck()
    expect(section.locator(".pane:visible")).to_have_count(0)
    expect(section.get_by_text("None of the chosen runs has more")).to_be_visible()
    page.get_by_role("button", name="Show all").click()
    expect(section.locator(".pane:visible")).to_contain_text("French nsubj_Number")


def test_sparse_features_by_keyboard_and_they_leave_with_their_run(visit, expect):
    page = visit("#sparse-features", name="studies")
    pane = page.locator("#sparse-features .pane:visible")
    (plot := pane.locator(".plot").first).scroll_into_view_if_needed()
    expect(plot).to_have_attribute("data-points", "16")
    plot.press("ArrowRight")
    for shown in ("features", "Units that the probe reads: 1", "40.00%"):
        expect(page.get_by_role("status")).to_contain_text(shown)
    text = " ".join(output_of("pdftotext", downloaded(pane, "pdf")[1], "-").split())
    assert "sae at layer 4 of first on Hungarian-Szeged" in text
    assert "95% intervals over held-out lemmas" in text
    expect(pane).to_contain_text(f"[[{HOSTILE}]]")
    page.get_by_label("Chart sparse").uncheck()
    expect(pane).to_have_count(0)
    expect(page.locator("#sparse-features").get_by_role("row", name="sae at")).to_have_count(0)


def test_a_channel_by_keyboard_and_it_leaves_with_its_last_seed(visit, expect):
    page = visit("#nats-used", name="studies")
    pane, picker = page.locator("#nats-used .pane:visible"), page.locator("#nats-used select")
    (plot := pane.locator(".plot").first).scroll_into_view_if_needed()
    expect(plot).to_have_attribute("data-points", "6")
    for key in ("ArrowRight", "ArrowDown", "ArrowDown"):
        plot.press(key)
    expect(page.get_by_role("status")).to_contain_text("> 256 [196, > 256] nats a piece")
    text = " ".join(output_of("pdftotext", downloaded(pane, "pdf")[1], "-").split())
    assert "first on Hungarian-Szeged" in text
    assert "95% intervals over seeds and sentences" in text
    picker.press("ArrowDown")
    expect(pane.locator("h4").first).to_contain_text("Layer 0: French nsubj_Number")
    for seed, panes in ((1, 1), (2, 0)):
        page.get_by_label(f"Chart channel-{seed}").uncheck()
        expect(pane).to_have_count(panes)
    expect(page.locator("#nats-used").get_by_text("not chosen: 2")).to_be_visible()


@pytest.mark.parametrize("name", ["report", "studies"])
def test_on_a_phone_and_in_print(visit, expect, name):
    page = visit(name=name, viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True)
    chart = page.locator(".chart").first
    chart.scroll_into_view_if_needed()
    chart.locator(".mark-symbol path").first.tap(force=True)
    expect(page.get_by_role("status")).to_contain_text("LAS")
    expect(chart.get_by_role("group", name="Lines shown")).to_be_in_viewport()
    settings = page.locator("#each-run .pane:visible details.block").first
    settings.locator("> summary").tap()
    ends = "(cells) => cells.map((cell) => cell.getBoundingClientRect().right)"
    assert 200 < max(settings.locator("td").evaluate_all(ends)) <= 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.pdf()
    assert page.locator(".plot:visible:not([data-points])").count() == 0
    if name == "studies":
        (
            words := page.get_by_role("cell", name=made_up.ARABIC, exact=True).first
        ).scroll_into_view_if_needed()
        expect(words).to_have_css("direction", "rtl")
        expect(words).to_be_in_viewport(ratio=0.99)
        for section in ("minimal-pairs", "read-and-used", "attention-heads", "across-languages"):
            pdf = downloaded(page.locator(f"#{section}"), "pdf")[1]
            assert "%" in output_of("pdftotext", pdf, "-")
