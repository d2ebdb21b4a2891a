"""The commands that run a Trainer."""

import importlib.util
from functools import partial
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens_cli.training.request import Request


def start(command: str, arguments: list[str], typed: list[str] | None = None) -> int:
    request = Request.parse(command, arguments)
    request.typed = typed or [command, *arguments]
    refuse_shadowing()
    from udlens_cli.training.session import run

    return run(request)


fit = partial(start, "fit")
validate = partial(start, "validate")
test = partial(start, "test")


def refuse_shadowing() -> None:
    """Three of our packages have names that a user's own project may well use too."""
    home = Path(__file__).resolve().parents[2]
    for name in ("callbacks", "datamodules", "lightning_modules"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != home / name:
            raise UdlensError(
                f"{spec.origin} shadows udlens's own {name} package; rename it, take its folder "
                "off PYTHONPATH, or start training from another folder"
            )
