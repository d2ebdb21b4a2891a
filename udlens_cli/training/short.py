"""A study's own command, which is short for `udlens fit` with that study's recipe."""

import json
from typing import Any

from udlens.studies.entry import Command, Option
from udlens_cli.main import Parser, option_names
from udlens_cli.training.commands import start


def _flag(option: Option) -> str:
    return "--" + option.key.partition(".")[2]


def _parser(command: Command, task: str) -> Parser:
    more = "Options such as --wandb.project and --data.encoder_precision apply too."
    parser = Parser(command.name, f"{more}\nTo list them all: udlens fit --config {task} --help")
    data = " | ".join(f"{_flag(o)} {o.metavar}{'...' if o.several else ''}" for o in command.data)
    parser.usage = f"%(prog)s MODEL {f'({data})' if '|' in data else data} [options]"
    parser.add_argument("model", metavar="MODEL", help=command.model)
    for option in (*command.data, *command.options):
        taking: dict[str, Any] = {"metavar": option.metavar}
        if option.several:
            taking |= {"nargs": "+", "action": "extend"}
        elif option.metavar is None:
            taking = {"action": "store_const", "const": "true"}
        parser.add_argument(_flag(option), dest=option.key, help=option.help, **taking)
    parser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if any)")
    parser.add_argument("--run_dir", help="where results go (default: a new folder under runs/)")
    return parser


def _spelled(option: Option, value: str | list[str] | None) -> str | None:
    """One word may be a list itself, as `0,4` is, unless it is the name of a file."""
    if not isinstance(value, list):
        return value
    as_typed = len(value) == 1 and option.metavar != "FILE"
    return value[0] if as_typed else json.dumps(value, ensure_ascii=False)


def run_command(command: Command, task: str, arguments: list[str]) -> int:
    parser = _parser(command, task)
    known, options = parser.parse_known_args(arguments)
    before = arguments[: arguments.index(known.model)][-1:]
    if before and before[0] in options and "=" not in before[0]:  # whose value was taken for it
        parser.error("give MODEL before the options")
    kind, _, number = (known.device or "").partition(":")
    given = {
        "data.embeddings": known.model,
        **{o.key: _spelled(o, vars(known)[o.key]) for o in (*command.data, *command.options)},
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
    spelled = [f"--config={task}", *options, *(f"--{key}={value}" for key, value in given.items())]
    return start("fit", spelled, [command.name, *arguments])
