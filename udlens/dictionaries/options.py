"""The options with which a study names its dictionaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from udlens._util.errors import UdlensError, require_positive
from udlens.dictionaries.dictionary import Dictionary
from udlens.dictionaries.loading import dictionaries_for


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
        if self.dictionary is None and self._about != (None, None, None):
            raise UdlensError("a dictionary's site, centring or scale needs --dictionary; give one")

    @property
    def _about(self) -> tuple:
        return self.dictionary_site, self.dictionary_centre, self.dictionary_scale

    def dictionaries(self, layers: Sequence[int] | None, device: torch.device) -> list[Dictionary]:
        if self.dictionary is None:
            return []
        return [own.to(device) for own in dictionaries_for(self.dictionary, layers, *self._about)]


def recorded(dictionaries: Sequence[Dictionary]) -> dict[str, object]:
    """What a run's record says of them."""
    names = [f"{own.name}@{own.version}" for own in dictionaries]
    return {"dictionary": " ".join(names)} if names else {}
