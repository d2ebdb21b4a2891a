"""The commands that run a Trainer."""

import importlib.util
import json
from functools import partial
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens_cli.main import Parser
from udlens_cli.training.request import Request


def _run(command: str, arguments: list[str], typed: list[str] | None = None) -> int:
    request = Request.parse(command, arguments)
    request.typed = typed or [command, *arguments]
    refuse_shadowing()
    from udlens_cli.training.session import run

    return run(request)


fit = partial(_run, "fit")
validate = partial(_run, "validate")
test = partial(_run, "test")


def judge(arguments: list[str]) -> int:
    """Short for `fit --config judge`."""
    more = "Options such as --wandb.project, --trainer.devices and --data.encoder_precision apply."
    parser = Parser("judge", f"{more}\nTo list them all: udlens fit --config judge --help")
    add = parser.add_argument
    add("model", metavar="MODEL", help="a decoder or a masked model, by name or folder")
    add(
        "--pairs",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="JSON lines, CSV, TSV or folders",
    )
    add("--max_pairs", metavar="N", help="a random sample of each phenomenon (default: all)")
    add("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")
    add("--run_dir", help="where results go (default: a new folder under runs/)")
    known, options = parser.parse_known_args(arguments)
    before = arguments[: arguments.index(known.model)][-1:]
    if before and before[0] in options and "=" not in before[0]:  # whose value was taken for it
        parser.error("give MODEL before the options")
    if not (known.pairs or any(o.startswith(("--data.treebank", "--config")) for o in options)):
        parser.error("give --pairs FILE, or --data.treebank to mine one")
    kind, _, number = (known.device or "").partition(":")
    given = {
        "data.embeddings": known.model,
        "data.pairs": known.pairs and json.dumps(known.pairs, ensure_ascii=False),
        "data.max_pairs": known.max_pairs,
        "trainer.accelerator": kind,
        "trainer.devices": kind != "cpu" and number and f"[{number}]",
        "run_dir": known.run_dir,
    }
    typed = {option.partition("=")[0] for option in options}
    if twice := [key for key, value in given.items() if value and f"--{key}" in typed]:
        parser.error(f"--{twice[0]} is given in two ways; leave it out")
    spelled = ["--config=judge", *options, *(f"--{k}={v}" for k, v in given.items() if v)]
    return fit(spelled, ["judge", *arguments])


def refuse_shadowing() -> None:
    """Three of our packages have names that a user's own project may well use too."""
    home = Path(__file__).resolve().parents[2]
    for name in ("callbacks", "datamodules", "lightning_modules"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != home / name:
            raise UdlensError(
                f"{spec.origin} shadows udlens's own {name} package; "
                "rename it, take its folder off "
                "PYTHONPATH, or start training from another folder"
            )
