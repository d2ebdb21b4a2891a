"""What a bottleneck reads beyond one frozen vector: a learned mix of layers, and the spelling."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from udlens._util.errors import require_at_least
from udlens.networks.tagger import CharacterEncoder, TaggerInput, TaggerSettings
from udlens.treebank.vocabulary import Vocabulary

_CHARACTER_SIZE = 64
#: The mix has few weights and far to go, so they move this much faster than the others.
_MIX_PACE = 10.0


@dataclass(frozen=True)
class FeatureSettings:
    #: The number of equal parts of a word's vector that are mixed into one.
    bands: int = 1
    #: Units in each direction of a character LSTM, whose last states join the vector.
    character_units: int = 0
    #: Whether words that share a vector are told apart: see `udlens.bottleneck.shared_words`.
    own_forms: bool = False

    def __post_init__(self) -> None:
        require_at_least(1, bands=self.bands)
        require_at_least(0, character_units=self.character_units)


class Features(nn.Module):
    """With the default settings it has no weights, and gives its vectors back."""

    def __init__(self, vocabulary: Vocabulary, width: int, settings: FeatureSettings) -> None:
        super().__init__()
        self.vocabulary, self.settings = vocabulary, settings
        self.size = width // settings.bands + 2 * settings.character_units
        if settings.bands > 1:
            # A weight for each band and feature, so that one target can draw on low layers while
            # another draws on high ones.
            self.mix = nn.Parameter(torch.zeros(settings.bands, width // settings.bands))
        if units := settings.character_units:
            self.characters = CharacterEncoder(
                vocabulary.alphabet_size, TaggerSettings(units, units, _CHARACTER_SIZE)
            )

    def forward(self, vectors: Tensor, sentences: Sequence[Sequence[str]]) -> Tensor:
        if self.settings.bands > 1:
            weights = (_MIX_PACE * self.mix).softmax(0)
            vectors = (vectors.unflatten(1, weights.shape) * weights).sum(1)
        if self.settings.character_units:
            spelled = TaggerInput.of(self.vocabulary, sentences).to(vectors.device)
            states = self.characters(spelled.spellings).index_select(0, spelled.form_ids)
            vectors = torch.cat([vectors, states.to(vectors.dtype)], dim=1)
        return vectors
