"""The Python and the commands in the docs of the latest release still run, on tiny stand-ins."""

import json
import re
import shlex
import shutil
from functools import partialmethod
from pathlib import Path

import agreeing
import pytest
from helpers import INPUTS, SMALL_PARSER, summary
from released import record

import udlens
from udlens_cli import recipes
from udlens_cli.main import Parser, main
from udlens_cli.sweeps.checks import check_options
from udlens_cli.sweeps.definition import Sweep
from udlens_cli.training.lightning_cli import UdlensCLI

RELEASE = Path(record.__file__).parent / "format-3"
DOCS = json.loads((RELEASE / "docs.json").read_text("utf-8"))
DECODER = RELEASE.with_name("format-3-transformer") / "decoder"
LANGUAGE = "generated:isolating:sentences=40"
HUB_MODEL = r"\b(distilbert|FacebookAI|google-bert|openai-community)/[\w-]+"
UD_NAME = r"\b(UD_)?(English|Greek|Hungarian|Tamil|Turkish)-\w+"


def run(page, replaced=(), **names):
    """`replaced` has pairs of a pattern and its stand-in."""
    code = "\n".join(DOCS["python"][page])
    for pattern, stand_in in replaced:
        code, count = re.subn(pattern, stand_in, code)
        assert count, pattern
    exec(code, names)
    return names


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, stored in (("tagger", "tagger"), ("parser", "annealed"), ("curve", "curve")):
        shutil.copytree(RELEASE / stored, Path("runs", name))
    shutil.copy(INPUTS / "clean.conllu", "input.conllu")


def test_no_page_is_left_out_of_these():
    tried = re.findall(r'"([\w-]+\.(?:md|ipynb))"', Path(__file__).read_text("utf-8"))
    others = DOCS["python"].keys() - tried
    assert not any("udlens" in block for page in others for block in DOCS["python"][page])


@pytest.mark.brief
def test_the_api_page():
    names = run("python.md", [("forward_units=64", "forward_units=8")])
    assert len(names["coarse"]) == 2
    assert Path("pdi.png").exists()
    assert names["module"].results["test/las"] > 0
    assert "café" in Path("parsed.conllu").read_text(encoding="utf-8")


def test_the_extensions(train, tmp_path, monkeypatch):
    (tmp_path / "released_mine.py").write_text("\n".join(DOCS["python"]["architecture.md"]))
    monkeypatch.syspath_prepend(tmp_path)
    uses = " ".join(DOCS["uses"]).replace("mine.", "released_mine.")
    folder = train("mine", *uses.split(), *SMALL_PARSER, epochs=1)
    results, model = summary(folder), udlens.load(folder)
    assert results["mine/tag_length"] > 0
    assert results["val/side"] > 0.6
    assert model.tags(["a", "b"]).vectors.shape == (2, 16)
    assert {"Side", "SideProb"} == set(model.annotate(["a"], confidences=True)[0]["misc"])


def test_the_page_on_rates():
    names = run("curve.md", [("rate=3", "rate=2"), ("rate=5", "rate=1.8")])  # the tiny curve's
    assert len(names["coarse"].annotate(["ka"])) == 1


def test_the_page_on_tags():
    names = run("tags.md")
    assert sum(map(len, names["parsed"])) == names["about"]["words"] == 7


def test_the_page_on_encoders():
    assert run("encoders.md")["vectors"].shape == (3, 256)


def test_the_page_on_reports():
    assert len(run("report.md")["runs"]) == 3


@pytest.mark.brief
def test_the_page_on_the_lens():
    names = run("lens.md", [(HUB_MODEL, "runs/tagger"), (UD_NAME, record.LANGUAGE)])
    assert len(names["best"]) == 3
    assert Path("layers.png").exists()


@pytest.mark.brief
def test_the_page_on_comparisons():
    names = run(
        "comparisons.md", [(HUB_MODEL, "runs/tagger"), (f'{UD_NAME}"', f'{LANGUAGE}", epochs=1')]
    )
    assert names["best"][["seeds", "difference"]].values.tolist() == [[3, 0], [3, 0]]


@pytest.mark.brief
def test_the_page_on_ones_own_model():
    names = run("own-models.md", [(HUB_MODEL, str(DECODER)), (UD_NAME, LANGUAGE)])
    assert names["found"].vectors[2].shape == (3, 8)
    assert (len(names["result"].layers), len(names["baseline"].layers)) == (3, 1)


