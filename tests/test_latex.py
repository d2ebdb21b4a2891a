"""The report's tables, through a real LaTeX."""

import re
import shutil
import subprocess

import made_up_runs as made_up
from helpers import program
from test_report import blocks, views

from udlens.report import latex
from udlens.report.blocks import Table
from udlens.report.cells import Cell, Column

TEXTS = ["".join(map(chr, range(128))), "[1]", "*", r"\input{x}", "őĳąđÞếư", "தமிழ் 漢 😀", "a--b"]


def typeset(engine, file):
    """The text of the PDF that a file compiles to."""
    options = ["-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", file.name]
    result = subprocess.run([program(engine), *options], cwd=file.parent, capture_output=True)
    assert result.returncode == 0, result.stdout[-800:]
    reading = [program("pdftotext"), "-layout", file.with_suffix(".pdf"), "-"]
    return subprocess.check_output(reading).decode()


def paper(folder, body):
    text = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (folder / "paper.tex").write_text(text, encoding="utf-8")
    return folder / "paper.tex"


def test_the_latex_compiles_whatever_its_text(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "out")
    table = Table("#1\n%", [Column("a_b\n\n&")], [[Cell(text, strong=True)] for text in TEXTS])
    (folder / "odd.tex").write_text(latex.tabular(table), encoding="utf-8")
    names = [file.relative_to(folder).as_posix() for file in folder.glob("*/*/*.tex")]
    inputs = "".join(rf"\input{{{name}}}\par" + "\n" for name in ["odd.tex", *names])
    assert "Parsers" in typeset("pdflatex", folder / "tables.tex")
    text = typeset("pdflatex", paper(folder, inputs))
    assert re.search(r"\\input\s*\{x\}", text) and "[U+0BA4]" in text and "a--b" in text


def test_the_tables_of_circuits_channels_and_dictionaries_fit_an_article(tmp_path):
    found = blocks(made_up.circuit(tmp_path / "run", "model"))
    tables = [table for title, table in found.items() if title.endswith("nsubj_Number")]
    tables = [table for table in tables if isinstance(table, Table)]
    assert len(tables) == 10
    words = next(table for table in tables if table.columns[-1].name == "Top words")
    words.rows = [[*words.rows[0][:-1], Cell("государственными " * 8)]] * 10
    found = blocks(made_up.channel(tmp_path / "channel", "xlm-roberta-base"))
    tables += [
        table
        for table in found.values()
        if isinstance(table, Table) and "Used" in [c.name for c in table.columns]
    ]
    assert len(tables) == 23
    made_up.feature_circuit(tmp_path / "sparse" / "circuit", "xlm-roberta-base")
    labels = [f"NOUN{number:-<11}" for number in range(45)]
    made_up.dictionary(tmp_path / "sparse" / "probe", "xlm-roberta-base", labels=labels)
    tables += [
        block
        for section in views(tmp_path / "sparse")
        if section.title in ("Sparse features", "Circuits")
        for block in section.every_block
        if isinstance(block, Table)
    ]
    assert len(tables) == 48
    body = "".join(rf"\noindent{latex.tabular(table)}\par" for table in tables)
    assert "nsubj:pass, before" in typeset("pdflatex", paper(tmp_path, body))
    assert re.findall(r"Overfull \\[hv]box.*", (tmp_path / "paper.log").read_text("latin-1")) == []


def test_right_to_left_words_run_from_right_to_left(tmp_path):
    rows = [[Cell("one אב גד 12 two")], [Cell("אב 1.25 גד, ok הו")]]
    table = latex.tabular(Table("", [Column("Words")], rows))
    assert "[U+05D0][U+05D1] [U+05D2]" in typeset("pdflatex", paper(tmp_path, table))
    # A Latin letter stands for each Hebrew one, so that the test needs no font.
    letters = r'\newcommand{\udlenschar}[2]{\char\numexpr"#2-"05D0+`A\relax}'
    text = typeset("lualatex", paper(tmp_path, letters + table))
    assert "one DC BA 12 two" in text and "FE ok ,DC 1.25 BA" in text
