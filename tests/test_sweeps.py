"""Shipped sweeps as W&B's agent would run them, the local runner, and the dashboard."""

import json
import math
import re
from unittest import mock

import pytest
import yaml
from helpers import SMALL_TAGGER, refusal, udlens, wandb_records
from wandb.wandb_agent import Agent

from udlens import UdlensError
from udlens.networks.tagger import TaggerNetwork, TaggerSettings
from udlens.storage.runs import RunFolder, flatten, read_yaml
from udlens.treebank.generated import Language
from udlens.treebank.typology import LANGUAGES
from udlens.treebank.vocabulary import Vocabulary
from udlens_cli import recipes
from udlens_cli.dashboard import sections
from udlens_cli.sweeps.command import print_ranking
from udlens_cli.sweeps.definition import Sweep
from udlens_cli.sweeps.local import slot_environments
from udlens_cli.sweeps.search import Search
from udlens_cli.training.lightning_cli import UdlensCLI
from udlens_cli.training.request import Request


def agent_command(sweep, values, tmp_path):
    """The command line that W&B's own agent builds, caught as it starts the process."""
    agent = Agent(mock.MagicMock(), mock.MagicMock())
    agent._sweep_command = sweep.content["command"]
    with (
        mock.patch("wandb.wandb_agent.AgentProcess") as started,
        mock.patch.dict("os.environ", WANDB_DIR=str(tmp_path), WANDB_SWEEP_ID="x"),
    ):
        agent._command_run(
            {"run_id": "x", "program": "", "args": {k: {"value": v} for k, v in values.items()}}
        )
    return started.call_args.kwargs["command"]


def parsed(arguments):
    return flatten(UdlensCLI(Request.parse("fit", arguments), build=False).settings)


@pytest.mark.parametrize("name", recipes.names(recipes.SWEEPS))
def test_each_shipped_sweep_parses_as_the_agent_would_call_it(name, tmp_path):
    sweep = Sweep(recipes.find_sweep(name), [], [])
    count = len(sweep.parameters["config"].values) if "config" in sweep.parameters else 2
    for i in range(count):
        values = {key: p.at((i + 0.5) / count) for key, p in sweep.parameters.items()}
        _, program, *arguments = agent_command(sweep, values, tmp_path)
        assert program == "udlens" and arguments == sweep.arguments(values)
        settings = parsed(arguments[1:])
        asked = (
            flatten(read_yaml(recipes.find_config(values.pop("config"))))
            if "config" in values
            else {}
        )
        for key, value in (asked | values).items():
            assert settings[key] == value or key.endswith("class_path")


def test_values_in_pythons_formatting_and_options_that_beat_configs():
    settings = parsed(
        [
            "--model.beta=1e-05",
            "--config=vib-discrete",
            "--model.gamma=None",
            "--model.finetune=False",
            "--model.bottleneck.size=32.0",
            "--data.layer=7.0",
            "--data.treebank=x",
            "--trainer.limit_val_batches=1.0",
            "--data.release=2.10",
        ]
    )
    keys = [
        "model.beta",
        "model.gamma",
        "model.finetune",
        "model.bottleneck.init_args.size",
        "data.layer",
        "trainer.limit_val_batches",
        "data.release",
    ]
    assert str([settings[key] for key in keys]) == "[1e-05, None, False, 32, 7, 1.0, '2.10']"


def test_the_balance_sweeps_cover_the_paper_and_hold_what_they_claim():
    assert Sweep(recipes.find_sweep("balance"), [], []).parameters["data.treebank"].values == list(
        LANGUAGES
    )
    assert len(Sweep(recipes.find_sweep("balance"), ["--data.treebank", "x"], []).grid()) == 7
    vocabulary, sizes = Vocabulary.of(Language().sample("train", 20)), []
    for fragment in (
        Sweep(recipes.find_sweep("balance-parameters"), [], []).parameters["config"].values
    ):
        network = TaggerNetwork(
            vocabulary, TaggerSettings(**read_yaml(recipes.find_config(fragment))["model"])
        )
        sizes.append(sum(p.numel() for p in network.parameters()))
    assert max(sizes) < 1.005 * min(sizes)


