"""The report's statistics, and the page in a real browser with no network."""

import shutil

import pytest
import yaml
from helpers import SMALL_TAGGER, SMALL_TAGS, refusal, udlens, write_conllu

from udlens.figures import style
from udlens.runs import RunFolder, find_runs, write_table
from udlens.treebank import read
from udlens.treebank.sentence import FORM, UPOS
from udlens_cli.report.collection import collect
from udlens_cli.report.command import sections

HOSTILE = "</script><script>window.hacked=1</script>$\\x$"


def blocks(folder):
    return {
        block.title: block
        for section in sections(collect(find_runs([folder])))
        for block in section.blocks
    }


def variant(source, target, right=None, method=None, treebank=None, seed=1, figures=(), **model):
    """A copy of a real run with other settings and results."""
    run = RunFolder(
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("wandb", "*.ckpt"))
    )
    run.config["model"] |= model
    (target / "config.yaml").write_text(yaml.safe_dump(run.config | {"seed_everything": seed}))
    run.update(
        "info",
        {
            "weights": target.name,
            "method": method or run.info["method"],
            "treebank": treebank or run.info["treebank"],
        },
    )
    if right:
        write_table(
            target / "tables/test_sentences.csv", [{"words": 10, "uas": n, "las": n} for n in right]
        )
        run.update("summary", {"test/las": sum(right) / len(right) / 10})
    run.update("summary", dict(figures))


def test_the_method_table_marks_all_that_are_not_significantly_worse(parser, discrete, tmp_path):
    variant(parser, tmp_path / "a1", [9] * 40)
    variant(parser, tmp_path / "a2", [9] * 36 + [8] * 4, seed=2)
    variant(parser, tmp_path / "a2-again", [9] * 36 + [8] * 4, seed=2)
    variant(parser, tmp_path / "lucky-on-test", [10] * 40, beta=0.5, figures={"val/las": 0.01})
    variant(parser, tmp_path / "close", [8] * 3 + [9] * 37, "mlp", dropout=0.1)
    variant(parser, tmp_path / "worse", [7] * 40, "pca", dropout=0.2)
    variant(discrete, tmp_path / "discrete", [5] * 40)
    found = blocks(tmp_path)
    assert {row[1].text: (row[3].text, row[3].strong) for row in found["LAS"].rows} == {
        "vib-continuous": ("89.50 ± 6.35", True),
        "mlp": ("89.25", True),
        "pca": ("70.00", False),
        "vib-discrete": ("50.00", True),
    }
    assert "Trade-off on Toy-Test" in found


def test_the_balance_tables(tagger, tmp_path):
    for name, gain in (("Tamil-TTB", 0.010), ("Turkish-IMST", 0.011), ("English-EWT", -0.005)):
        variant(tagger, tmp_path / f"{name}-1", treebank=name, figures={"val/upos": 0.89})
        variant(tagger, tmp_path / f"{name}-2", treebank=name, figures={"val/upos": 0.91}, seed=2)
        variant(
            tagger,
            tmp_path / f"{name}-f",
            treebank=name,
            figures={"val/upos": 0.9 + gain},
            forward_units=128,
            backward_units=0,
        )
    tables = {title[:7]: block for title, block in blocks(tmp_path).items()}
    rows = {
        row[0].text: [(cell.text, cell.strong) for cell in row[2:]]
        for row in tables["Table 2"].rows
    }
    assert rows["agglutinative"] == [("+1.05", True), ("90.00", False)] and rows["fusional"][0] == (
        "-0.50",
        False,
    )
    assert all(len(tables[f"Table {n}"].rows) == 3 for n in (1, 3, 4))


def test_a_later_evaluation_joins_its_run(discrete, tmp_path, capsys):
    assert "no run under" in refusal(capsys, "report", tmp_path)
    shutil.copytree(discrete, tmp_path / "deep/down/run")
    udlens("test", "--ckpt_path", discrete, "--config=probes", "--run_dir", tmp_path / "later")
    (run,) = collect(find_runs([tmp_path, tmp_path / "deep"]))
    assert {"val/las", "probe/tense"} <= set(run.summary) and "probes" in run.figures()


