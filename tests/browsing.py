"""A real browser with no network, for the pages in a test module's fixture `folder`."""

import subprocess

import pytest
from helpers import program

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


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


def downloaded(place, suffix):
    """The name and the path of the first such file that a part of the page offers."""
    with place.page.expect_download() as download:
        place.locator(f"[data-format={suffix}]").first.press("Enter")
    return download.value.suggested_filename, download.value.path()


def output_of(name, *arguments):
    result = subprocess.run([program(name), *arguments], capture_output=True, text=True)
    assert result.stderr == ""
    return result.stdout


def on_a_phone_and_in_print(visit, expect, name):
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
    return page
