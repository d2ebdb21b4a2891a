"""What follows from a study's entry, and from a field of the reading's spec."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest
from architectures import saved, tiny_model, tokenizer
from helpers import refusal, udlens

import udlens as package
from udlens.lens import activations, judge
from udlens.storage.runs import flatten
from udlens.studies import STUDIES
from udlens.treebank import load_treebank
from udlens_cli.training import short
from udlens_cli.training.lightning_cli import UdlensCLI
from udlens_cli.training.request import Request

TREEBANK = "generated:isolating:sentences=40"
COMMANDS = {entry.command.name: entry for entry in STUDIES.values() if entry.command}
TOY = """
from udlens._util.measure import Measure
from udlens.studies import STUDIES
from udlens.studies.entry import LAYERS, TREEBANK, Command, Entry, Option, Plot

STUDIES["toy"] = Entry(
    task="toy",
    title="Norms",
    description="The vectors of {models} were measured.",
    reads="samples",
    study="toy_study:Norms",
    settings="toy_study:NormSettings",
    command=Command(
        "norms", "measure", "any encoder", [TREEBANK], [LAYERS, Option("model.order", "P", "order")]
    ),
    measures={"longest": Measure("Longest mean norm", definition="Of any layer.")},
    figures={"norms": Plot("toy_study:figure", ["norms"], shows_words=False)},
    section="toy_study:section",
    shown_tables=["norms"],
)
"""
COMMAND_LINES = """
import json, sys
from udlens_cli.main import main

sys.exit(max(main(line) for line in json.loads(sys.argv[1])))
"""


def in_a_new_process(script, *arguments, cwd, path=()):
    folders = [*path, Path(__file__).parent, Path(package.__file__).parents[1]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_one_module_and_one_entry_give_a_study_all_that_the_others_have(tmp_path):
    model = saved(tiny_model("bert"), tmp_path / "model")
    study = ["norms", model, "--treebank", TREEBANK, "--layers", "0", "2", "--order=1"]
    lines = [["--help"], [*study, "--run_dir=run"], ["report", "run"], ["dashboard", "--dry_run"]]
    quick = "import udlens._util.progress as p; p.SECONDS_BETWEEN_LINES = 1e-9"
    done = in_a_new_process(TOY + quick + COMMAND_LINES, json.dumps(lines), cwd=tmp_path)

    assert re.search(r"norms +measure", done.stdout)
    assert "Norms: 1 of 2 jobs" in done.stderr
    with (tmp_path / "run/tables/norms.csv").open() as file:
        norms = {int(row["layer"]): float(row["norm"]) for row in csv.DictReader(file)}
    vectors = activations(model, load_treebank(TREEBANK).dev, [0, 2]).vectors
    assert norms == pytest.approx({k: v.abs().sum(1).mean().item() for k, v in vectors.items()})
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary == {"toy/longest": pytest.approx(max(norms.values()))}
    assert "order: 1" in (tmp_path / "run/config.yaml").read_text()
    assert (tmp_path / "run/figures/norms.png").exists()
    page = (tmp_path / "report.html").read_text()
    for text in ("How long the vectors are", "were measured.", "Longest mean norm"):
        assert text in page
    assert "Norms\n  figures/norms\n  tables/norms" in done.stdout


NEW_OPTION = """
import sys
from pathlib import Path
import udlens.runtime

# The spec, with one more line.
sys.modules["udlens.runtime.spec"] = spec = type(sys)("udlens.runtime.spec")
text = Path(udlens.runtime.__file__).with_name("spec.py").read_text()
line = "    as_written: bool |"
exec(text.replace(line, "    stride: int = 1\\n" + line), vars(spec))

from udlens import load
from udlens.embeddings import open_source
from udlens.lens import activations, judge
from udlens_cli.main import main

