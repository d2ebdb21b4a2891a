"""W&B's real client, online, against a stand-in server on the loopback."""

import json
import signal
import socket
import sys

import made_up_runs
import pytest
import wandb_stand_in
import yaml
from forks import Fork
from helpers import COMMAND, QUICK_TAGGER, refusal, summary, udlens, wandb_records
from wandb.wandb_agent import Agent

from udlens.storage.runs import RunFolder
from udlens_cli.dashboard import sections
from udlens_cli.main import main

WITH_TABLES = ["--pdi.enabled=true", "--pdi.min_count=1", "--pdi.permutations=200"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with wandb_stand_in.logged_in() as running:
        yield running


def assert_has_the_run(server, folder, epochs):
    run = server.runs[RunFolder(folder).info["id"]]
    rows = run.rows()
    assert [row["_step"] for row in rows] == list(range(len(rows)))
    local = [float(row["val/upos"]) for row in RunFolder(folder).table("metrics.csv")]
    assert [row["val/upos"] for row in rows if "epoch" in row] == local and len(local) == epochs
    assert {key: run.summary[key] for key in summary(folder)} == summary(folder)
    assert run.exit_code == 0
    return run


def test_a_run_is_logged_and_then_resumed(server, tmp_path, capsys):
    udlens("fit", *QUICK_TAGGER, *WITH_TABLES, "--run_dir=run", "--wandb.entity=team")
    assert f"W&B: {server.url}/team/udlens/runs/" in capsys.readouterr().err
    run = assert_has_the_run(server, tmp_path / "run", epochs=2)
    assert run.config["model"]["character_size"] == 16
    assert {"table", "images"} <= {name.split("/")[1] for name in run.uploads if "/" in name}
    udlens("fit", "--ckpt_path=run", "--trainer.max_epochs=3")
    assert_has_the_run(server, tmp_path / "run", epochs=3)
    assert len(server.runs) == 1


def test_a_comparison_is_logged_beside_its_runs_only_if_asked(server, tmp_path):
    runs = [made_up_runs.judge(tmp_path / name, name, len(name)) for name in ("a", "other")]
    udlens("compare", *runs)
    assert not server.runs
    udlens("compare", *runs, "--wandb")
    (run,) = server.runs.values()
    assert run.summary["tables/comparison"]["nrows"] == 3 and run.exit_code == 0


def test_a_resumed_offline_run_keeps_counting_after_a_sync(server, tmp_path):
    udlens("fit", *QUICK_TAGGER, "--run_dir=run", "--wandb.mode=offline")
    udlens("fit", "--ckpt_path=run", "--trainer.max_epochs=3")
    assert not server.runs
    starts = sorted(tmp_path.glob("run/wandb/offline-run-*"))
    Fork("sync", *starts, module="wandb").succeeds()
    assert_has_the_run(server, tmp_path / "run", epochs=3)


@pytest.mark.parametrize("trouble", ["expired key", "no server"])
def test_a_run_goes_on_offline(trouble, server, tmp_path, monkeypatch, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if trouble == "expired key":
            server.refusal = 401
        else:
            monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
            monkeypatch.setattr("callbacks.wandb_logger._PATIENCE", {"init_timeout": 1.0})
        udlens("fit", *QUICK_TAGGER, "--run_dir=run")
    assert capsys.readouterr().err.count("W&B is offline") == 1
    assert sum(record["type"] == "history" for record in wandb_records(tmp_path / "run")) >= 2


def test_a_run_outlives_a_key_that_expires_midway(server, tmp_path, monkeypatch, capsys):
    def expire(*_):
        server.refusal = 401

    monkeypatch.setattr("callbacks.checkpoints.Checkpoints.on_train_epoch_start", expire)
    udlens("fit", *QUICK_TAGGER, *WITH_TABLES, "--run_dir=run")
    assert capsys.readouterr().err.count("W&B gets no more tables") == 1
    assert "pdi/mass" in summary(tmp_path / "run")


def test_the_settings_file_is_followed(server, tmp_path):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text("[default]\nmode = offline\nproject = thesis\n")
    Fork("fit", *QUICK_TAGGER, "--run_dir=run").succeeds()
    (run,) = (r["run"] for r in wandb_records(tmp_path / "run") if r["type"] == "run")
    assert run["project"] == "thesis" and not server.runs


@pytest.fixture
def sweep(server, tmp_path, monkeypatch):
    """Runs a sweep whose trials start with `program`."""

    def run(program, seeds):
        content = {
            "method": "grid",
            "entity": "team",
            "command": [*program, "fit", "${args}"],
            "parameters": {"seed_everything": {"values": seeds}},
        }
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content))
        return main(["sweep", "sweep.yaml", "--run_dir=trials", *QUICK_TAGGER])

    monkeypatch.setattr(Agent, "POLL_INTERVAL", 0.2)
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    yield run
    for number, handler in handlers.items():  # which the agent takes over
        if handler is not None and signal.getsignal(number) is not handler:
            signal.signal(number, handler)


def test_a_registered_sweep_runs_its_trial_under_its_entity(sweep, server, tmp_path):
    assert sweep(COMMAND, [7]) == 0
    assert (server.sweep["entityName"], server.sweep["projectName"]) == ("team", "udlens")
    (folder,) = (tmp_path / "trials").iterdir()
    run = assert_has_the_run(server, folder, epochs=2)
    assert (run.fields["entity"], run.fields["sweep"]) == ("team", "sweep1")
    assert RunFolder(folder).config["seed_everything"] == 7


def test_a_sweep_whose_every_trial_fails_has_status_1(sweep, server):
    assert sweep(["false"], [1, 2]) == 1 and not server.trials


def test_the_dashboard_is_saved_and_then_rebuilt_in_place(server, capsys):
    udlens("dashboard", "--project=thesis")
    url = capsys.readouterr().out.strip()
    udlens("dashboard", "--update", url)
    (view,) = server.views.values()
    assert (view["entityName"], view["projectName"]) == (wandb_stand_in.USER, "thesis")
    saved = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    panels = {section["name"]: len(section["panels"]) for section in saved}
    assert {s.name: len(s.panels) for s in sections()}.items() <= panels.items()


@pytest.mark.parametrize("view", ["", "/workspace", "/workspace?nw=nwuserada"])
def test_the_dashboard_asks_for_a_saved_view(view, server, capsys):
    update = ["dashboard", "--update", f"{server.url}/ada/thesis{view}"]
    assert "is no saved view" in refusal(capsys, *update)
    assert "leave those out" in refusal(capsys, *update, "--project=other")


def test_a_dashboard_that_is_denied_is_one_line(server, capsys):
    server.denied = ("UpsertView2", "query View")
    assert "did not save" in refusal(capsys, "dashboard", "--entity=others")
    update = f"--update={server.url}/others/thesis?nw=a0b1c2d3"
    assert "did not save" in refusal(capsys, "dashboard", update)


def test_an_expired_key_is_one_line_for_a_sweep_and_the_dashboard(sweep, server, capsys):
    server.refusal = 401
    assert "did not save" in refusal(capsys, "dashboard")
    assert sweep(["false"], [1]) == 2 and "--local needs no server" in capsys.readouterr().err
