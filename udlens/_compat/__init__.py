"""Released names that have moved keep working, with no trace in the modules that they left.

`aliases.toml` lists them, and an import hook applies that list as each module loads. The other
modules here hold released code that udlens itself no longer calls. Nothing else imports them.
"""

import functools
import importlib
import logging
import sys
import tomllib
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_HERE = Path(__file__).parent
_TABLE = tomllib.loads((_HERE / "aliases.toml").read_text("utf-8"))
MODULES, NAMES, MEMBERS, KEYWORDS = (_TABLE[k] for k in ("modules", "names", "members", "keywords"))


def _lost_names() -> dict[str, dict[str, str]]:
    """For each of today's modules, where to find the names that a released program asks it for."""
    lost: dict[str, dict[str, str]] = {}
    for old, new in MODULES.items():
        package, _, name = old.rpartition(".")
        lost.setdefault(package, {})[name] = f"{new}:"
    for old, names in NAMES.items():
        for name, home in names.items():
            target = home if ":" in home else f"{home}:{name}"
            lost.setdefault(MODULES.get(old, old), {})[name] = target
    for path in (*MEMBERS, *KEYWORDS):
        lost.setdefault(path.partition(":")[0], {})
    return lost


_LOST = _lost_names()


def lost_name(module: ModuleType, name: str) -> Any:
    """What serves as a module's `__getattr__`."""
    lost = _LOST.get(module.__name__, {})
    if name in lost:
        return resolve_name(lost[name])
    if name == "__all__":  # for `from module import *`
        return [own for own in (*vars(module), *lost) if not own.startswith("_")]
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


class _Member:
    """An attribute that has another name or owner today, or whose code is now in this package."""

    def __init__(self, target: str) -> None:
        self.target = target

    def __get__(self, instance: object, owner: type) -> Any:
        if ":" in self.target:
            return resolve_name(self.target).__get__(instance, owner)
        if instance is None:
            return getattr(owner, self.target, self)
        return functools.reduce(getattr, self.target.split("."), instance)

    def __set__(self, instance: object, value: object) -> None:
        if ":" in self.target:
            resolve_name(self.target).__set__(instance, value)
        else:
            *owners, name = self.target.split(".")
            setattr(functools.reduce(getattr, owners, instance), name, value)


def _with_keywords(function: Callable[..., Any], renamed: dict[str, str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def accepting(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{renamed.get(key, key): value for key, value in kwargs.items()})

    return accepting


def _add_aliases(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", functools.partial(lost_name, module))
    if any(old.rpartition(".")[0] == module.__name__ for old in MODULES):
        vars(module).setdefault("__path__", [])  # it was a package once
    own = f"{module.__name__}:"
    for path in (path for path in MEMBERS if path.startswith(own)):
        for name, target in MEMBERS[path].items():
            setattr(getattr(module, path.removeprefix(own)), name, _Member(target))
    for path in (path for path in KEYWORDS if path.startswith(own)):
        *classes, name = path.removeprefix(own).split(".")
        owner = functools.reduce(getattr, classes, module)
        setattr(owner, name, _with_keywords(vars(owner)[name], KEYWORDS[path]))


class _WithAliases(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_aliases(module)


class _Moved(SourceFileLoader):
    """The old path gives the very module of the new one, so patching either patches both."""

    def exec_module(self, module: ModuleType) -> None:
        today = sys.modules[self.name] = importlib.import_module(MODULES[self.name])
        # Another thread may have taken this stand-in while it waited for the import.
        vars(module)["__getattr__"] = functools.partial(getattr, today)


def _is_ours(file: str | None) -> bool:
    """`callbacks` and `datamodules` are common names, and a user's own are left alone."""
    return file is not None and Path(file).is_relative_to(_HERE.parents[1])


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in MODULES and name not in _LOST:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return ModuleSpec(name, _Moved(name, __file__)) if name in MODULES else None
        if spec.origin and _is_ours(spec.origin):
            spec.loader = _WithAliases(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder)
# Both names are one logger, so a level or a handler that was set by either holds.
for _old, _new in _TABLE["loggers"].items():
    logging.root.manager.loggerDict.setdefault(_new, logging.getLogger(_old))
# A package that imports udlens as its first line was found before the hook was there.
for _package in filter(None, map(sys.modules.get, ("datamodules", "lightning_modules"))):
    if _is_ours(getattr(_package, "__file__", None)):
        _add_aliases(_package)
