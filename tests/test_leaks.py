"""What must not leave the machine, and what a file from elsewhere must not bring onto it."""

import io
import json
import os
import sys
from pathlib import Path

import agreeing
import pytest
import torch
import wandb_stand_in
from helpers import QUICK_TAGGER, refusal, udlens, write_conllu
from released import record

from callbacks.wandb_logger import RunWandbLogger, WandbOptions, without_text
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens import UdlensError, load
from udlens._util.stored_names import check_stored_names
from udlens.storage.runs import RunFolder
from udlens_cli.training.request import Request

RELEASED = Path(record.__file__).parent / "format-2"
SECRET = "quokkas whisper"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with wandb_stand_in.logged_in() as running:
        yield running


@pytest.fixture
def model(tmp_path):
    for part in agreeing.planted():
        part.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def received(server, folder):
    """All that W&B has of a run."""
    run = server.runs[RunFolder(Path(folder)).info["id"]]
    return run, str([run.fields, run.lines, run.uploads])


def test_stimuli_go_to_wandb_only_if_asked(server, model):
    Path("pairs.csv").write_text(f"sentence_good,sentence_bad\n{SECRET} runo,{SECRET} runi\n")
    udlens("judge", model, "--pairs=pairs.csv", "--run_dir=usual")
    run, sent = received(server, "usual")
    assert "quokkas" not in sent
    (table,) = (json.loads(own) for name, own in run.uploads.items() if "tables/pairs_" in name)
    assert {"phenomenon", "margin"} <= set(table["columns"])
    assert SECRET in Path("usual/tables/pairs.csv").read_text()
    udlens("judge", model, "--pairs=pairs.csv", "--run_dir=asked", "--wandb.text=true")
    assert SECRET in received(server, "asked")[1]


@pytest.mark.parametrize("asked", [False, True])
def test_so_do_a_treebanks_sentences_and_words(asked, server, model):
    bank = write_conllu(Path("x.conllu"), agreeing.treebank(60).train)
    data = [f"--data.embeddings={model}", f"--data.treebank={bank}", f"--wandb.text={asked}"]
    udlens("fit", "--config=lens", "--data.stream=attention", *data, "--run_dir=heads")
    run, sent = received(server, "heads")
    forms = {row["form"] for row in RunFolder(Path("heads")).table("tables/head_arcs.csv")}
    assert (f'"{max(forms, key=len)}"' in sent) == asked
    assert any("head_arcs" in name and "html" in name for name in run.uploads) == asked
    pdi = ["--pdi.enabled=true", "--pdi.min_count=1", "--pdi.permutations=200"]
    udlens("fit", *QUICK_TAGGER, *pdi, f"--wandb.text={asked}", "--run_dir=tagger")
    summary = received(server, "tagger")[0].summary
    assert "figures/pdi" in summary
    assert ("figures/activation" in summary) == asked


def test_a_warning_that_quotes_the_text_stays_in_the_folder(server):
    bank = write_conllu(Path("x.conllu"), agreeing.treebank(30).train)
    with bank.open("a") as file:
        file.write("quokkas\tka\t_\tNOUN\t_\t_\t0\troot\t_\t_\n\n")
    faulty = [f"--data.treebank={bank}", "--data.skip_faulty=true"]
    udlens("fit", *QUICK_TAGGER, *faulty, "--run_dir=run")
    assert "quokkas" in str(RunFolder(Path("run")).warnings)
    assert "quokkas" not in received(server, "run")[1]


@pytest.mark.parametrize("asked", [False, True])
def test_uncommitted_files_are_saved_only_if_asked(asked, server, monkeypatch):
    """Left unset, it would be for the account on the server to decide."""
    if asked:
        monkeypatch.setenv("WANDB_SAVE_CODE", "true")
    folder = RunFolder(Path.cwd())
    folder.info = {"id": "1", "method": "tagger"}
    logger = RunWandbLogger(WandbOptions(), folder, {})
    saving = logger.experiment.settings.save_code
    logger.finish({})
    assert saving is asked


def test_a_column_of_unknown_text_is_left_out():
    rows = [{"layer": 1, "target": "upos", "own": None}, {"layer": 2, "own": "a b", "more": ["c"]}]
    assert without_text(rows) == [{"layer": 1, "target": "upos"}, {"layer": 2}]


