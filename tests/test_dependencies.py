"""What the code imports, against what the project declares."""

import ast
import importlib
import pkgutil
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from udlens._util.heard import PACKAGES

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = [
    Requirement(line)
    for line in (*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dashboard"])
]
#: transformers reads some tokenizers with the first two, and Lightning's CLI is made of the last.
FOR_OTHERS = {"sentencepiece", "protobuf", "jsonargparse"}


def imported():
    for file in (file for package in PACKAGES for file in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_all_that_is_imported_is_declared_and_nothing_else_is():
    others = set(imported()) - {*PACKAGES, *sys.stdlib_module_names}
    providers = packages_distributions()
    used = {canonicalize_name(name) for module in others for name in providers[module]}
    assert used | FOR_OTHERS == {canonicalize_name(own.name) for own in REQUIRED}


def test_each_dependency_has_a_lowest_version():
    lacking = [own.name for own in REQUIRED if ">=" not in {s.operator for s in own.specifier}]
    assert lacking == []


@pytest.mark.parametrize("name", PACKAGES)
def test_every_module_imports(name):
    modules = pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}.")
    # preload is for a process of its own, whose settings it changes.
    names = [module.name for module in modules if not module.name.endswith(".preload")]
    assert [importlib.import_module(own).__name__ for own in names] == names
