"""Parsing a run's options, with each mistake in plain words.

Each option checks its own value, so it knows its name, its type and what it was given. The options
of a class given by path have a parser of their own, which jsonargparse makes of the same class.
"""

import difflib
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from udlens._util.errors import UdlensError, first_line
from udlens.storage.runs import read_yaml
from udlens_cli.training import spelling
from udlens_cli.training.spelling import HELP

#: The refusals inside the option that is being checked. Of a union's, jsonargparse keeps only text.
_inside: ContextVar[list["Refusal"]] = ContextVar("inside")


class Refusal(UdlensError):
    """`complaint` follows the option's name, which is empty for a class as a whole."""

    def __init__(self, option: str, complaint: str) -> None:
        super().__init__(option, complaint)
        self.option, self.complaint = option, complaint
        _inside.get([]).append(self)

    def __str__(self) -> str:
        return f"--{self.option}{self.complaint}"


class ArgumentParser(LightningArgumentParser):
    def add_argument(self, *args: Any, **kwargs: Any) -> Any:
        action: Any = super().add_argument(*args, **kwargs)
        if hint := getattr(action, "_typehint", None):
            action._check_type_ = partial(_checked, action._check_type_, action.dest, hint)
        elif hasattr(action, "_load_config"):
            action._load_config = partial(_loaded, action._load_config, action.dest)
        return action

    def _parse_known_args(self, *args: Any, **kwargs: Any) -> tuple[Any, list[str]]:
        namespace, unknown = super()._parse_known_args(*args, **kwargs)
        if unknown and not unknown[0].startswith("-"):
            self._refuse(f"{unknown[0]} belongs to no option{spelling.LIST_SPELLING}")
        if unknown:
            name = unknown[0].removeprefix("--").partition("=")[0]
            close = difflib.get_close_matches(name, [action.dest for action in self._actions], 1)
            cure = f"; did you mean --{close[0]}?" if close else HELP
            self._refuse(f"unknown option {name}{cure}")
        return namespace, unknown

    def validate(self, namespace: Namespace, *args: Any, **kwargs: Any) -> None:
        try:
            super().validate(namespace, *args, **kwargs)
        except TypeError:  # a required option is missing
            if "data.treebank" in namespace and namespace["data.treebank"] is None:
                self._refuse(
                    "give --data.treebank: a folder, a CoNLL-U file, or a UD name such as Tamil-TTB"
                )
            raise

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        self._refuse(" ".join(message.split())[:400] + HELP)

    def _refuse(self, message: str) -> NoReturn:
        """Only the parser of a class is made not to exit on an error."""
        raise UdlensError(message) if self.exit_on_error else Refusal("", f": {message}")


def parse(parser: LightningArgumentParser, arguments: list[str], files: Sequence[Path] = ()) -> Any:
    """`files` are the configs. In those, jsonargparse would let any value replace a section."""
    for file in files:
        for key, value in read_yaml(file).items():
            if key in (parser.groups or ()) and not isinstance(value, dict | str):
                raise UdlensError(f"in {file}, {_no_section(key, value)}")
    return parser.parse_args([spelling.from_sweep(argument) for argument in arguments])


def _checked(check: Callable[..., Any], option: str, hint: Any, value: Any, **context: Any) -> Any:
    """The first reading of a value that passes jsonargparse's own check."""
    causes: list[BaseException] = []
    inside: list[Refusal] = []
    token = _inside.set(inside)
    try:
        for reading in spelling.readings(value, hint):
            try:
                return check(reading, **context)
            except (TypeError, Refusal) as error:
                causes.append(_first_cause(error))
    finally:
        _inside.reset(token)
    if inside:
        raise Refusal(f"{option}.{inside[0].option}".rstrip("."), inside[0].complaint)
    if due := spelling.due(hint, value):
        wrong = _wrong_item(check, reading) if spelling.takes_list(hint) else value
        raise Refusal(option, f" has {str(wrong)[:100]!r} where {due}")
    cause = next((c for c in causes if isinstance(c, ImportError | AttributeError)), causes[-1])
    raise Refusal(option, f" cannot be {str(value)[:100]!r}: {first_line(cause)[:400]}{HELP}")


def _loaded(load: Callable[..., Any], section: str, value: Any, parser: Any) -> Any:
    """A whole section's options, such as those of `--model`."""
    try:
        return load(value, parser)
    except TypeError as error:
        if isinstance(cause := _first_cause(error), yaml.YAMLError):
            raise Refusal(section, f" is not valid YAML: {' '.join(str(cause).split())}") from None
        raise _no_section(section, value) from None


def _no_section(section: str, value: Any) -> Refusal:
    given = "nothing" if value in (None, "") else repr(str(value)[:100])
    cure = f"Give each as --{section}.NAME, or give a YAML mapping or file"
    return Refusal(section, f" has {given} where its options are due. {cure}{HELP}")


def _wrong_item(check: Callable[..., Any], value: Any) -> Any:
    """The first item that a list of any length may not hold, or else the whole value."""
    wrong = value
    with suppress(TypeError, yaml.YAMLError):
        items = yaml.safe_load(value) if isinstance(value, str) else value
        check([])
        for wrong in items if isinstance(items, list) else []:
            check([wrong])
    return wrong


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error
