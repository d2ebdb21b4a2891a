"""How released names are kept. That none is missing is checked in test_interface."""

import importlib
import pickle
import subprocess
import sys
from pkgutil import resolve_name

import pytest

import udlens
from callbacks import Annealing
from lightning_modules import ParserModule
from udlens import _compat
from udlens.bottleneck import Gaussian
from udlens.bottleneck.rates import RateTable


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