def test_text_in_figures_and_tables_stays_text(monkeypatch, tmp_path):
    assert style.literal("$a_b$") == ("$a_b$", {"fontfamily": ["DejaVu Sans"], "parse_math": False})
    monkeypatch.setattr(style, "_family_for", lambda character: None)
    assert style.literal("கⲁ")[0] == "‹ka›‹alfa›"
    write_table(tmp_path / "t.csv", [{"word": "=1+1", "value": -1.5}])
    assert (tmp_path / "t.csv").read_text() == "word,value\n'=1+1,-1.5\n"


def test_the_page_works_offline_and_shows_hostile_words_as_text(
    train, treebank, annealing, on_tagger, tmp_path
):
    browser = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not browser:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    sentences = [
        s.with_columns({FORM: [*s.forms[:-1], HOSTILE], UPOS: [*s.column(UPOS)[:-1], "<b>$"]})
        for s in read(treebank / "toy-ud-train.conllu")
    ]
    data = f"--data.treebank={write_conllu(tmp_path / '<img src=x>$^$.conllu', sentences)}"
    runs = [
        train("<i>tagger", *SMALL_TAGGER, data, epochs=1),
        train("anneal", *annealing, data, "--anneal.beta_start=0.1", epochs=-1),
    ]
    for beta in (0, 1):
        runs.append(
            train(
                f"beta{beta}",
                "--config=vib-continuous",
                *on_tagger,
                *SMALL_TAGS,
                data,
                f"--model.beta={beta}",
                "--config=maps",
                "--maps.methods=[tsne]",
                "--maps.points=40",
                epochs=1,
            )
        )
    udlens("report", *runs, "--output", tmp_path / "report.html")
    with sync_playwright() as playwright:
        flags = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-quic",
            "--disable-sync",
        ]
        page = (
            playwright.chromium.launch(executable_path=browser, args=flags)
            .new_context(offline=True)
            .new_page()
        )
        trouble = []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:")) or trouble.append(request.url)
            ),
        )
        page.goto((tmp_path / "report.html").as_uri())
        assert (
            page.evaluate("window.hacked") is None
            and page.locator("img:not([src^='data:']), i").count() == 0
        )
        assert (
            page.locator("img[alt^='t-SNE of type tags']").evaluate("image => image.naturalWidth")
            > 0
        )

        parsers = page.locator("table", has=page.get_by_role("button", name="val/i_xt")).first
        column = parsers.locator("th").all_inner_texts().index("val/i_xt") + 1
        for descending in (True, False):
            parsers.get_by_role("button", name="val/i_xt").click()
            values = [
                float(text) for text in parsers.locator(f"td:nth-child({column})").all_inner_texts()
            ]
            assert len(values) == 3 and values == sorted(values, reverse=descending)

        page.locator(".word-choice").select_option(label=f"{HOSTILE} (<b>$)")
        assert "".join(page.locator(".heat th").all_inner_texts()) == HOSTILE
        assert page.locator(".heat tr").last.locator("td").count() == 128

        assert HOSTILE in page.locator(".tree .word").all_text_contents()
        child = page.locator(".tree .node .node").first
        assert child.is_visible()
        page.locator(".tree summary").first.click()
        assert not child.is_visible() and not trouble


def test_transferred_and_warm_started_weights_are_named_as_such(discrete, tmp_path):
    other = "--data.treebank=generated:isolating:sentences=20"
    udlens("test", "--ckpt_path", discrete, other, "--run_dir", tmp_path / "a")
    udlens(
        "fit", "--init_from", discrete, other, "--run_dir", tmp_path / "b", "--trainer.max_epochs=1"
    )
    warm, transferred = (row[1].text for row in blocks(tmp_path)["LAS"].rows)
    assert "init_from" in warm and "trained_on UD_Toy-Test" in transferred
