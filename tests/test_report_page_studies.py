"""The report's page of studies of a model, in a real browser."""

import re
from xml.etree import ElementTree

import made_up_runs as made_up
import pandas as pd
import pytest
from browsing import downloaded, on_a_phone_and_in_print, output_of
from helpers import udlens
from made_up_runs import HOSTILE
from test_report import views

from udlens.report import latex
from udlens.report.blocks import Table
from udlens.report.images import images


@pytest.fixture(scope="module")
def folder(tmp_path_factory, once):
    root = tmp_path_factory.mktemp("page")
    languages = tmp_path_factory.mktemp("languages")
    for name, model in (("a", "first"), ("b", "second")):
        made_up.judge(languages / name, model, languages=["Greek", "Tamil"])
    udlens("report", languages, "--output", root / "languages.html")
    udlens("report", once("studies", made_up.studies), "--output", root / "report.html")
    return root


def test_a_repeated_seed_keeps_its_model_in_charts_and_tables(visit, expect):
    page = visit()
    page.locator("#runs").get_by_role("searchbox").first.fill("again")
    (plot := page.locator("#layers .plot").first).scroll_into_view_if_needed()
    expect(plot).to_have_attribute("data-points", "13")
    best = page.locator("#layers .block", has_text="Best layers")
    assert pd.read_csv(downloaded(best, "csv")[1]).Model.tolist() == ["first"] * 2
    expect(best).to_contain_text("not chosen: 2")


def test_a_circuit_leaves_with_its_run_and_its_files_name_their_model(visit, expect):
    page = visit("#circuits")
    section = page.locator("#circuits")
    section.locator("select").select_option(index=1)
    drawing, chart = (section.locator(".pane:visible .block").nth(n) for n in (0, 1))
    expect(drawing.locator("svg")).to_contain_text("MLP 1")
    for block, shown in ((drawing, "score, in nats"), (chart, "95% intervals over sentences")):
        svg = ElementTree.parse(downloaded(block, "svg")[1]).getroot()
        pdf = output_of("pdftotext", downloaded(block, "pdf")[1], "-")
        for text in (" ".join(" ".join(own).split()) for own in (svg.itertext(), [pdf])):
            assert "Model: first. Data: Hungarian-Szeged. Run: circuit." in text
            assert shown in text
    assert page.evaluate("window.hacked") is None
    page.get_by_label("Chart circuit").uncheck()
    expect(section.locator(".pane:visible")).to_have_count(0)
    expect(section.get_by_text("Some of this section is hidden")).to_be_visible()
    page.get_by_role("button", name="Show all").click()
    expect(section.locator(".pane:visible")).to_contain_text("French nsubj_Number")


def test_sparse_features_by_keyboard_and_they_leave_with_their_run(visit, expect):
    page = visit("#sparse-features")
    pane = page.locator("#sparse-features .pane:visible")
    (plot := pane.locator(".plot").first).scroll_into_view_if_needed()
    expect(plot).to_have_attribute("data-points", "16")
    plot.press("ArrowRight")
    for shown in ("features", "Units that the probe reads: 1", "40.00%"):
        expect(page.get_by_role("status")).to_contain_text(shown)
    text = " ".join(output_of("pdftotext", downloaded(pane, "pdf")[1], "-").split())
    assert "dictionary sae: upos at layer 4" in text and "Model: first." in text
    assert "95% intervals over held-out lemmas" in text
    expect(pane).to_contain_text(f"[[{HOSTILE}]]")
    page.get_by_label("Chart sparse").uncheck()
    expect(pane).to_have_count(0)
    expect(page.locator("#sparse-features").get_by_role("row", name="sae at")).to_have_count(0)


def test_a_channel_by_keyboard_and_it_leaves_with_its_last_seed(visit, expect):
    page = visit("#nats-used")
    pane, picker = page.locator("#nats-used .pane:visible"), page.locator("#nats-used select")
    (plot := pane.locator(".plot").first).scroll_into_view_if_needed()
    expect(plot).to_have_attribute("data-points", "6")
    for key in ("ArrowRight", "ArrowRight", "ArrowUp"):
        plot.press(key)
    expect(page.get_by_role("status")).to_contain_text("> 256 [196, > 256] nats a piece")
    text = " ".join(output_of("pdftotext", downloaded(pane, "pdf")[1], "-").split())
    assert "Model: first. Data: Hungarian-Szeged. Run: channel-1; channel-2." in text
    assert "95% intervals over seeds and sentences" in text
    picker.press("ArrowDown")
    expect(pane.locator("h4").first).to_contain_text("Layer 0: French nsubj_Number")
    for seed, panes in ((1, 1), (2, 0)):
        page.get_by_label(f"Chart channel-{seed}").uncheck()
        expect(pane).to_have_count(panes)
    expect(page.locator("#nats-used").get_by_text("not chosen: 2")).to_be_visible()