def sweep_file(tmp_path, method, parameters, metric="val/upos"):
    content = {
        "method": method,
        "metric": {"name": metric, "goal": "maximize"},
        "command": ["udlens", "fit", "${args}"],
        "parameters": parameters,
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content))
    return tmp_path / "sweep.yaml"


def test_a_local_grid_survives_a_failure_and_skips_finished_trials(short_test, tmp_path, capsys):
    file = sweep_file(tmp_path, "grid", {"model.learning_rate": {"values": [-1, 1e-6, 0.02]}})
    command = [
        "sweep",
        file,
        "--local",
        "--parallel=2",
        f"--run_dir={tmp_path / 'grid'}",
        *SMALL_TAGGER,
        "--pdi.enabled=false",
        "--wandb.mode=offline",
        f"--data.treebank={short_test}",
        "--trainer.max_epochs=1",
    ]
    udlens(*command)
    output = capsys.readouterr()
    assert [line.split()[:2] for line in output.out.splitlines()[1:]] == [
        ["trial-003", "finished"],
        ["trial-002", "finished"],
        ["trial-001", "failed"],
    ]
    assert "learning_rate is -1" in output.err
    run = next(
        record["run"]
        for record in wandb_records(tmp_path / "grid/trial-003")
        if record["type"] == "run"
    )
    assert run["run_group"] == "grid"
    udlens(*command, "--parameter", "model.learning_rate=[0.02, 0.000001]")
    assert capsys.readouterr().err.count("skipped") == 2
    assert "other options" in refusal(capsys, *command, "--seed_everything=2")


def explore(sweep, folder, count):
    """Run a search on a known function, with no training."""
    search = Search(sweep, folder, count)
    for number in range(count):
        trial = search.trial(number)
        search.save()
        RunFolder(folder / trial.name).update("info", {"finished": True})
        RunFolder(folder / trial.name).update(
            "summary", {"val/upos": -abs(trial.values["x"] - 0.7)}
        )
    return [trial.values["x"] for trial in search.trials]


def test_bayesian_search_closes_in_and_can_go_on(tmp_path):
    space = {"x": {"min": 0.0, "max": 1.0}}
    bayes, random = (
        Sweep(sweep_file(tmp_path, method, space), [], []) for method in ("bayes", "random")
    )
    first = explore(bayes, tmp_path / "bayes", 10)
    found, drawn = explore(bayes, tmp_path / "bayes", 40), explore(random, tmp_path / "random", 40)
    assert found[:10] == first
    assert sum(abs(x - 0.7) for x in found[15:]) < 0.7 * sum(abs(x - 0.7) for x in drawn[15:])


@pytest.mark.parametrize(
    "spec, median",
    [
        ({"min": 1, "max": 5}, 3),
        ({"distribution": "log_uniform_values", "min": "1e-4", "max": 1}, 0.01),
        ({"distribution": "log_uniform", "min": -2, "max": 2}, 1),
        ({"distribution": "q_uniform", "min": 0, "max": 130, "q": 50}, 50),
        ({"distribution": "normal", "mu": 4, "sigma": 2}, 4),
        ({"values": ["a", "b", "c"], "probabilities": [0.1, 0.1, 0.8]}, "c"),
    ],
)
def test_distributions_have_their_medians(spec, median, tmp_path):
    assert Sweep(sweep_file(tmp_path, "random", {"x": spec}), [], []).parameters["x"].at(
        0.5
    ) == pytest.approx(median)


def test_a_bayesian_search_takes_every_kind_of_parameter(tmp_path):
    space = {
        "x": {"distribution": "q_log_uniform_values", "min": 0.01, "max": 1, "q": 0.05},
        "seed": {"min": 0, "max": 2**32 - 1},
        "list": {"values": [[1], [2], None], "probabilities": [0.5, 0, 0.5]},
        "normal": {"distribution": "log_normal", "mu": 1, "sigma": 2},
        "inverse": {"distribution": "inv_log_uniform", "min": 1, "max": 2},
    }
    sweep = Sweep(sweep_file(tmp_path, "bayes", space), [], [])
    explore(sweep, tmp_path, 12)
    for trial in Search(sweep, tmp_path, 12).trials:
        x, seed, listed, normal, inverse = map(trial.values.get, space)
        assert round(x * 20, 9) in range(21) and type(seed) is int and 0 <= seed < 2**32
        assert listed in ([1], None) and normal > 0 and -2 <= math.log(inverse) <= -1


