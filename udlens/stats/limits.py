"""What I(Y;T) can be, and how its estimates are held to that.

Figures come by their logged keys, such as `i_yt`, `val/i_yt_low` or `test/i_yt/upos/TREEBANK`.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

_LIMITS = ("h_y", "i_xt", "i_xt_sequence")
_KIN = ("low", "high", "parser", "transitions")


def is_information(key: str) -> bool:
    """Whether a key is that of an I(Y;T) itself, and not of an end of its interval."""
    return "i_yt" in key.split("/")[:2]


def rests_on_entropy(key: str) -> bool:
    """Whether a figure needs the model of H(Y). That also says which sentences H(Y|T) counts."""
    return re.search(r"\b(h_y|i_yt)", key) is not None


def kin_key(key: str, kind: str) -> str:
    """The key of a figure's `low` or `high` end. An I(Y;T)'s has that before any target's name."""
    return key.replace("i_yt", f"i_yt_{kind}", 1) if is_information(key) else f"{key}_{kind}"


def ceiling(figures: Mapping[str, Any], key: str) -> float:
    """The least of H(Y) and the rates that stand beside an I(Y;T). Other keys have none."""
    if not is_information(key):
        return math.inf
    limits = (_beside(figures, key, name) for name in _LIMITS)
    return max(0.0, min((limit for limit in limits if limit is not None), default=math.inf))


def possible(figures: Mapping[str, Any]) -> dict[str, Any]:
    """The figures, with each I(Y;T) and its interval between zero and its ceiling.

    The low end also allows for the slack of H(Y). Doing this again changes nothing, so it serves
    for stored figures of any release too.
    """
    found = dict(figures)
    for key in filter(is_information, figures):
        if not _is_given(estimate := figures[key]):
            continue
        most = ceiling(figures, key)
        low, high, *others = (kin_key(key, kind) for kind in _KIN)
        if _is_given(figures.get(low)) and _is_given(figures.get(high)):
            margin, slack = figures[high] - estimate, _beside(figures, key, "h_y_slack") or 0.0
            found[low] = min(figures[low], min(estimate, most) - margin - slack)
            found[high] -= min(estimate, 0.0)  # which is raised to zero, and keeps its margin
        for own in (key, low, high, *others):
            if _is_given(found.get(own)):
                found[own] = min(max(0.0, found[own]), most)
    return found


def _beside(figures: Mapping[str, Any], key: str, name: str) -> float | None:
    """The figure `name` on the same words. A rate's key has a treebank's name, but no target's."""
    prefix, _, suffix = key.partition("i_yt")
    if name.startswith("i_xt") and f"{prefix}i_xt{suffix}" not in figures:
        suffix = "/".join(["", *suffix.split("/")[2:]])
    value = figures.get(prefix + name + suffix)
    return value if _is_given(value) else None


def _is_given(value: object) -> bool:
    return isinstance(value, int | float) and not math.isnan(value)
