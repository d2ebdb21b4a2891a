"""The code in the docs runs and uses the declared API, and their links lead somewhere."""

import ast
import functools
import importlib
import inspect
import json
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import agreeing
import planted_features
import pytest
from architectures import saved, tiny_model
from helpers import INPUTS, SMALL_PARSER, summary
from released.promises import declared_in

from udlens import load
from udlens_cli.sweeps.definition import Sweep

ROOT = Path(__file__).parents[1]
PACKAGES = ("udlens", "callbacks", "datamodules", "lightning_modules")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "docs/tutorial.ipynb"]


def text_of(page):
    """A page's Markdown. A notebook's code cells become fenced blocks, without their magics."""
    if page.suffix == ".md":
        return page.read_text()
    parts = []
    for cell in json.loads(page.read_text())["cells"]:
        source = "".join(line for line in cell["source"] if not line.startswith("%"))
        parts.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
    return "\n\n".join(parts)


def blocks_in(page, language, sections=()):
    """A page's blocks of code, or only those under the second-level headings that are named."""
    text = text_of(ROOT / "docs" / page)
    if sections:
        under = {part.partition("\n")[0]: part for part in text.split("\n## ")}
        text = "\n".join(under[section] for section in sections)
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def python_in(page, *sections):
    return "\n".join(blocks_in(page, "python", sections))


def is_declared(path):
    """Whether each step of a dotted path is a public package, or is declared by the one before."""
    package, *names = path.split(".")
    found = importlib.import_module(package)
    for name in names:
        if not inspect.ismodule(found):
            return hasattr(found, name)
        inner = f"{found.__name__}.{name}"
        if inner not in declaring_packages() and name not in declared_in(found):
            return False
        found = pkgutil.resolve_name(inner)
    return True


@functools.cache
def declaring_packages():
    return sorted(
        ".".join(file.parent.relative_to(ROOT).parts)
        for package in PACKAGES
        for file in (ROOT / package).rglob("__init__.py")
        if re.search(r"^__all__\b", file.read_text(), re.M)
    )