model, options = sys.argv[1], sys.argv[2:]
assert open_source(model, stride=2).key() != open_source(model).key()
assert activations(model, [["a"]], stride=2).words == [["a"]]
options += [f"--data.embeddings={model}", "--data.stride=2", "--run_dir=run"]
assert main(["fit", *options]) == 0
assert load("run").source.transformer.spec.stride == 2
assert main(["validate", "--ckpt_path=run", "--data.stride=3"]) == 2
"""


@pytest.mark.brief
def test_a_new_reading_option_is_one_line_of_the_spec(tmp_path):
    options = ["--config=iden", "--config=small-parser", "--trainer.max_epochs=1"]
    options += [f"--data.treebank={TREEBANK}", "--inspection.enabled=false"]
    model = saved(tiny_model("bert"), tmp_path / "model")
    done = in_a_new_process(NEW_OPTION, model, *options, cwd=tmp_path)
    assert "trained with --data.stride 2" in done.stderr


@pytest.mark.parametrize("entry", STUDIES.values(), ids=STUDIES)
def test_every_path_of_an_entry_leads_to_code(entry):
    paths = [entry.study, entry.settings, entry.section, *(p.draw for p in entry.figures.values())]
    assert all(callable(resolve_name(path)) for path in paths if path)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_short_help_fits_one_screen_and_gives_the_true_defaults(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        udlens(name, "--help")
    lines, entry = capsys.readouterr().out.splitlines(), COMMANDS[name]
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    given, defaults = [f"--config={entry.task}", f"--data.treebank={TREEBANK}"], {}
    for more in [["--model.dictionary=d"], []] if name == "probe" else [[]]:
        defaults |= flatten(UdlensCLI(Request.parse("fit", given + more), build=False).settings)
    for option in (*entry.command.data, *entry.command.options):
        assert option.key in defaults
        if number := re.search(r"default: (\d+)", option.help):
            assert defaults[option.key] == int(number[1])


@pytest.mark.parametrize(
    "line, expected",
    [
        (
            "probe m --treebank t --layers 0 4 --targets upos feats:Case --control",
            {"data.layers": [0, 4], "model.targets": ["upos", "feats:Case"], "data.control": True},
        ),
        ("probe m --treebank t --layers 3 --stream attention", {"data.layers": [3]}),
        (
            "probe m --treebank t --layers all --precision bf16",
            {"data.layers": None, "data.encoder_precision": "bf16"},
        ),
        ("judge m --treebank t --layers all", {"data.layers": "all", "data.treebank": "t"}),
        (
            "judge m --treebank t u --phenomena det_Gender --min_distance 2",
            {"data.treebank": ["t", "u"], "data.phenomena": ["det_Gender"], "data.min_distance": 2},
        ),
        (
            "judge m --pairs a,b.csv --layers 1,2",
            {"data.pairs": ["a,b.csv"], "data.layers": [1, 2]},
        ),
        (
            "intervene m --treebank t --phenomena det_Gender --methods swap das --model.folds 3",
            {"model.phenomena": ["det_Gender"], "model.methods": ["swap", "das"], "model.folds": 3},
        ),
    ],
)
def test_a_short_command_spells_out_its_options(line, expected, monkeypatch):
    settings = {}

    def start(command, arguments, typed):
        settings.update(flatten(UdlensCLI(Request.parse(command, arguments), build=False).settings))
        return 0

    monkeypatch.setattr(short, "start", start)
    udlens(*line.split())
    assert settings["data.embeddings"] == "m"
    assert {key: settings[key] for key in expected} == expected


@pytest.mark.parametrize(
    "line, cause",
    [
        ("probe m", "give --treebank T"),
        ("judge m", "give --pairs FILE or --treebank T"),
        ("intervene --model.folds 3 m --treebank t", "give MODEL before the options"),
        ("probe --layers 1 2 m --treebank t", "give MODEL before the options"),
        ("probe m --treebank t --treebank u", "--treebank is given more than once"),
        ("intervene m --treebank t --methods swap foo", "'erase'] is due; add --help"),
        ("probe m --treebank t --data.treebank u", "given in two ways"),
    ],
)
def test_a_short_commands_mistakes_are_refused(line, cause, capsys):
    assert cause in refusal(capsys, *line.split())


def test_a_word_other_than_all_is_no_choice_of_layers():
    model = tiny_model("gpt2", "AutoModelForCausalLM")
    with pytest.raises(package.UdlensError, match="give whole numbers"):
        judge(model, [("a", "b")], layers="last", tokenizer=tokenizer())
