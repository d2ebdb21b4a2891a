"""The I(Y;T) of stored runs, which earlier releases did not hold to what is possible.

Format 1 measured I(Y;T) against an H(Y) that was far too high, so it is kept under its own key.

H(Y|T) does not depend on that stand-in. Where the very same data is at hand, today's H(Y) minus
the stored H(Y|T) is a corrected figure.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from udlens._util.errors import UdlensError
from udlens.stats.limits import possible

log = logging.getLogger(__name__)

SPLITS = ("val", "test")


def set_old_apart(values: Mapping[str, Any]) -> dict[str, Any]:
    """Rename `i_yt` and `h_y` to `i_yt_old` and `h_y_old` wherever no interval stands by them.

    Any other `i_yt` is held to what is possible.
    """
    renamed = {
        f"{split}/{name}": f"{split}/{name}_old"
        for split in SPLITS
        for name in ("i_yt", "h_y")
        if f"{split}/i_yt" in values and f"{split}/i_yt_low" not in values
    }
    return possible({renamed.get(key, key): value for key, value in values.items()})


def with_entropy(values: Mapping[str, Any], entropies: Mapping[str, float]) -> dict[str, Any]:
    """Replace each split's old figures by those that follow from its H(Y)."""
    corrected = dict(values)
    for split, entropy in entropies.items():
        remaining = values.get(f"{split}/h_y_given_t")
        if f"{split}/i_yt_old" in values and isinstance(remaining, int | float):
            del corrected[f"{split}/i_yt_old"]
            corrected.pop(f"{split}/h_y_old", None)
            corrected |= {f"{split}/h_y": entropy, f"{split}/i_yt": entropy - remaining}
    return possible(corrected)


def todays_entropies(data: Mapping[str, Any], fingerprints: Mapping[str, str]) -> dict[str, float]:
    """H(Y) of each held-out split, or nothing unless the run's own sentences are still there.

    `data` is the `data` section of the run's config. Nothing is downloaded.
    """
    from udlens.treebank import load_treebank
    from udlens.treebank.discovery import split_fingerprints
    from udlens.treebank.download import is_downloaded
    from udlens.treebank.generated import PREFIX
    from udlens.treebank.vocabulary import Vocabulary

    location, release, base_url = (
        str(data.get("treebank")),
        str(data.get("release")),
        data.get("base_url"),
    )
    named = location.removeprefix("UD_"), release, base_url
    try:
        if not (location.startswith(PREFIX) or Path(location).exists() or is_downloaded(*named)):
            return {}
        treebank = load_treebank(location, release, data.get("split_seed", 1), base_url)
    except (UdlensError, OSError):
        return {}
    splits = {"train": treebank.train, "val": treebank.dev, "test": treebank.test}
    found = split_fingerprints(treebank)
    if found != fingerprints or "train" not in found:
        return {}
    from udlens.entropy import tree_model

    log.info("Correcting the I(Y;T) of format-1 runs on %s", treebank.name)
    vocabulary = Vocabulary.of(treebank.train)
    model = tree_model(treebank.train, vocabulary.relations)
    return {
        name: float(model.loss(splits[name]).sum()) / sum(map(len, splits[name]))
        for name in SPLITS
        if splits[name]
    }
