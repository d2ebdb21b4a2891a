"""The report's page, in a real browser with no network."""

import math
from xml.etree import ElementTree

import made_up_runs as made_up
import pytest
from helpers import program, udlens
from made_up_runs import HOSTILE

from udlens.report import page as rendering
from udlens.results import read_results

BETAS = (0.003, 0.03, 0.2, 1.0)
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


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
    made_up.tagger(root / "tagger", explored=["vidra", HOSTILE])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rendering, "PDF_BYTES", 1)
        udlens("report", root, "--output", root / "report.html")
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

    def opened(anchor="", **device):
        contexts.append(browser.new_context(offline=True, **device))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: trouble.append(error))
        own = ("file:", "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or trouble.append(request))
        page.goto((folder / "report.html").as_uri() + anchor)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert trouble == []


def summary(folder, name):
    return read_results([folder / name]).runs[0].summary


def test_a_link_lands_on_its_run_on_a_fresh_load(visit, expect):
    page = visit("#run-beta-0-2")
    pane = page.locator("#run-beta-0-2")
    expect(pane.locator(".plot[data-points]").first).to_be_attached()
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

    assert HOSTILE in page.locator(".tree .word").all_text_contents()
    page.locator(".tree summary").first.press("Enter")
    expect(page.locator(".tree .leaf").first).to_be_hidden()
    page.locator("#errors-and-trees select").select_option(label="<i>discrete (vib-discrete)")
    expect(page.locator(".drawing:visible").first).to_contain_text(HOSTILE[:20])
    expect(page.locator("#tag-dictionary")).to_contain_text(HOSTILE)
    assert page.evaluate("window.hacked") is None and page.locator("i").count() == 0


def test_downloads(visit):
    page = visit()

    def downloaded(name, place=page):
        with page.expect_download() as download:
            place.locator(f"[data-format={name}]").first.click()
        assert download.value.suggested_filename.endswith(f".{name}")
        return download.value.path().read_bytes()

    assert downloaded("pdf").startswith(b"%PDF")
    texts = set(ElementTree.fromstring(downloaded("svg")).itertext())
    assert {"Sampled LAS, %", "vib-continuous", "anneal"} <= texts
    runs = page.locator("#runs")
    assert downloaded("csv", runs).decode().splitlines()[1].startswith("<i>discrete,vib-discrete,")
    assert b"$<$i$>$discrete &" in downloaded("tex", runs)


def test_on_a_phone_and_in_print(visit, expect):
    page = visit(viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True)
    dot = page.locator(".plot .mark-symbol path").first
    dot.tap(force=True)
    expect(page.get_by_role("status")).to_contain_text("Sampled LAS")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.pdf()
    assert page.locator(".plot:visible:not([data-points])").count() == 0
