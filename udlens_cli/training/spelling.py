"""Values as people and W&B's agent write them, and what an option's type asks for in words."""

import json
import re
from collections.abc import Iterable, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from udlens._util.lists import listed

HELP = "; add --help to list the options"
LIST_SPELLING = ". Write a list as one argument, such as '[0, 1]'"
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def from_sweep(argument: str) -> str:
    """W&B's agent writes `None` for null."""
    key, _, value = argument.partition("=")
    return f"{key}=null" if key.startswith("--") and value == "None" else argument


def readings(value: Any, hint: Any) -> list[Any]:
    """A value as given, and then as it may be meant.

    W&B's agent writes `128.0` for 128, and people write `0,1` or `0` for a list.
    """
    if not isinstance(value, str):
        return [value]
    found = [value, value.removesuffix(".0")] if re.fullmatch(r"-?[0-9]+\.0", value) else [value]
    if takes_list(hint) and value not in ("", "null") and not value.startswith("["):
        found += [json.dumps(listed(text)) for text in found]
    return found


def as_list(value: Any) -> list[Any]:
    """What the Trainer takes as none, one or a list, such as its callbacks."""
    return value if isinstance(value, list) else [value] if value else []


def takes_list(hint: Any) -> bool:
    return any(map(_is_list, _alternatives(hint)))


def due(hint: Any, value: Any) -> str | None:
    """What to write for a type or for its list's items, and how. A class has no such words."""
    items = [item for kind in _alternatives(hint) for item in _items(kind)]
    words = [_in_words(item) for item in items]
    if None in words:
        return None
    cure = LIST_SPELLING if takes_list(hint) and not str(value).endswith("]") else HELP
    if any(map(_is_list, items)):
        cure = ". Write a list of lists, such as '[[0, 1], [2, 3]]'"
    return f"{' or '.join(dict.fromkeys(map(str, words)))} is due{cure}"


def _alternatives(hint: Any) -> list[Any]:
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    return [kind for kind in kinds if kind not in (NoneType, ...)]


def _is_list(kind: Any) -> bool:
    return get_origin(kind) in (list, tuple, Sequence, Iterable)


def _items(kind: Any) -> list[Any]:
    if not _is_list(kind):
        return [kind]
    return [item for hint in get_args(kind) for item in _alternatives(hint)]


def _in_words(kind: Any) -> str | None:
    if get_origin(kind) is Literal:
        return f"one of {list(get_args(kind))}"
    return "a list" if _is_list(kind) else _KINDS.get(kind)