def test_the_pages_on_pairs_and_edits():
    for part in agreeing.planted():
        part.save_pretrained("model")
    small = [(HUB_MODEL, "model"), (f'"{UD_NAME}"', "TREEBANK")]
    assert set(run("pairs.md", small, TREEBANK=agreeing.treebank())["mistakes"].feature) == {
        "Gender"
    }
    assert run("interventions.md", small, TREEBANK=agreeing.treebank())["flips"].accuracy.min() == 0
    assert len([*Path().glob("*.png")]) == 3


@pytest.mark.brief
def test_the_tutorial():
    names = run("tutorial.ipynb", [(HUB_MODEL, str(DECODER)), (UD_NAME, LANGUAGE)])
    assert names["tree"].index.tolist() == [0, 1, 2]
    assert "beyond the word" in Path("layers.tex").read_text()


# The commands.

#: What stands for the parts of a command that a reader fills in, or that would be downloaded.
STAND_INS = {
    r"'\[--config' FRAGMENT .*": "--config small-parser --data.treebank T",
    r"'\[(--\w+)' '(\w)\]'": r"\1 \2",
    r"^(validate --rate)$": r"\1 2 --ckpt_path runs/curve",
    r"^(judge --pairs|judge MODEL)$": "judge MODEL --pairs greek.jsonl",
    r"^(predict --confidences)$": r"\1 RUN",
    r"^(score --by)$": r"\1 upos -- GOLD PREDICTED",
    r"^(fit (?!.*(treebank|ckpt_path|init_from|config.yaml|help)).*)": r"\1 --data.treebank T",
    r"^(validate (?!.*ckpt_path).*)": r"\1 --ckpt_path RUN",
    r"(--data.as_written true)": r"\1 --data.embeddings MODEL",
    r"(?<=, )Turkish-IMST": record.LANGUAGE,  # the second of two
    r"\bRECIPE\b": "vib-continuous",
    r"\b(MODEL|NAME)\b|" + HUB_MODEL: str(DECODER),
    r"\b(T|OTHER)\b|" + UD_NAME: LANGUAGE,
    r" --data.release 2.16": "",  # which a generated language has none of
    r"(DIR/config.yaml)": rf"\1 --data.embeddings {RELEASE / 'tagger'}",  # which has moved
    r"\bLENS_RUN\b": str(RELEASE / "lens"),
    r"\bDIR/last.ckpt": str(RELEASE / "stopped-continuous/last.ckpt"),
    r"\b(IDEN_RUN|RUN|DIR|runs/both)\b": str(RELEASE / "continuous"),
    r"--rate 3": "--rate 2",
}


class Parsed(Exception):
    """Ends a command once its parser has accepted it."""


def parsed(arguments):
    """What a command's own parser makes of its arguments."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed) as stop:

        def parse(parser, given, method):
            patch.undo()  # since each of these methods may call another
            raise Parsed(getattr(parser, method)(given))

        for method in ("parse_args", "parse_intermixed_args", "parse_known_args"):
            patch.setattr(Parser, method, partialmethod(parse, method=method))
        main(arguments)
    return stop.value.args[0]


def refuse_idle_options(request):
    UdlensCLI(request, build=False).refuse_idle_options()
    return 0


@pytest.mark.parametrize("command", DOCS["commands"])
def test_a_command_is_refused_for_none_of_its_options(command, monkeypatch):
    monkeypatch.setattr("udlens_cli.training.session.run", refuse_idle_options)
    for pattern, stand_in in STAND_INS.items():
        command = re.sub(pattern, stand_in, command)
    arguments, treebank = shlex.split(command), f"--data.treebank={LANGUAGE}"
    match arguments[0]:
        case "fit" if re.search(r"--\S*help\b", command):
            with pytest.raises(SystemExit, match="0"):
                main(arguments)
        case "fit" | "validate" | "test" | "judge":
            assert main(arguments) == 0
        case "sweep":
            own, others = parsed(arguments)
            check_options(Sweep(recipes.find_sweep(own.file), [*others, treebank], own.parameter))
        case "series" | "matrix":
            own, others = parsed(arguments)
            assert main(["fit", "--config=lens", treebank, *others]) == 0
        case _:
            assert parsed(arguments)
