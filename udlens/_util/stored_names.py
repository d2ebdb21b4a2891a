"""Importing a module runs it, so a file from someone else must not choose what is imported."""

import importlib.util
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from udlens._util.errors import UdlensError
from udlens._util.heard import PACKAGES
from udlens._util.safe_yaml import MAX_SIZE, parse_yaml

#: The variable that lists the further packages which a stored file may name.
IMPORTS = "UDLENS_IMPORTS"
#: An embedding source's path is followed by its location.
_DOTTED = re.compile(r"((?:\w+\.)+\w+)(?:=.*)?", re.DOTALL)


def names_in(settings: Any, in_files: bool = False, depth: int = 8) -> Iterator[str]:
    """All that could be taken for a dotted path to import, however it is spelled.

    Where a class is due, jsonargparse also takes YAML as text, and the name of a file of YAML.
    """
    if isinstance(settings, dict | list | tuple):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from names_in(value, in_files, depth)
    elif isinstance(settings, str):
        if not depth:
            raise UdlensError(f"{settings[:80]!r} is nested too deeply to be an option's value")
        if match := _DOTTED.fullmatch(settings):
            yield match[1]
        texts: list[str | bytes] = [settings, *_content(settings)] if in_files else [settings]
        for text in texts:
            inner = None
            with suppress(UdlensError):
                inner = parse_yaml(text, "an option")
            if inner != settings:
                yield from names_in(inner, in_files, depth - 1)


def _content(name: str) -> list[bytes]:
    if not os.path.isfile(path := os.path.expanduser(name)):
        return []
    with open(path, "rb") as file:
        return [file.read(MAX_SIZE + 1)]


def check_stored_names(settings: Any, owner: str | Path, named: Collection[str] = ()) -> None:
    """Refuse stored settings that would import something new. `named` has the user's own paths."""
    listed = os.environ.get(IMPORTS, "").replace(",", " ").split()
    allowed = {*PACKAGES, *(path.partition(".")[0] for path in (*listed, *named))}
    for path in names_in(settings, in_files=True):
        package = path.partition(".")[0]
        if package in allowed or _is_imported(path) or _on_pythonpath(package):
            continue
        if package in sys.modules or importlib.util.find_spec(package):  # or it cannot be imported
            raise UdlensError(
                f"{owner} names {path}, and importing that would run its code. If you trust it, "
                f"set {IMPORTS}={package}, or in Python import its module first"
            )


def _is_imported(path: str) -> bool:
    """Python's own modules hold no part of a model, but they do hold ways to run commands."""
    module, _, name = path.rpartition(".")
    loaded = name in getattr(sys.modules.get(module), "__dict__", ())
    return loaded and path.partition(".")[0] not in sys.stdlib_module_names


def _on_pythonpath(package: str) -> bool:
    """A folder that merely has the name of an installed package does not count."""
    folders = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    there = PathFinder.find_spec(package, [os.path.abspath(folder) for folder in folders])
    if there is None or package == "__main__":
        return False
    chosen = importlib.util.find_spec(package)
    return chosen is not None and chosen.origin == there.origin
