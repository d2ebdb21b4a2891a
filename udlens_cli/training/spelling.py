"""Options as people and W&B's agent write them, and the parser's complaints in plain words."""

import json
import re

from udlens._util.errors import UdlensError
from udlens._util.lists import listed

#: jsonargparse's names for types, and what a user would have to write for each.
_KINDS = {
    "list": "a list",
    "tuple": "a list",
    "collections.abc.Sequence": "a list",
    "collections.abc.Iterable": "a list",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
}
_END = "; add --help to list the options"
LIST_SPELLING = "Write a list as one argument, such as '[0, 1]'"


class WrongValue(UdlensError):
    """jsonargparse's complaint. One about a class's option lies inside one about the class."""

    def __init__(self, complaint: str) -> None:
        super().__init__(" ".join(complaint.split()) + _END)
        keys = re.findall(r'Parser key "([^"]+)"', complaint)
        self.option = ".".join(keys)
        self._own = str(self).rpartition(f'Parser key "{keys[-1]}":')[2].partition(_END)[0]
        types = re.findall(r"Expected a (?:<class '([\w.]+)'>|typing\.Literal(\[.*?\]))", self._own)
        kinds = (_KINDS.get(name, name) or f"one of {choices}" for name, choices in types)
        self.kinds = [kind for kind in dict.fromkeys(kinds) if kind != "NoneType"]

    def in_plain_words(self) -> UdlensError:
        given = re.search(r"(?:Got|Given) value: ?(.*?)(?: - Expected| Given value|$)", self._own)
        if not (self.kinds and given):
            cause = re.sub(r".* Errors: -| - Expected a <class 'NoneType.*", "", self._own)
            return UdlensError(f"--{self.option}: {cause.strip()[:400]}{_END}")
        cure = _END
        if "list[list[" in self._own:
            cure = ". Write a list of lists, such as '[[0, 1], [2, 3]]'"
        elif "a list" in self.kinds or "Given value: [" in self._own:
            cure = f". {LIST_SPELLING}"
        return UdlensError(
            f"--{self.option} has {given[1][:100]!r} where {' or '.join(self.kinds)} is due{cure}"
        )


def from_sweep(argument: str) -> str:
    """W&B's agent writes `None` for null."""
    key, _, value = argument.partition("=")
    return f"{key}=null" if key.startswith("--") and value == "None" else argument


def mended(arguments: list[str], error: UdlensError) -> list[str]:
    """With the value that an error names spelled as the parser wants it, if that is all it lacks.

    W&B's agent writes `128.0` for 128, and people write `0,1` or `0` for a list.
    """
    of_list = error.option if isinstance(error, WrongValue) and "a list" in error.kinds else None
    found = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option, equals, value = argument.partition("=")
        if not argument.startswith("--"):
            option, equals, value = before if "=" not in before else "", "", argument
        option = option.removeprefix("--").replace(".init_args.", ".")
        named = equals and option.rpartition(".")[2] in str(error)
        if named and re.fullmatch(r"-?[0-9]+\.0", value):
            argument = argument.removesuffix(".0")
        elif option == of_list and value not in ("", "null") and not value.startswith("["):
            argument = argument.removesuffix(value) + json.dumps(listed(value))
        found.append(argument)
    return found
