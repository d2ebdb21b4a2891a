"""The report's tables, through a real LaTeX."""

import re
import shutil
import subprocess

import made_up_runs as made_up
import pytest
from helpers import program, udlens

from udlens.report import latex
from udlens.report.blocks import Table
from udlens.report.cells import Cell, Column

TEXTS = [
    "".join(map(chr, range(128))),
    "[1]",
    "*",
    r"\input{x}",
    "őĳąđÞếư",
    "தமிழ் 漢 😀",
    "a--b",
    "βγ β",
]


def typeset(engine, file):
    """The text of the PDF that a file compiles to."""
    options = ["-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", file.name]
    result = subprocess.run([program(engine), *options], cwd=file.parent, capture_output=True)
    assert result.returncode == 0, result.stdout[-800:]
    reading = [program("pdftotext"), "-layout", file.with_suffix(".pdf"), "-"]
    return subprocess.check_output(reading).decode()


def paper(folder, body, size="10pt"):
    text = rf"\documentclass[{size}]{{article}}\begin{{document}}{body}\end{{document}}"
    (folder / "paper.tex").write_text(text, encoding="utf-8")
    return folder / "paper.tex"


def overfull(folder, name="paper"):
    log = (folder / f"{name}.log").read_text("latin-1")
    return re.findall(r"Overfull \\[hv]box.*|Float too large.*", log)


def test_the_latex_compiles_whatever_its_text(tmp_path):
    rows = [[Cell(text, strong=True)] for text in (*TEXTS, "word " * 1000, "W" * 2000)]
    table = Table("#1\n%", [Column("a_b\n\n&")], rows)
    text = typeset("pdflatex", paper(tmp_path, latex.tabular(table)))
    assert re.search(r"\\input\s*\{x\}", text) and "[U+0BA4]" in text and "a--b" in text
    assert overfull(tmp_path) == []


def test_every_exported_table_fits_a_plain_article(once, exported, tmp_path, monkeypatch):
    runs, model = (
        tmp_path / "runs",
        "/checkpoints/of/a/group/a_model_with_a_very_long_name_of_its_own",
    )
    made_up.sweep(runs, 6, bulk=20)
    made_up.annealed(runs / "anneal", made_up.HOSTILE)
    made_up.curve(runs / "curve")
    made_up.parser(runs / "discrete", discrete=True, bulk=20, settings={"data.embeddings": model})
    made_up.judge(runs / "mostly-wrong", model, wrong=39)
    made_up.feature_circuit(runs / "features", model)
    made_up.dictionary(runs / "labels", model, labels=[f"NOUN{n:W<11}" for n in range(45)])
    monkeypatch.setattr("udlens.report.export.images", lambda block: [])
    folder, roots = tmp_path / "out", [runs, once("studies", made_up.studies)]
    udlens("report", *roots, "--output", tmp_path / "report.html", "--export", folder)
    shutil.copytree(exported, folder / "awkward")
    files = [file for file in folder.rglob("*.tex") if file.name != "tables.tex"]
    assert len(files) > 200
    body = "".join(f"\\input{{{file.relative_to(folder).as_posix()}}}\\par\n" for file in files)
    text = typeset("pdflatex", paper(folder, body))
    assert "The keys to" in text and "0.70" in text
    assert overfull(folder) == []
    assert "Parsers" in typeset("pdflatex", folder / "tables.tex")
    assert overfull(folder, "tables") == []


def numbers(rows, columns):
    cells = [
        {"Name": f"row{row}"} | {f"Heading{n}": 100_000 + 100 * row + n for n in range(columns)}
        for row in range(rows)
    ]
    return latex.tabular(Table.of("", cells, ""))


@pytest.mark.parametrize("size", ["10pt", "11pt", "12pt"])
def test_a_table_too_wide_or_too_long_loses_no_cell_and_names_each_row(tmp_path, size):
    text = typeset("pdflatex", paper(tmp_path, numbers(70, 20), size))
    lines = re.findall(r"row(\d+)((?: +\d{6})+)", text)
    found = [(int(row), int(cell)) for row, cells in lines for cell in cells.split()]
    assert sorted(found) == [(row, 100_000 + 100 * row + n) for row in range(70) for n in range(20)]
    assert overfull(tmp_path) == []


def test_a_table_goes_into_a_float_or_a_box_as_one_tabular_does(tmp_path):
    small, long = numbers(3, 2), numbers(45, 20)
    assert small.count(r"\begin{tabular}") == 1
    assert r"\udlenscell{" not in small.partition(r"\begin{tabular}")[2]
    body = rf"\begin{{table}}\centering {small}\caption{{Mine}}\end{{table}}\setbox0\hbox{{{long}}}"
    assert "100201" in typeset("pdflatex", paper(tmp_path, body))


def test_a_greek_word_stays_whole_and_its_letters_are_no_symbols():
    text = latex.tabular(Table("", [Column("β")], [[Cell("βιβλιοθήκη, β=1")]]))
    assert text.count(r"$\beta$") == text.count("{β}{03B2}") == 2
    assert r"\penalty" not in text


def test_right_to_left_words_run_from_right_to_left(tmp_path):
    rows = [[Cell("one אב גד 12 two")], [Cell("אב 1.25 גד, ok הו")]]
    table = latex.tabular(Table("", [Column("Words")], rows))
    assert "[U+05D0][U+05D1] [U+05D2]" in typeset("pdflatex", paper(tmp_path, table))
    # A Latin letter stands for each Hebrew one, so that the test needs no font.
    letters = r'\newcommand{\udlenschar}[2]{\char\numexpr"#2-"05D0+`A\relax}'
    text = typeset("lualatex", paper(tmp_path, letters + table))
    assert "one DC BA 12 two" in text and "FE ok ,DC 1.25 BA" in text
    sentence = Table("", [Column("Words")], [[Cell("אב גד " * 60)]])
    assert typeset("lualatex", paper(tmp_path, letters + latex.tabular(sentence))).count("BA") == 60
    assert overfull(tmp_path) == []
