"""A study's own command, which is short for `udlens fit` with that study's recipe."""

import argparse
import json
from typing import Any

from udlens._util.errors import UdlensError
from udlens.studies.entry import DICTIONARY_DIR, Command, Option
from udlens_cli.main import Parser, option_names
from udlens_cli.training.commands import start

_PRECISION = Option("data.encoder_precision", "P", "32, bf16 or fp16 (default: on a GPU, as saved)")
_OF_A_DICTIONARY = [
    Option(f"{DICTIONARY_DIR.key}_{name}", value, argparse.SUPPRESS)
    for name, value in {"site": "SITE", "centre": "true", "scale": "X"}.items()
]


def _options(command: Command) -> list[Option]:
    """The hidden ones share a line of the help."""
    hidden = _OF_A_DICTIONARY if DICTIONARY_DIR in command.options else []
    return [*command.data, *command.options, *hidden, _PRECISION]


def _flag(option: Option) -> str:
    return "--" + option.key.partition(".")[2].removeprefix("encoder_")


class _OneScreen(argparse.RawDescriptionHelpFormatter):
    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        """A list as the usage line has it, which leaves room for its help on the same line."""
        if action.nargs == "+":
            return f"{action.metavar}..."
        return super()._format_args(action, default_metavar)


def _parser(command: Command, task: str) -> Parser:
    more = "Options such as --wandb.project and --trainer.devices apply too."
    if DICTIONARY_DIR in command.options:
        flags = ", ".join(f"{_flag(option)} {option.metavar}" for option in _OF_A_DICTIONARY)
        more = f"What a dictionary's files do not say:\n  {flags}\n{more}"
    parser = Parser(command.name, f"{more}\nTo list them all: udlens fit --config {task} --help")
    parser.formatter_class = _OneScreen
    parser.description = f"{parser.description}\nMODEL is {command.model}."
    data = " | ".join(f"{_flag(o)} {o.metavar}{'...' if o.several else ''}" for o in command.data)
    parser.usage = f"%(prog)s MODEL {f'({data})' if '|' in data else data} [options]"
    parser.add_argument("model", nargs="?", help=argparse.SUPPRESS)
    for option in _options(command):
        words = "+" if option.several else 1
        taking: dict[str, Any] = {"action": "extend", "nargs": words, "metavar": option.metavar}
        if option.metavar is None:
            taking = {"action": "store_const", "const": ["true"]}
        parser.add_argument(_flag(option), dest=option.key, help=option.help, **taking)
    parser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if any)")
    parser.add_run_dir()
    return parser


def _spelled(option: Option, words: list[str] | None) -> str | None:
    """One word may be a list itself, as `0,4` is, unless it is the name of a file."""
    if not words or (words == ["all"] and option.help.endswith("(default: all)")):
        return None
    if len(words) > 1 and not option.several:
        raise UdlensError(f"{_flag(option)} is given more than once; give it one value")
    as_typed = len(words) == 1 and option.metavar not in ("FILE", "DIR")
    return words[0] if as_typed else json.dumps(words, ensure_ascii=False)


def run_command(command: Command, task: str, arguments: list[str]) -> int:
    parser = _parser(command, task)
    known, options = parser.parse_known_args(arguments)
    before = arguments[: arguments.index(known.model)][-1:] if known.model else []
    # A list may have taken it, or it may be the value of an option of udlens fit.
    if not known.model or any(word in options and "=" not in word for word in before):
        parser.error("give MODEL before the options")
    kind, _, number = (known.device or "").partition(":")
    given = {
        "data.embeddings": known.model,
        **{o.key: _spelled(o, vars(known)[o.key]) for o in _options(command)},
        "trainer.accelerator": kind,
        "trainer.devices": f"[{number}]" if number and kind != "cpu" else None,
        "run_dir": known.run_dir,
    }
    given = {key: value for key, value in given.items() if value}
    typed = option_names(options)
    if twice := given.keys() & typed:
        parser.error(f"--{min(twice)} is given in two ways; leave it out")
    if not {"config", *(option.key for option in command.data)} & {*given, *typed}:
        parser.error("give " + " or ".join(f"{_flag(o)} {o.metavar}" for o in command.data))
    needing = [_flag(option) for option in _OF_A_DICTIONARY if option.key in given]
    if needing and not {"config", DICTIONARY_DIR.key} & {*given, *typed}:
        parser.error(f"{needing[0]} is for a dictionary; give --dictionary too")
    own = [f"--{key}={value}" for key, value in given.items()]
    # They override a config. Otherwise they come first, so that an option they idle is refused.
    spelled = [f"--config={task}", *([*options, *own] if "config" in typed else [*own, *options])]
    return start("fit", spelled, [command.name, *arguments])