def reads(plot, *keys):
    for key in keys:
        plot.press(f"Arrow{key}")
    return plot.page.get_by_role("status").inner_text()


def drawn(place, expect):
    (plot := place.locator(".plot").first).scroll_into_view_if_needed()
    expect(plot).to_have_attribute("data-points", re.compile("[1-9]"))
    return plot


def test_an_unticked_run_leaves_every_section(visit, expect):
    page = visit()
    others = page.locator("section:not(#runs, #definitions)")
    for name in ("b", "pairs-b"):
        page.get_by_label(f"Chart {name}", exact=True).uncheck()
    page.pdf()  # which draws every chart
    expect(page.locator("#layers .credit").first).not_to_contain_text("second")
    shown = others.locator(":is(.plot, .keys, tbody, .pane-name, option:enabled):visible")
    texts = shown.evaluate_all("(parts) => parts.map((part) => part.innerText)")
    assert any("first" in text for text in texts) and not any("second" in text for text in texts)
    page.get_by_role("button", name="Show all").click()
    for name in ("a1", "a2", "a3", "again", "pairs-a"):  # which the others are compared with
        page.get_by_label(f"Chart {name}", exact=True).uncheck()
    expect(page.locator("#comparisons .block:visible")).to_have_count(0)
    expect(page.locator("#comparisons")).to_contain_text("its runs are not chosen")
    for button in page.locator("#runs").get_by_role("button", name="None").all():
        button.click()
    for box in page.locator(".chosen:checked").all()[::-1]:
        box.uncheck()
    page.pdf()
    expect(others.locator(".pane:visible, tbody tr:visible")).to_have_count(0)
    expect(others.locator('.plot:visible:not([data-points="0"])')).to_have_count(0)


def test_comparisons_by_layer_and_over_seeds(visit, expect):
    page = visit("#comparisons")
    table, figure = (page.locator("#comparisons .block").nth(n) for n in (0, 1))
    plot = drawn(figure, expect)
    # The second peaks at layer 4, and the first's three seeds at layer 7, a point lower on average.
    for keys, layer, gap in ((["Right"], 0, 14.2), (["Right"] * 7, 7, -2.6)):
        text = reads(plot, *keys)
        assert f"Layer of first: {layer}" in text and f"Difference: {gap:.2f}%, from" in text
    text = " ".join(output_of("pdftotext", downloaded(figure, "pdf")[1], "-").split())
    for part in ("against first, by layer: LAS", "Model: second; first.", "score on dev, minus"):
        assert part in text
    assert "Error bars are 95% intervals over seeds and sentences" in text
    best = pd.read_csv(downloaded(table, "csv")[1]).iloc[0]
    assert (best.Against, best["Source run"], best["The first's layer"]) == (
        "first",
        "b; a1; a2; a3",
        7,
    )
    assert best["Difference (%)"] == pytest.approx(1)
    seeds = page.locator("#runs .block", has_text="Lens runs, over seeds")
    expect(seeds.get_by_role("row", name="first")).to_contain_text("75.00 ±")
    assert pd.read_csv(downloaded(seeds, "csv")[1])["Source run"].tolist() == ["a1; a2; a3"]


def test_the_matrix_of_languages_by_keyboard_and_by_pointer(visit, expect):
    page = visit("#across-languages")
    section = page.locator("#across-languages")
    plot = drawn(section, expect)
    hungarian, tamil = "Hungarian-Szeged", "Tamil-TTB"
    for key, source, other, score in (
        ("Right", hungarian, hungarian, 70),
        ("Right", hungarian, tamil, 76),
        ("Right", hungarian, tamil, 76),
        ("Down", tamil, tamil, 70),
        ("Left", tamil, hungarian, 18),
        ("Up", hungarian, hungarian, 70),
    ):
        assert reads(plot, key) == f"LAS: {score}.0%\nTrained on: {source}\nTested on: {other}"
    cell = plot.locator(".mark-rect path").nth(1).bounding_box()
    for x, y in ((2, 2), (cell["width"] - 2, cell["height"] - 2)):
        plot.press("Escape")
        page.mouse.move(cell["x"] + x, cell["y"] + y)
        expect(page.get_by_role("status")).to_contain_text("76.0%")
    text = " ".join(ElementTree.parse(downloaded(section, "svg")[1]).getroot().itertext())
    assert "Probes across treebanks: multi: tree" in text and "Model: multi." in text
    page.get_by_label("Chart matrix/abroad").uncheck()
    expect(section.locator(".pane:visible")).to_have_count(0)


