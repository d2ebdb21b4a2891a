"""The report's tables, through a real LaTeX."""

import math
import re
import subprocess

import made_up_runs as made_up
from helpers import program, udlens
from made_up_runs import HOSTILE

from udlens.report import latex
from udlens.report.blocks import Table
from udlens.report.cells import Cell, Column

TEXTS = ["".join(map(chr, range(128))), "[1]", "*", r"\input{x}", "őĳąđÞếư", "தமிழ் 漢 😀", "a--b"]


def test_the_latex_compiles_whatever_its_text(tmp_path):
    pdflatex, pdftotext = program("pdflatex"), program("pdftotext")
    runs, folder, info = tmp_path / "runs", tmp_path / "out", {"treebank": HOSTILE}
    made_up.parser(runs / "=1+1 & 50%_", 0.1, info=info, summary={"val/i_xt": math.log(2)})
    made_up.annealed(runs / "anneal", HOSTILE, info)
    udlens("report", runs, "--output", tmp_path / "report.html", "--export", folder)

    table = Table("#1\n%", [Column("a_b\n\n&")], [[Cell(text, strong=True)] for text in TEXTS])
    (folder / "odd.tex").write_text(latex.tabular(table), encoding="utf-8")
    names = [file.relative_to(folder).as_posix() for file in folder.glob("*/*/*.tex")]
    inputs = "".join(rf"\input{{{name}}}\par" + "\n" for name in ["odd.tex", *names])
    paper = rf"\documentclass{{article}}\begin{{document}}{inputs}\end{{document}}"
    (folder / "paper.tex").write_text(paper)
    for name in ("tables", "paper"):
        options = ["-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape"]
        result = subprocess.run([pdflatex, *options, name], cwd=folder, capture_output=True)
        assert result.returncode == 0, result.stdout[-800:]
    text = subprocess.check_output([pdftotext, folder / "paper.pdf", "-"]).decode()
    assert re.search(r"\\input\s*\{x\}", text) and "[U+0BA4]" in text and "a--b" in text
