"""The command's entry: its help, its dispatch, and how mistakes are reported."""

import argparse
import gc
import importlib
import io
import logging
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from udlens import UdlensError, __version__
from udlens._util.files import NO_ROOM
from udlens._util.heard import PACKAGES
from udlens.storage.provenance import STARTED_BY
from udlens.studies import STUDIES

_STUDIES = {e.command.name: (e.command, task) for task, e in STUDIES.items() if e.command}
#: Each command's module, and its line of help. But for a study's, it has a function of that name.
COMMANDS = {
    "demo": ("demo", "get a first result and its report, on an invented language or on a model"),
    "fit": ("training.commands", "train a recipe on a treebank, or resume a run"),
    "validate": ("training.commands", "score a checkpoint on dev, with any analyses"),
    "test": ("training.commands", "score a checkpoint on test, with any analyses"),
    "pairs": ("pairs", "mine minimal pairs from a treebank"),
    **{name: ("training.short", command.help) for name, (command, _) in _STUDIES.items()},
    "surprisal": ("surprisal", "give each word's surprisal under a language model"),
    "predict": ("predict", "tag and parse a file or a pipe"),
    "embed": ("embed", "export a parser's compressed tags, word by word"),
    "score": ("score", "score predictions, or test two systems against each other"),
    "compare": ("compare", "test whether runs differ, layer by layer"),
    "series": ("series", "probe and judge a model's checkpoints, by layer and training step"),
    "matrix": ("matrix", "score each lens on the treebanks of all the others"),
    "sweep": ("sweeps.command", "run a W&B sweep file, with a server or without"),
    "report": ("report", "write one HTML page that compares runs"),
    "dashboard": ("dashboard", "build the W&B workspace"),
}
_STARTING_RUNS = ("demo", "series", "matrix", "sweep")


class Parser(argparse.ArgumentParser):
    """The parser of one command, with its errors reported like every other mistake."""

    def __init__(self, command: str, epilog: str | None = None) -> None:
        text = COMMANDS[command][1]
        super().__init__(
            f"udlens {command}",
            description=f"{text[0].upper()}{text[1:]}.",
            epilog=epilog,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def add_run_dir(self) -> None:
        self.add_argument(
            "--run_dir", type=Path, help="where results go (default: a new folder under runs/)"
        )

    def error(self, message: str) -> NoReturn:
        raise UdlensError(f"{message}; see {self.prog} --help")


def option_names(options: Sequence[str]) -> list[str]:
    """Such as `model.beta`, for `--model.beta=1` and for `--model.beta 1`."""
    return [option[2:].partition("=")[0] for option in options if option.startswith("--")]


def divided(options: Sequence[str], starts: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The options that begin in one of some ways, each with its value, and then the others."""
    chosen, others = list[str](), list[str]()
    into = others
    for option in options:
        if option.startswith("--"):
            into = chosen if option.startswith(starts) else others
        into.append(option)
    return chosen, others


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        label = "Warning: " if record.levelno >= logging.WARNING else ""
        write: Any = tqdm.write if sys.stderr.isatty() else print  # above any bar
        write(label + record.getMessage(), file=sys.stderr)


def set_log_level(level: int) -> None:
    for name in PACKAGES:
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_Messages()], False
        logger.setLevel(level)


def _help() -> str:
    commands = "\n".join(f"  {name:<11}{text}" for name, (_, text) in COMMANDS.items())
    return (
        "usage: udlens COMMAND [options]\n\n"
        "What neural taggers and parsers know about syntax, on any UD treebank.\n\n"
        f"{commands}\n\nStart with: udlens demo\nOptions:    udlens COMMAND --help"
    )


def _dispatch(name: str, arguments: list[str]) -> int:
    if name not in COMMANDS:
        raise UdlensError(f"there is no command {name!r}; choose from {', '.join(COMMANDS)}")
    module = importlib.import_module(f"udlens_cli.{COMMANDS[name][0]}")
    if name in _STUDIES:
        return module.run_command(*_STUDIES[name], arguments)
    with ExitStack() as stack:
        if name in _STARTING_RUNS:
            os.environ[STARTED_BY] = shlex.join(["udlens", name, *arguments])
            stack.callback(os.environ.pop, STARTED_BY)
        return getattr(module, name)(arguments) or 0


def main(argv: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    set_log_level(logging.INFO)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # before any command starts its client
    try:
        if not argv or argv[0] in ("-h", "--help", "help"):
            print(_help())
        elif argv[0] == "--version":
            print(f"udlens {__version__}")
        else:
            return _dispatch(argv[0], list(argv[1:]))
        return 0
    except BrokenPipeError:  # the reader has all it wants, as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UdlensError as error:
        print(f"udlens: error: {error}", file=sys.stderr)
    except OSError as error:
        if error.errno is None:
            raise
        cure = "; free some space there, or write elsewhere" if error.errno in NO_ROOM else ""
        place = error.filename or "cannot write"
        print(f"udlens: error: {place}: {error.strerror}{cure}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 2


def _allow_any_text() -> None:
    """Under an ASCII locale, Python can have no other letter in an argument or a file's name."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"}
        )
    if isinstance(sys.stdout, io.TextIOWrapper):  # as for standard error
        sys.stdout.reconfigure(errors="backslashreplace")


def run() -> NoReturn:
    _allow_any_text()
    # Threads that spin while they wait make a run ten times slower once its cores are shared.
    # OpenMP reads this as it loads, so nothing above may import torch.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    gc.set_threshold(50_000)  # at the usual 700, collections slow the imports down
    status = main(sys.argv[1:])
    gc.freeze()  # or the exit would scan all of torch's objects, several times over
    sys.exit(status)
