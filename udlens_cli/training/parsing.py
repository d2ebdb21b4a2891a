"""Parsing a run's options, with each mistake in plain words."""

import difflib
import re
from typing import Any, NoReturn

from lightning.pytorch.cli import LightningArgumentParser

from udlens._util.errors import UdlensError
from udlens_cli.training import spelling


class ArgumentParser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        unknown = re.search(r"[Uu]nrecognized arguments: (?:--)?([^\s=]+)", message)
        if unknown and "arguments: -" not in unknown[0]:
            raise UdlensError(f"{unknown[1]} belongs to no option. {spelling.LIST_SPELLING}")
        if unknown:
            close = difflib.get_close_matches(unknown[1], [a.dest for a in self._actions], 1)
            cure = f"did you mean --{close[0]}?" if close else "add --help to list the options"
            raise UdlensError(f"unknown option {unknown[1]}; {cure}")
        if "data.treebank" in message and "required" in message:
            raise UdlensError(
                "give --data.treebank: a folder, a CoNLL-U file, or a UD name such as Tamil-TTB"
            )
        if 'Parser key "' in message:
            raise spelling.WrongValue(message)
        raise UdlensError(" ".join(message.split())[:400] + "; add --help to list the options")


def parse(parser: LightningArgumentParser, given: list[str]) -> Any:
    arguments = [spelling.from_sweep(argument) for argument in given]
    while True:
        try:
            return parser.parse_args(arguments)
        except UdlensError as error:
            if (mended := spelling.mended(arguments, error)) == arguments:
                if isinstance(error, spelling.WrongValue):
                    raise error.in_plain_words() from None
                raise
            arguments = mended
