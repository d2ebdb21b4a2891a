"""The I(Y;T) of format 1, which was measured against an H(Y) that was far too high.

H(Y|T) does not depend on that stand-in. Where the very same data is at hand, today's H(Y) minus
the stored H(Y|T) is a corrected figure. Anywhere else, the old one goes under a key of its own.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from udlens._util.errors import UdlensError
from udlens.stats.limits import possible
from udlens.storage.runs import RunFolder

log = logging.getLogger(__name__)

Bounds = Literal["current", "corrected", "old"]
_SPLITS = ("val", "test")


def old_splits(figures: Mapping[str, Any]) -> list[str]:
    """Those whose stored I(Y;T) is of format 1, which gave it no interval."""
    return [s for s in _SPLITS if f"{s}/i_yt" in figures and f"{s}/i_yt_low" not in figures]


def migrate_figures(
    figures: Mapping[str, Any], entropies: Mapping[str, float | None]
) -> dict[str, Any]:
    """A summary or a row of metrics as today's, given today's H(Y) of each split where it is known.

    An `i_yt` and `h_y` that cannot be corrected become `i_yt_old` and `h_y_old`. Any other `i_yt`
    is held to what is possible, which releases before format 4 did not do.
    """
    names: dict[str, str] = {}
    corrected: dict[str, float] = {}
    for split in old_splits(figures):
        entropy, remaining = entropies.get(split), figures.get(f"{split}/h_y_given_t")
        if entropy is not None and isinstance(remaining, int | float):
            corrected |= {f"{split}/h_y": entropy, f"{split}/i_yt": entropy - remaining}
        else:
            names |= {f"{split}/{name}": f"{split}/{name}_old" for name in ("i_yt", "h_y")}
    kept = {names.get(key, key): value for key, value in figures.items() if key not in corrected}
    return possible(kept | corrected)


def bounds_of(summary: Mapping[str, Any], entropies: Mapping[str, float]) -> Bounds | None:
    """What `migrate_figures` made of dev's I(Y;T)."""
    if "val/i_yt_old" in summary:
        return "old"
    if "val" in entropies:
        return "corrected"
    return "current" if "val/i_yt" in summary else None


def todays_entropies(folders: Sequence[RunFolder]) -> dict[str, float]:
    """H(Y) of each held-out split of some runs on the same sentences, if those are still there."""
    sections = [folder.config.get("data", {}) for folder in folders]
    places = {str(section.get("treebank")): section for section in sections}.values()
    attempts = (_entropies(place, folders[0].info["fingerprints"]) for place in places)
    return next(filter(None, attempts), {})


def _entropies(data: Mapping[str, Any], fingerprints: Mapping[str, str]) -> dict[str, float]:
    """`data` is that section of a run's config. Nothing is downloaded."""
    from udlens.treebank import load_treebank
    from udlens.treebank.discovery import split_fingerprints
    from udlens.treebank.download import is_downloaded
    from udlens.treebank.generated import PREFIX
    from udlens.treebank.vocabulary import Vocabulary

    location, release = str(data.get("treebank")), str(data.get("release"))
    base_url = data.get("base_url")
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
        for name in _SPLITS
        if splits[name]
    }