@pytest.mark.parametrize("given, reporting", [(None, False), ("true", True)])
def test_wandb_reports_its_errors_only_if_the_user_says_so(given, reporting, monkeypatch):
    from wandb.env import error_reporting_enabled

    monkeypatch.setenv("WANDB_ERROR_REPORTING", given or "")
    if given is None:
        monkeypatch.delenv("WANDB_ERROR_REPORTING")
    udlens("--version")
    assert error_reporting_enabled() == reporting


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A module that can be imported, like one in site-packages, and has not been."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/installed.py").write_text(
        "from udlens.bottleneck import Gaussian\nclass Own(Gaussian): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "site"
    sys.modules.pop("installed", None)


def changed(run, changes):
    """A copy of a released checkpoint, with other values under some paths of keys."""
    saved = torch.load(RELEASED / run, weights_only=True)
    for keys, value in changes.items():
        *parents, last = keys.split()
        holder = saved
        for key in parents:
            holder = holder[int(key)] if key.isdigit() else holder.setdefault(key, {})
        holder[last] = value
    torch.save(saved, "changed.ckpt")
    return "changed.ckpt"


OWN = "installed.Own"


@pytest.mark.parametrize("part", ["bottleneck", "heads 0", "source"])
def test_loading_a_model_imports_nothing_new(part, installed):
    path = changed("continuous/best.ckpt", {f"udlens {part} class_path": OWN})
    with pytest.raises(UdlensError, match="names installed.Own.*UDLENS_IMPORTS=installed"):
        load(path)
    assert "installed" not in sys.modules


@pytest.mark.parametrize(
    "keys, value",
    [
        ("model bottleneck class_path", OWN),
        ("model head", OWN),
        ("model head", '{"class_path": "\\x69nstalled.Own"}'),
        ("model", "own.yaml"),
        ("config", "own.yaml"),
        ("data embeddings", f"{OWN}=5"),
        ("trainer logger", OWN),
        ("trainer callbacks", [{"class_path": "LambdaCallback", "init_args": {"setup": OWN}}]),
        ("trainer profiler", {"class_path": "subprocess.Popen"}),
    ],
)
def test_nor_does_a_command_that_takes_its_settings(keys, value, installed, capsys):
    Path("own.yaml").write_text(f"head: {OWN}")
    path = changed("stopped-continuous/last.ckpt", {f"udlens config {keys}": value})
    assert "would run its code" in refusal(capsys, "fit", "--ckpt_path", path)
    assert "installed" not in sys.modules


def test_nor_does_lightnings_own_loading(installed):
    path = changed("continuous/best.ckpt", {"hyper_parameters _instantiator": OWN})
    assert ParserModule.load_from_checkpoint(path).built
    path = changed("continuous/best.ckpt", {"hyper_parameters bottleneck class_path": OWN})
    for given in (path, io.BytesIO(Path(path).read_bytes())):
        with pytest.raises(UdlensError, match="would run its code"):
            ParserModule.load_from_checkpoint(given)
    path = changed("continuous/best.ckpt", {"datamodule_hyper_parameters embeddings": f"{OWN}=5"})
    with pytest.raises(UdlensError, match="would run its code"):
        ParserDataModule.load_from_checkpoint(path)
    assert "installed" not in sys.modules


@pytest.mark.parametrize("way", ["PYTHONPATH", "UDLENS_IMPORTS", "import"])
def test_the_user_can_allow_a_module(way, installed, monkeypatch):
    path = changed("continuous/best.ckpt", {"udlens bottleneck class_path": OWN})
    if way == "import":
        __import__("installed")
    else:
        value = f"nowhere{os.pathsep}site" if way == "PYTHONPATH" else "other,installed"
        monkeypatch.setenv(way, value)
    assert type(load(path).network.bottleneck).__name__ == "Own"


def test_naming_a_class_in_the_command_allows_it(installed):
    path = changed("continuous/best.ckpt", {"udlens config model bottleneck class_path": OWN})
    assert Request.parse("test", ["--ckpt_path", path, "--model.bottleneck", OWN]).task == "parser"


def test_neither_an_imported_package_nor_a_folder_of_its_name_allows_the_rest(
    tmp_path, monkeypatch
):
    (tmp_path / "numpy").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    check_stored_names(["numpy.ndarray", "results.csv"], "it")
    with pytest.raises(UdlensError, match="names numpy.f2py.__main__"):
        check_stored_names("numpy.f2py.__main__", "it")
