"""Every option, config, constant and public signature of each release is still there."""

import importlib
import inspect
import json
import re
from functools import reduce
from pathlib import Path
from pkgutil import resolve_name

import pytest
from released import record

from udlens._compat import KEYWORDS, _with_keywords

RELEASES = sorted(file.parent for file in Path(record.__file__).parent.glob("*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def interface(request):
    return json.loads((request.param / "interface.json").read_text())


def takes_keyword(function, name):
    """Python names the first keyword that it does not know, and so the function never runs."""
    with pytest.raises(TypeError) as error:
        function(**{name: None, "unknown keyword": None})
    return "'unknown keyword'" in str(error.value)


def under_todays_names(function, released):
    renamed = {
        old: new
        for path, names in KEYWORDS.items()
        if inspect.unwrap(resolve_name(path)) is inspect.unwrap(function)
        for old, new in names.items()
        if takes_keyword(function, old)
    }
    return re.sub(r"\w+", lambda name: renamed.get(name[0], name[0]), released)


def accepts(function, released):
    """Whether every call that fitted the released parameters still fits."""
    signature, released = inspect.signature(function), under_todays_names(function, released)
    names = [name.strip("*=") for name in released.split()]
    positional = [name.strip("=") for name in released.split() if not name.startswith("*")]
    required = [name.strip("*") for name in released.split() if not name.endswith("=")]
    try:
        signature.bind(**dict.fromkeys(names))
        signature.bind(**dict.fromkeys(required))
    except TypeError:
        return record.parameters(function) == released
    return list(signature.parameters)[: len(positional)] == positional


def test_public_signatures(interface):
    broken = []
    for path, released in interface["signatures"].items():
        module, _, name = path.partition(":")
        try:
            *owners, last = name.split(".")
            owner = reduce(getattr, owners, importlib.import_module(module))
            if last in getattr(owner, "__dataclass_fields__", ()):
                continue
            value = getattr(owner, last)
        except (ImportError, AttributeError):
            broken.append(path)
            continue
        function = value.__init__ if inspect.isclass(value) else value
        if released is not None and not accepts(function, released):
            broken.append(f"{path}({released})")
    assert len(interface["signatures"]) > 500 and broken == []


def test_a_renamed_parameter_is_kept_only_while_its_old_keyword_works(monkeypatch):
    monkeypatch.setitem(KEYWORDS, "released.record:parameters", {"old": "function"})
    assert not accepts(record.parameters, "old")
    aliased = _with_keywords(record.parameters, {"old": "function"})
    monkeypatch.setattr(record, "parameters", aliased)
    assert accepts(aliased, "old") and not accepts(aliased, "other")


@pytest.fixture(scope="module")
def todays_options():
    released = [json.loads((folder / "interface.json").read_text()) for folder in RELEASES]
    return record.options({command for r in released for command in r["options"]} - {"configs"})


def test_options_and_configs(interface, todays_options):
    assert "--model.beta" in interface["options"]["fit --config=vib-continuous"]
    for command, released in interface["options"].items():
        assert set(released) - set(todays_options[command]) == set(), command
