"""Several names, in whichever way a user has listed them."""

import os
from collections.abc import Sequence
from pathlib import Path


def listed(given: str | Path | Sequence[str | Path]) -> list[str]:
    """A name, a list of names, or names with commas between. A path that exists stays whole."""
    names: list[str] = []
    for item in map(str, [given] if isinstance(given, str | Path) else given):
        whole = "," not in item or os.path.exists(os.path.expanduser(item))
        names += [item] if whole else filter(None, map(str.strip, item.split(",")))
    return names
