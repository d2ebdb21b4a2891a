"""How released names are kept. That none is missing is checked in test_interface."""

import hashlib
import importlib
import logging
import pickle
import subprocess
import sys
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
import torch

import udlens
from callbacks import Annealing
from lightning_modules import ParserModule
from udlens import _compat
from udlens._util.class_paths import with_todays_paths
from udlens.bottleneck import Gaussian, VariationalBottleneck
from udlens.bottleneck.policy import TargetRate
from udlens.bottleneck.rates import RateTable
from udlens.heads import LabelHead
from udlens_cli.sweeps.definition import Sweep


def test_every_alias_leads_to_todays_own_object():
    for old, new in _compat.MODULES.items():
        assert importlib.import_module(old) is importlib.import_module(new)
    for module, names in _compat.NAMES.items():
        for name, home in names.items():
            today = resolve_name(home if ":" in home else f"{home}:{name}")
            assert resolve_name(f"{module}:{name}") is today
    assert len(_compat.MODULES) > 50


def test_every_way_of_reaching_a_released_name():
    names = {}
    exec("from udlens.rates import *\nfrom udlens.networks import *", names)
    assert names["Survey"] is RateTable and names["Gaussian"] is Gaussian
    assert udlens.errors.UdlensError is udlens.UdlensError
    assert pickle.loads(b"cudlens.rates\nSurvey\n.") is RateTable
    assert logging.getLogger("udlens.evaluation") is resolve_name("udlens.evaluation:log")
    table = RateTable([4.0, 1.0], [{}, {}])
    assert names["check_rate"](survey=table, rate=2.0) is table
    with pytest.raises(ImportError):
        exec("from udlens.rates import Surveys")


def test_attributes_that_moved_are_read_and_set_where_they_are():
    module, annealing = ParserModule(beta=0.5, target_rate=None), Annealing(alpha=3.0)
    module.gamma, annealing.beta_min = 0.25, 0.2
    assert module.weights() == (0.5, 0.25) and module.target is None and not module.steered
    assert (annealing.alpha, annealing.annealer.beta_min) == (3.0, 0.2)
    assert ParserModule(target_rate=2.0).target.target == 2.0


def test_a_users_package_of_the_same_name_is_left_alone(tmp_path):
    (tmp_path / "datamodules").mkdir()
    (tmp_path / "datamodules/__init__.py").touch()
    (tmp_path / "datamodules/sharding.py").write_text("MINE = True")
    (tmp_path / "datamodules/treebank.py").write_text("MINE = True")
    script = (
        "import udlens, datamodules.sharding as a, datamodules.treebank as b; print(a.MINE, b.MINE)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"True", b"True"], done.stderr


def test_an_old_path_serves_two_threads_and_the_first_package_imported():
    script = """
import atexit, gc
gc.disable()  # collecting would take a third of the time
atexit.register(gc.freeze)

import datamodules, sys, threading, time
print(datamodules.sharding.Share.__name__)
import udlens.storage.runs

class Slow:
    def find_spec(name, *_):
        time.sleep(0.5 * (name == "udlens.analysis.balance"))

sys.meta_path.insert(0, Slow)
udlens._compat.MODULES["udlens.balance"] = "udlens.analysis.balance"
def read():
    from udlens.balance import by_category
    print(by_category.__name__, flush=True)

for thread in [threading.Thread(target=read) for _ in range(2)]:
    thread.start()
    time.sleep(0.1)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count("by_category") == 2 and "Shard" in done.stdout, done.stderr


def test_subclasses_keep_their_own_names_and_hooks():
    class Module(ParserModule):
        steered, policy = True, "mine"

    class OwnPrior(VariationalBottleneck):
        def bound_parameters(self):
            yield self.centre

    class OwnLayer(LabelHead):
        def build(self, input_size, settings):
            self.readout = torch.nn.Linear(input_size, 2)

    module, bottleneck, head = Module(beta=0.5, gamma=0.1), OwnPrior(2, 2, 0.0), OwnLayer()
    module.trainer = SimpleNamespace(global_step=7)
    assert module.selection_score() == 7 and module.weights() == (0.5, 0.1)
    module.target = TargetRate(3.0, module.bottleneck)
    assert module.target.target == 3.0 and module.weights() == (0.5, 0.1)
    bottleneck.centre = torch.nn.Parameter(torch.zeros(2))
    assert bottleneck.bound_groups(0.1) == [{"params": [bottleneck.centre]}]
    head.build(3, None)
    assert head.readout(torch.zeros(3)).shape == (2,)


def test_only_the_moved_bottlenecks_get_new_paths_in_stored_settings():
    stored = {"a": {"b": "udlens.networks.bottleneck.MLP"}, "c": "udlens.networks.GaussianCurve"}
    today = {"a": {"b": "udlens.bottleneck.base.MLP"}, "c": "udlens.bottleneck.GaussianCurve"}
    stayed = {"cell": "udlens.networks.lstm.BiLSTM"}
    assert with_todays_paths(stored | stayed) == today | stayed


def test_a_stored_sweep_still_knows_a_recipe_whose_bottleneck_moved(tmp_path):
    recipe, file = tmp_path / "recipe.yaml", tmp_path / "sweep.yaml"
    stored = b"model: {bottleneck: {class_path: udlens.networks.Gaussian}}\n"
    recipe.write_bytes(stored.replace(b"networks", b"bottleneck"))
    file.write_text(
        "{method: grid, parameters: {model.beta: {values: [1]}}, command: [fit, '${args}']}"
    )
    hashes = Sweep(file, [f"--config={recipe}"], []).config_hashes()
    assert hashes == {str(recipe): hashlib.sha256(stored).hexdigest()}
