"""The names, options and configs that the docs of the latest release show are still there."""

import inspect
import json
from pathlib import Path
from pkgutil import resolve_name

import pytest
from lightning import Callback, LightningDataModule, LightningModule
from released import promises

from lightning_modules import CausalModule
from udlens import UdlensError

RELEASED = json.loads((Path(promises.__file__).parent / "format-3/interface.json").read_text())
#: CHANGELOG.md gives the step for each.
REMOVED = {"datamodules:ParserDataModule.prepare_vectors"}
LANGUAGE = "generated:isolating:sentences=20"
READING = {"precision": "32", "as_written": True, "language": "en", "device_map": "auto"}
LOADING = {"precision": "32", "device_map": "auto"}
#: Keywords that no signature shows, so a call tries them. With them, what follows the model.
PASSED_ON = {
    "udlens.embeddings:open_source": ([], READING),
    "udlens.lens:activations": ([[["Yes"]]], {"pooling": "last"}),
    "udlens.lens:intervene": ([LANGUAGE], LOADING),
    "udlens.lens:judge": ([[("an ox", "an oxen")]], LOADING),
    "udlens.lens:probe": ([LANGUAGE], READING | {"pooling": "last"}),
}


def find(path):
    """What a path of the reference names, which may be a field of a dataclass."""
    owner, _, member = path.rpartition(".")
    if ":" in owner and member in getattr(resolve_name(owner), "__dataclass_fields__", ()):
        return None
    return resolve_name(path)


def places_held(value):
    """How many parameters stay in their places. Configs build Lightning's classes by keyword."""
    if value is CausalModule:  # whose signature does not show them
        return 0
    lightnings = (Callback, LightningDataModule, LightningModule)
    return 1 if inspect.isclass(value) and issubclass(value, lightnings) else 3


def broken_calls(value, released, tried=()):
    """How calls that fitted the released parameters may fail today."""
    then, now = released.split(), promises.parameters(value).split()

    def names(parameters):
        return [parameter.strip("*=") for parameter in parameters]

    def required(parameters):
        return {*names(p for p in parameters if not p.endswith("="))}

    placed = names(p for p in then if not p.startswith("*"))[: places_held(value)]
    faults = [f"has no {name}" for name in names(then) if name not in (*names(now), *tried)]
    faults += [f"needs {name}" for name in required(now) - required(then)]
    if names(p for p in now if not p.startswith("*"))[: len(placed)] != placed:
        faults.append(f"does not begin with {', '.join(placed)}")
    return faults


def test_the_reference():
    broken = {}
    for path, released in RELEASED["names"].items():
        if path in REMOVED:
            continue
        try:
            value = find(path)
        except (ImportError, AttributeError):
            broken[path] = ["is gone"]
            continue
        tried = PASSED_ON[path][1] if path in PASSED_ON else ()
        if released is not None and (faults := broken_calls(value, released, tried)):
            broken[path] = faults
    assert len(RELEASED["names"]) > 500
    assert broken == {}


@pytest.mark.parametrize("path", PASSED_ON)
def test_keywords_that_are_passed_on(path, tmp_path):
    """They are checked before the model is sought, as the unknown one shows."""
    arguments, keywords = PASSED_ON[path]
    with pytest.raises(UdlensError, match="no-model"):
        find(path)(str(tmp_path / "no-model"), *arguments, **keywords)
    with pytest.raises((TypeError, UdlensError), match="colour"):
        find(path)(str(tmp_path / "no-model"), *arguments, colour="red")


def test_the_first_parameter_of_a_causal_module():
    assert CausalModule(["nsubj_Number"]).settings.phenomena == ["nsubj_Number"]


def inner(rank=1):
    return rank


def outer(model, seed, *, device=None, **options):
    return inner(**options)


@pytest.mark.parametrize(
    "released, faults",
    [
        ("model seed *device= *rank=", []),
        ("model seed *dropout=", ["has no dropout"]),
        ("model seed=", ["needs seed"]),
        ("model seed device=", ["does not begin with model, seed, device"]),
    ],
)
def test_a_broken_call_is_noticed(released, faults):
    assert broken_calls(outer, released) == faults


@pytest.mark.parametrize("command", RELEASED["options"])
def test_options(command):
    assert len(RELEASED["options"][command]) > 1
    assert {*RELEASED["options"][command]} - {*promises.options(command)} == set()


def test_configs():
    assert {*RELEASED["configs"]} - {*promises.configs()} == set()
