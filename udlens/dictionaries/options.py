"""The options with which a study names its dictionaries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import torch

from udlens._util.errors import UdlensError, require_positive
from udlens._util.lists import listed
from udlens.dictionaries.dictionary import Dictionary
from udlens.dictionaries.loading import dictionaries_for
from udlens.embeddings.source import short_hash


@dataclass(frozen=True, kw_only=True)
class DictionaryOptions:
    """A sparse dictionary, and what its files may not say.

    Args:
        dictionary: A sparse autoencoder's folder or hub name, or a list with one for each layer.
        dictionary_site: What it was trained on. Unset: as its files say, or else residual.
        dictionary_centre: Whether it was trained on vectors less their own mean, as
            TransformerLens gives those of GPT-2. Unset: as its files say, or else not.
        dictionary_scale: What the vectors were multiplied by, if that is not in its weights.
    """

    dictionary: str | list[str] | None = None
    dictionary_site: Literal["residual", "feed_forward", "mlp", "head"] | None = None
    dictionary_centre: bool | None = None
    dictionary_scale: float | None = None

    def __post_init__(self) -> None:
        require_positive(dictionary_scale=self.dictionary_scale)

    def _things(self) -> list[Any]:
        given = self.dictionary if isinstance(self.dictionary, list | tuple) else [self.dictionary]
        parts = (listed(own) if isinstance(own, str | Path) else [own] for own in given)
        return [one for part in parts for one in part]

    def named(self) -> Self:
        """For a log, with the name of each object in place of its weights."""
        names = [x if isinstance(x, str) else type(x).__name__ for x in self._things()]
        return self if self.dictionary is None else replace(self, dictionary=names)

    def dictionaries(self, layers: Sequence[int] | None, device: torch.device) -> list[Dictionary]:
        about = self.dictionary_site, self.dictionary_centre, self.dictionary_scale
        if self.dictionary is not None:
            return [own.to(device) for own in dictionaries_for(self._things(), layers, *about)]
        if about != (None, None, None):
            raise UdlensError("a dictionary's site, centring or scale needs --dictionary; give one")
        return []


def recorded(dictionaries: Sequence[Dictionary]) -> dict[str, object]:
    """What a run's record says of them."""
    names = [
        f"{own.name}@{short_hash([own.version, own.site, own.centre, own.scale])}"
        for own in dictionaries
    ]
    return {"dictionary": " ".join(names)} if names else {}