def paths_in(page):
    """Dotted paths of ours that a page imports, reads from an import, or quotes in its prose."""
    nodes, imported = list(ast.walk(ast.parse(python_in(page)))), {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            imported |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        elif isinstance(node, ast.Import):
            imported |= {a.asname or a.name: a.name for a in node.names}
    paths = set(imported.values()) | set(re.findall(r"`(\w+(?:\.\w+)+)[`(]", text_of(page)))
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in imported:
            paths.add(f"{imported[node.value.id]}.{node.attr}")
    return sorted(path for path in paths if path.partition(".")[0] in PACKAGES)


@pytest.mark.brief
def test_the_api_page(tagger, annealed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/tagger").symlink_to(tagger)
    Path("runs/parser").symlink_to(annealed)
    shutil.copy(INPUTS / "clean.conllu", "input.conllu")
    names = {}
    exec(python_in("python.md"), names)
    assert len(names["coarse"]) == 2 and Path("pdi.png").exists()
    assert names["module"].results["test/las"] > 0 and names["module"].hparams.beta == 0.03
    assert "café" in Path("parsed.conllu").read_text(encoding="utf-8")


def test_the_section_on_exporting_tags(discrete, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(INPUTS / "clean.conllu", "input.conllu")
    names = {"RUN": discrete}
    exec(python_in("curve.md", "Exporting tags").replace('"runs/parser"', "RUN"), names)
    assert sum(map(len, names["parsed"])) == names["about"]["words"] == 7


def test_the_section_on_curves():
    code = python_in("curve.md", "The whole curve from one run").replace('"runs/curve"', "CURVE")
    names = {"CURVE": ROOT / "tests/released/format-2/curve"}  # its rates end at 2.6 nats
    exec(code.replace("rate=3", "rate=1").replace("rate=5", "rate=2"), names)
    assert names["coarse"].rates == names["model"].rates


def test_the_four_extensions(train, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(python_in("architecture.md"))
    monkeypatch.syspath_prepend(tmp_path)
    uses = re.findall(r"Use it with `(.*?)`", (ROOT / "docs/architecture.md").read_text())
    run = train("mine", *" ".join(uses).split(), *SMALL_PARSER, epochs=1)
    assert len(uses) == 4 and summary(run)["mine/tag_length"] > 0
    assert load(run).tags(["a", "b"]).vectors.shape == (2, 16)
    assert summary(run)["val/side"] > 0.6 and 0 < summary(run)["val/h_y"] < 0.7
    assert {"Side", "SideProb"} == set(load(run).annotate(["a"], confidences=True)[0]["misc"])


def test_the_sweep_file_is_the_shipped_one_and_runs_the_command_shown():
    shipped = ROOT / "configs/sweeps/beta.yaml"
    assert blocks_in("sweeps.md", "yaml") == [shipped.read_text()]
    (command,) = (block for block in blocks_in("sweeps.md", "sh") if "udlens fit" in block)
    sweep = Sweep(shipped, [], [])
    trials = [["udlens", *sweep.arguments(values)] for values in sweep.grid()]
    assert len(trials) == 14 and shlex.split(command.replace("\\\n", "")) in trials


def test_the_reference_has_every_package_that_declares_names():
    listed = re.findall(r"^::: (\S+)", text_of(ROOT / "docs/reference.md"), re.M)
    assert sorted(listed) == declaring_packages()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_only_declared_names_are_used(page):
    assert [path for path in paths_in(page) if not is_declared(path)] == []


def test_private_and_aliased_names_do_not_pass_for_declared():
    assert all(map(is_declared, ["udlens.load", "udlens.lens.probe", "callbacks.Reporter.of"]))
    others = ["udlens.embeddings.lookup.open_source", "udlens.networks.Gaussian", "udlens.nothing"]
    assert not any(map(is_declared, [*others, "udlens.analysis.pdi.np"]))


def test_links():
    """`mkdocs build --strict` checks their anchors, and this that they also work in a clone."""
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\(([^)#:]+)[)#]", text_of(page))
    ]
    assert len(links) > 10 and [link for link in links if not link.exists()] == []


@pytest.mark.brief
def test_the_sections_on_ones_own_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = saved(tiny_model("gpt2", "AutoModelForCausalLM"), tmp_path / "model")
    code = python_in("encoders.md", "A model in memory", "Activations", "Ready-made vectors")
    code, names = code.replace("distilbert/distilgpt2", folder), {}
    exec(code.replace("English-EWT", "generated:isolating:sentences=40"), names)
    assert names["found"].vectors[2].shape == (3, 16) and len(names["result"].layers) == 4
    assert len(names["baseline"].layers) == 1


def test_the_pages_on_pairs_and_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in agreeing.planted():
        part.save_pretrained("model")
    code = "".join(
        python_in(f"{page}.md") for page in ("pairs", "interventions", "circuits", "channel")
    )
    code = re.sub(r'"(FacebookAI|distilbert)/.*?"', '"model"', code)
    names = {"TREEBANK": agreeing.treebank()}
    exec(re.sub(r'"(Hungarian-Szeged|UD_English-ParTUT)"', "TREEBANK", code), names)
    assert set(names["mistakes"].feature) == {"Gender"} and names["flips"].accuracy.min() == 0
    assert len([*tmp_path.glob("*.png")]) == 3 and len(names["words"]) == 3


def test_the_page_on_dictionaries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = python_in("dictionaries.md")
    code = code.replace('"distilbert/distilgpt2", "UD_English-ParTUT"', "MODEL, TREEBANK")
    for call, planted, parts, hook in (
        ("probe", planted_features, planted_features.model(), "blocks.0.hook_resid_pre"),
        ("circuit", agreeing, agreeing.planted(), "blocks.0.hook_resid_post"),
    ):
        for part in parts:
            part.save_pretrained(call)
        planted_features.signs(planted.WIDTH).save(Path(f"{call}-features"), hook)
        own = f'{call}("{call}", {planted.__name__}.treebank(), dictionary="{call}-features")'
        code = code.replace(f'{call}(MODEL, TREEBANK, dictionary="distilgpt2-layer3")', own)
    exec(code, names := {"agreeing": agreeing, "planted_features": planted_features})
    assert {*names["found"].top_units.label} >= {"NOUN", "VERB"} and Path("controls.pdf").exists()
    assert names["used"].dictionary.error_share[0] == pytest.approx(0, abs=1e-4)


def test_the_page_on_comparisons():
    code = re.sub(r'"(google-bert|FacebookAI)/.*?"', "MODEL", python_in("comparisons.md"))
    code = code.replace('"Hungarian-Szeged"', '"generated:isolating:sentences=20", epochs=1')
    exec(code, names := {"MODEL": lambda words: [[len(word), ord(word[0])] for word in words]})
    assert names["best"][["seeds", "difference"]].values.tolist() == [[3, 0], [3, 0]]