def test_the_grid_of_languages_gives_a_cells_pairs_and_leaves_with_its_run(visit, expect):
    page = visit("#minimal-pairs", name="languages")
    figure = page.locator("#minimal-pairs .block", has_text="Language against phenomenon")
    text = reads(drawn(figure, expect), "Right", "Down", "Right")
    assert re.fullmatch(
        r"Pair accuracy: 90.0%\n95% interval .*, on 10 pairs\n"
        r"Phenomenon: nsubj_Number\nLanguage: Tamil",
        text,
    )
    text = " ".join(output_of("pdftotext", downloaded(figure, "pdf")[1], "-").split())
    assert "Model: first. Data: pairs of Greek, Tamil. Run: a." in text
    page.get_by_label("Chart a", exact=True).uncheck()
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".plot").first).to_contain_text("None of the chosen runs")


def test_heads_are_read_by_relation_and_a_relation_is_chosen(visit, expect):
    page = visit("#attention-heads")
    section = page.locator("#attention-heads")
    plot = drawn(section, expect)
    for key, relation, what, value in (
        ("Down", "amod", "head", 80),
        ("Down", "obj", "head", 80),
        ("Left", "obj", "fixed offset", 30),
        ("Up", "amod", "fixed offset", 50),
    ):
        assert re.match(
            rf"the best {what}.*\n{relation}, .*\nDev accuracy: {value}", reads(plot, key)
        )
    section.locator("select").press("ArrowDown")
    drawing = section.locator("[data-option]:visible")
    expect(drawing.locator("svg")).to_contain_text("fish")
    name, file = downloaded(drawing, "pdf")
    assert name == "heads-layer-3-head-1-the-best-for-obj.pdf"
    assert "Model: first. Data: Hungarian-Szeged. Run: heads." in output_of("pdftotext", file, "-")
    page.get_by_label("Put the title and the caption").uncheck()
    assert "Model" not in output_of("pdftotext", downloaded(drawing, "pdf")[1], "-")


def test_the_page_and_the_export_write_the_same_files(visit, once):
    page, found = visit(), views(once("studies", made_up.studies))
    first = [block for own in found for block in (*own.blocks, *(own.panes or [own])[0].blocks)]
    first = [*{id(block): block for block in first}.values()]
    tables = page.locator(".block table.sortable").evaluate_all(
        "(all) => all.map((own) => tableFile(own, dataOf(own.closest('.block'), 'files'), 'tex'))"
    )
    assert tables == [latex.tabular(block) for block in first if isinstance(block, Table)]
    assert any(r"\halign" in text for text in tables) and any(
        r"\medskip" in text for text in tables
    )
    saved = ElementTree.parse(downloaded(page.locator("#layers"), "svg")[1]).getroot()
    exported = ElementTree.fromstring(images(first[0])[0].svg())
    assert "".join("".join(saved.itertext()).split()) == "".join(
        "".join(exported.itertext()).split()
    )


def test_on_a_phone_rows_stay_apart_and_the_navigation_shows_that_it_scrolls(visit, expect):
    page = visit(viewport={"width": 360, "height": 740}, is_mobile=True)
    menu = page.get_by_role("navigation")
    expect(menu).to_have_class("more-right")
    assert "›" in menu.evaluate("(menu) => getComputedStyle(menu, '::after').content")
    menu.get_by_role("link", name="Definitions").focus()
    expect(menu).to_have_class("more-left")
    values = page.locator("#read-and-used details.block").first
    values.locator("> summary").press("Enter")
    values.locator(".scroll").evaluate("(box) => box.scrollBy(2000, 0)")
    expect(values.locator(".scroll")).to_have_class("scroll more-left")
    pinned = values.locator("td:first-child").evaluate_all(
        "(cells) => cells.map((cell) => "
        "[cell.getBoundingClientRect().left, getComputedStyle(cell, '::after').content])"
    )
    assert len({text for _, text in pinned}) == len(pinned) == 20
    assert all(0 <= left < 20 for left, _ in pinned)


def test_on_a_phone_and_in_print(visit, expect):
    page = on_a_phone_and_in_print(visit, expect, "report")
    (
        words := page.get_by_role("cell", name=made_up.ARABIC, exact=True).first
    ).scroll_into_view_if_needed()
    expect(words).to_have_css("direction", "rtl")
    expect(words).to_be_in_viewport(ratio=0.99)
    for section in ("minimal-pairs", "read-and-used", "attention-heads", "across-languages"):
        pdf = downloaded(page.locator(f"#{section}"), "pdf")[1]
        assert "%" in output_of("pdftotext", pdf, "-")
