"""YAML from users, measured as a flat stream of events before anything recursive is built."""

from dataclasses import dataclass
from typing import Any

import yaml

from udlens._util.errors import UdlensError, first_line

MAX_DEPTH = 32
#: In characters, with every alias written out.
MAX_SIZE = 1_000_000


@dataclass
class _Extent:
    size: int = 1
    depth: int = 0
    anchor: str | None = None


def parse_yaml(text: str | bytes, source: str) -> Any:
    """What `yaml.safe_load` gives, or one error that names `source`."""
    if len(text) > MAX_SIZE:
        raise UdlensError(f"{source} passes the limit of {MAX_SIZE:,} characters; give a config")
    try:
        _check_extent(text, source)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:  # ValueError: a date such as 2024-13-01
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or first_line(error)
        raise UdlensError(f"{source}{place}: not valid YAML: {problem}") from None


def _check_extent(text: str | bytes, source: str) -> None:
    unclosed = [_Extent()]
    anchors: dict[str | None, _Extent] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        done = _Extent(size=0)
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append(_Extent(depth=1, anchor=event.anchor))
            anchors[event.anchor] = _Extent(depth=MAX_DEPTH + 1)  # inside itself, it has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            done = unclosed.pop()
            anchors[done.anchor] = done
        elif isinstance(event, yaml.ScalarEvent):
            done = anchors[event.anchor] = _Extent(size=1 + len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            done = anchors.get(event.anchor, done)
        parent = unclosed[-1]
        parent.size += done.size
        parent.depth = max(parent.depth, done.depth + 1)
        if len(unclosed) - 1 + done.depth > MAX_DEPTH:
            cause = f"the nesting passes the limit of {MAX_DEPTH} levels; flatten it"
        elif parent.size > MAX_SIZE:
            cause = f"its aliases expand past the limit of {MAX_SIZE:,} characters; use fewer"
        else:
            continue
        line = event.start_mark.line + 1 if event.start_mark else 1
        raise UdlensError(f"{source}, line {line}: {cause}")
