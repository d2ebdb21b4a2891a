"""What earlier releases stored beside their weights still serves: configs, sweeps, class paths."""

import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from helpers import summary, udlens
from released import record

from udlens import UdlensError
from udlens.storage.migrations.configs import migrate_config
from udlens.storage.runs import RunFolder, flatten
from udlens_cli import recipes
from udlens_cli.sweeps.definition import Sweep
from udlens_cli.sweeps.search import Search
from udlens_cli.training.lightning_cli import UdlensCLI
from udlens_cli.training.request import Request

RELEASED = Path(record.__file__).parent
FORMATS = pytest.mark.parametrize("number", record.RUNS)
CONFIGS = [
    RELEASED / f"format-{number}" / name / "config.yaml"
    for number, runs in record.RUNS.items()
    for name in runs
]


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: "/".join(file.parts[-3:-1]))
def test_a_copy_of_a_stored_config_gives_the_settings_of_its_run(file, tmp_path):
    copy = shutil.copy(file, tmp_path / "mine.yaml")
    settings = flatten(UdlensCLI(Request.parse("fit", [f"--config={copy}"]), build=False).settings)
    stored = flatten(RunFolder(file.parent).config)
    assert {key: settings[key] for key in stored} == stored


@FORMATS
@pytest.mark.brief
def test_a_stored_config_repeats_its_run(number, tmp_path):
    stored = RELEASED / f"format-{number}" / "discrete"
    moved = f"--data.embeddings={stored.with_name('tagger')}"
    udlens("fit", "--config", stored / "config.yaml", moved, "--run_dir", tmp_path)
    ours, theirs = (pd.read_csv(run / "metrics.csv")["train/loss"] for run in (tmp_path, stored))
    assert ours.tolist() == pytest.approx(theirs.tolist(), rel=1e-2)


def test_each_class_path_that_a_release_could_store_finds_its_class():
    """Those of its bottlenecks, heads, sources and callbacks."""
    paths = json.loads((RELEASED / "class_paths.json").read_text())
    found = [resolve_name(migrate_config(path)).__name__ for path in paths]
    assert found == [path.rpartition(".")[2] for path in paths]


@pytest.fixture
def sweeps(number, tmp_path, monkeypatch):
    """A copy of a release's sweeps as the working folder, with the tagger that they read."""
    monkeypatch.chdir(shutil.copytree(RELEASED / f"format-{number}-sweep", tmp_path / "sweeps"))
    shutil.copytree(RELEASED / f"format-{number}" / "tagger", "tagger")


@FORMATS
@pytest.mark.brief
def test_a_stored_sweep_goes_on_as_it_began(number, sweeps):
    udlens("sweep", "seeds.yaml", "--local", "--run_dir=seeds", *record.SWEEP_OPTIONS)
    first = summary(RELEASED / f"format-{number}-sweep/seeds/trial-001")
    ranking = pd.read_csv("seeds/ranking.csv", index_col="trial")
    assert ranking["status"].tolist() == ["finished", "finished"]
    assert ranking.loc["trial-001", "val/las"] == pytest.approx(first["val/las"])
    tags = RunFolder(Path("seeds/trial-002")).config["model"]["bottleneck"]["init_args"]
    assert tags["gated"] == (number > 1)


def search(name, *options):
    return Search(Sweep(Path(f"{name}.yaml"), list(options), []), Path(name), None)


@FORMATS
def test_every_shipped_config_is_known_to_a_stored_sweep_and_stays_so(sweeps):
    stored = json.loads(Path("recipes/sweep.json").read_text())
    search("recipes").save()
    assert [trial.name for trial in search("recipes").trials] == [
        trial["name"] for trial in stored["trials"]
    ]


@FORMATS
def test_a_stored_sweep_refuses_a_config_that_has_changed(sweeps):
    recipe = recipes.find_config("vib-continuous").read_text()
    Path("vib-continuous").write_text(recipe.replace("beta: 0.001", "beta: 0.002"))
    with pytest.raises(UdlensError, match="vib-continuous has changed"):
        search("seeds", *record.SWEEP_OPTIONS)


@pytest.mark.parametrize("number, ranked", [(1, False), (2, True)])
def test_a_sweep_ranks_no_trial_by_an_old_i_yt(ranked, sweeps):
    Path("seeds.yaml").write_text(record.SWEEP.replace("val/las", "val/i_yt"))
    found = search("seeds", *record.SWEEP_OPTIONS)
    assert "val/i_yt" in found.run(found.trials[0]).summary
    assert (found.score(found.trials[0]) is not None) == ranked


@pytest.mark.parametrize("number", [2])
def test_a_trial_names_its_bottleneck_as_it_is_named_today(sweeps):
    found = Search(
        Sweep(Path("seeds.yaml"), ["--model.bottleneck=udlens.networks.MLP"], []), Path("new"), None
    )
    assert found.arguments(found.trials[0])[-1] == "--model.bottleneck=udlens.bottleneck.MLP"
