"""What a run folder remembers: its warnings, its command, its libraries and its model."""

import json
import logging
import shlex
import subprocess
import sys

import made_up_runs
import pytest
import torch
import transformers
import yaml
from architectures import tiny_model, tokenizer
from helpers import QUICK_TAGGER, SMALL_PARSER, TINY_BERT, udlens, write_conllu
from huggingface_hub import snapshot_download
from lightning import Trainer

from callbacks import Reporter
from datamodules import TaggerDataModule
from lightning_modules import TaggerModule
from udlens import load_runs
from udlens._util.heard import Heard
from udlens.results import read_results
from udlens.storage.runs import RunFolder
from udlens.treebank.generated import Language

pytestmark = pytest.mark.brief


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def info(run):
    return json.loads((run / "run.json").read_text("utf-8"))


@pytest.fixture
def faulty(tmp_path):
    """A treebank with a row that is too short, and a file that is left out."""
    for split, count in (("train", 40), ("dev", 9)):
        write_conllu(
            tmp_path / f"bank/x-{split}.conllu", Language("isolating").sample(split, count)
        )
    with (tmp_path / "bank/x-train.conllu").open("a") as file:
        file.write("1\tka\t_\n\n")
    (tmp_path / "bank/x-test.conllu.txt").touch()
    return tmp_path / "bank"


def test_the_folder_has_each_warning_that_the_terminal_had(faulty, tmp_path, capsys):
    fit = ["fit", *QUICK_TAGGER, f"--data.treebank={faulty}", "--data.skip_faulty=true"]
    udlens(*fit, "--run_dir=run")
    lines = capsys.readouterr().err.splitlines()
    shown = [line.removeprefix("Warning: ") for line in lines if line.startswith("Warning: ")]
    assert len(shown) == 2
    assert info(tmp_path / "run")["warnings"] == shown

    pdi = ["--pdi.enabled=true", "--pdi.min_count=1000"]
    udlens("validate", "--ckpt_path=run", "--run_dir=run", *pdi)
    *earlier, added = info(tmp_path / "run")["warnings"]
    assert earlier == shown
    assert "PDI" in added
    udlens("fit", *QUICK_TAGGER, "--run_dir=sound")
    assert info(tmp_path / "sound")["warnings"] == []


def test_a_datamodule_tells_every_run_that_it_serves(faulty, tmp_path):
    data = TaggerDataModule(str(faulty), skip_faulty=True)
    for name in ("first", "second"):
        trainer = Trainer(
            max_epochs=1, logger=False, enable_checkpointing=False, callbacks=[Reporter(name)]
        )
        trainer.fit(TaggerModule(character_size=8, word_units=8), datamodule=data)
        assert len(info(tmp_path / name)["warnings"]) == 2
        assert info(tmp_path / name)["command"] == shlex.join(sys.orig_argv)