def test_the_ranking_keeps_a_trial_to_a_line_and_its_values_as_text(tmp_path, capsys):
    text = "[bold]:smile:" + "x" * 300
    search = Search(
        Sweep(sweep_file(tmp_path, "grid", {"[a]": {"value": text}}), [], []), tmp_path, 1
    )
    print_ranking(search)
    assert [line.split() for line in capsys.readouterr().out.splitlines()] == [
        ["trial", "status", "val/upos", "[a]"],
        ["trial-001", "failed", "-", text],
    ]


def test_trials_are_spread_over_the_gpus():
    def devices(*arguments):
        return [slot.get("CUDA_VISIBLE_DEVICES") for slot in slot_environments(*arguments)]

    assert devices(None, ["2", "5"], 1) == ["2", "5"] and devices(3, ["2", "5"], 1) == [
        "2",
        "5",
        "2",
    ]
    assert devices(None, list("0123"), 2) == ["0,1", "2,3"] and devices(None, [], 1) == [None]


def test_sweep_mistakes(tmp_path, capsys):
    seeds = sweep_file(tmp_path, "grid", {"seed_everything": {"min": 0, "max": 2**32 - 1}})
    assert "more than 10,000 trials" in refusal(capsys, "sweep", seeds, "--local")
    assert "in quotes" in refusal(capsys, "sweep", "layer", "--parameter=data.release=[2.10]")
    assert "0 GPUs" in refusal(capsys, "sweep", "layer", "--local", "--gpus_per_trial=2")
    assert "--local" in refusal(capsys, "sweep", "layer")
    assert "unknown option" in refusal(capsys, "sweep", "layer", "--local", "--model.betta=1")
    assert "val/ metric" in refusal(
        capsys, "sweep", sweep_file(tmp_path, "grid", {"x": {"value": 1}}, "test/las"), "--local"
    )
    assert "is a range" in refusal(
        capsys, "sweep", sweep_file(tmp_path, "grid", {"x": {"min": 0.0, "max": 1.0}}), "--local"
    )


def test_the_dashboard_names_only_figures_that_runs_log(tagger, parser, annealed, capsys):
    specification = json.dumps(
        [section._to_model().model_dump(mode="json") for section in sections()]
    )
    logged = {
        key
        for run in map(RunFolder, (tagger, parser, annealed))
        for key in [*run.summary, *run.table("metrics.csv")[0]]
    }
    named = set(re.findall(r"(?:val|train|pdi|anneal)/\w+", specification))
    assert len(named) > 15 and named <= logged
    assert "model.value.beta" in specification and "run.value.treebank" in specification
    assert "wandb login" in refusal(capsys, "dashboard")


def test_a_sweep_does_not_go_on_once_its_config_has_changed(tmp_path):
    mine = tmp_path / "mine.yaml"
    sweep = Sweep(sweep_file(tmp_path, "grid", {"x": {"value": 1}}), [f"--config={mine}"], [])
    mine.write_text("task: tagger")
    Search(sweep, tmp_path, None).save()
    mine.write_text("task: parser")
    with pytest.raises(UdlensError, match="has changed"):
        Search(sweep, tmp_path, None)


def test_a_models_later_trials_keep_the_precision_of_its_first(tmp_path):
    """Whatever the default is on the device where the sweep goes on."""
    space = {"data.embeddings": {"values": ["a", "b"]}, "x": {"values": [1, 2]}}
    search = Search(Sweep(sweep_file(tmp_path, "grid", space), [], []), tmp_path, None)
    first = search.run(search.trials[0]).path
    first.mkdir()
    (first / "config.yaml").write_text("data: {encoder_precision: bf16}")
    kept = [t for t in search.trials if "--data.encoder_precision=bf16" in search.arguments(t)]
    assert [trial.values for trial in kept] == [{"data.embeddings": "a", "x": x} for x in (1, 2)]