def test_a_script_still_sees_a_warning_that_is_kept():
    script = """
import logging
from udlens._util.heard import Heard
with Heard() as heard:
    logging.getLogger("udlens.treebank").warning("of %s", "data")
print(heard.warnings)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("['of data']\n", "of data\n")


def test_warnings_of_other_libraries_and_of_the_server_are_not_kept():
    with Heard() as heard:
        for name in ("matplotlib", "callbacks.wandb_logger", "callbacks.pdi"):
            logging.getLogger(name).warning(name)
    assert heard.warnings == ["callbacks.pdi"]


def test_a_run_on_cached_vectors_has_the_warnings_and_names_its_model(tmp_path):
    odd = "1\t🦦\t_\tNOUN\t_\t_\t0\troot\t_\t_\n2\tka{}\t_\tNOUN\t_\t_\t1\tobj\t_\t_\n\n"
    (tmp_path / "odd.conllu").write_text("".join(map(odd.format, range(20))), "utf-8")
    options = ["--config=iden", "--data.treebank=odd.conllu", f"--data.embeddings={TINY_BERT}"]
    for name in ("first", "second"):
        udlens("fit", *options, *SMALL_PARSER, "--trainer.max_epochs=1", f"--run_dir={name}")
    first, second = info(tmp_path / "first"), info(tmp_path / "second")
    assert any("words are unknown" in text for text in first["warnings"])
    assert second["warnings"] == first["warnings"]
    commit = snapshot_download(TINY_BERT, allow_patterns="config.json").rpartition("/")[2]
    assert (second["model"], second["revision"]) == (TINY_BERT, commit)


def test_so_has_it_a_warning_about_the_tokenizer_that_made_them(tmp_path):
    pieces = tokenizer()
    tiny_model("bert", vocab_size=len(pieces)).save_pretrained("model")
    pieces.add_tokens(["otter"])
    pieces.save_pretrained("model")
    data = ["--data.treebank=generated:isolating:sentences=30", "--data.embeddings=model"]
    for name in ("first", "second"):
        options = [*data, *SMALL_PARSER, "--trainer.max_steps=1", f"--run_dir={name}"]
        udlens("fit", "--config=iden", *options)
        assert any("added tokens" in text for text in info(tmp_path / name)["warnings"])


def test_each_command_is_kept_with_its_versions(tmp_path):
    first = ["fit", *QUICK_TAGGER, "--run_dir=a run"]
    later = [
        ["fit", "--ckpt_path=a run", "--trainer.max_epochs=3"],
        ["test", "--ckpt_path=a run", "--run_dir=a run"],
    ]
    for command in (first, *later):
        udlens(*command)
    kept = info(tmp_path / "a run")
    assert shlex.split(kept["command"]) == ["udlens", *first]
    assert [shlex.split(own["command"])[1:] for own in kept["later_commands"]] == later
    assert kept["versions"]["torch"] == torch.__version__
    assert kept["later_commands"][0]["versions"]["transformers"] == transformers.__version__
    assert "started_by" not in kept


def test_a_trial_names_its_sweep(tmp_path):
    content = {"method": "grid", "command": ["udlens", "fit", "${args}"]}
    content["parameters"] = {"seed_everything": {"values": [7]}}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content))
    sweep = ["sweep", "sweep.yaml", "--local", "--run_dir=trials", *QUICK_TAGGER]
    udlens(*sweep)
    (run,) = read_results(["trials"]).runs
    assert shlex.split(run.info["started_by"]) == ["udlens", *sweep]
    assert run.info["command"].startswith("udlens fit --seed_everything=7")
    assert run.info["versions"]["torch"] == torch.__version__


def test_only_a_downloaded_treebank_has_a_release(faulty, tmp_path, monkeypatch):
    monkeypatch.setattr("udlens.treebank.discovery.download", lambda *_: faulty)
    for name, treebank in (("named", "Toy-Test"), ("folder", faulty)):
        given = [f"--data.treebank={treebank}", "--data.skip_faulty=true", f"--run_dir={name}"]
        udlens("fit", *QUICK_TAGGER, *given)
    assert RunFolder(tmp_path / "named").config["data"]["release"] == "2.3"
    assert RunFolder(tmp_path / "folder").config["data"]["release"] is None
    udlens("fit", "--config=folder/config.yaml", "--run_dir=again")
    earlier = made_up_runs.parser(tmp_path / "earlier")
    assert RunFolder(earlier).config["data"]["release"] == "2.3"
    releases = load_runs(tmp_path).set_index("run")["data.release"]
    assert releases.dropna().to_dict() == {"named": "2.3"}


def test_the_report_shows_warnings_and_the_command_as_text(tmp_path):
    text = f"x.conllu has {made_up_runs.HOSTILE}"
    for name in ("a", "b"):
        kept = {"warnings": [text], "command": f"udlens fit <b>{name}</b>", "revision": "c0ffee"}
        made_up_runs.parser(tmp_path / "runs" / name, info=kept)
    udlens("report", "runs")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("Warning in a, b: x.conllu has &lt;/script&gt;") == 1
    assert page.count("x.conllu has &lt;/script&gt;") == 2
    assert "udlens fit &lt;b&gt;a&lt;/b&gt;" in page
    assert "c0ffee" in page
    assert made_up_runs.HOSTILE not in page
