"""The character-level tagger of Pinter, Marone and Eisenstein (2019)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.compiled import kernel
from udlens._util.devices import evaluating_on
from udlens._util.errors import UdlensError, require_at_least, require_fraction
from udlens._util.tables import numbered
from udlens.networks.dropout import dropout
from udlens.networks.layout import Layout, Movable
from udlens.networks.lstm import BiLSTM, Direction, run_directions, runs_compiled
from udlens.networks.lstm_cpu import last_states
from udlens.networks.tag_heads import TagHeads
from udlens.treebank.vocabulary import (
    UNKNOWN_CHARACTER,
    WORD_END,
    WORD_START,
    Vocabulary,
    normalise_form,
)

_CACHED_WORDS = 1024
#: Normalising rounds a gap between logits by under a tenth of this, in any set of tags.
_CLEAR_GAP = 2e-5


@dataclass(frozen=True)
class TaggerSettings:
    forward_units: int = 64
    backward_units: int = 64
    character_size: int = 256
    word_units: int = 64
    word_layers: int = 2
    dropout: float = 0.25
    variational: bool = False
    output_dropout: float = 0.2
    character_dropout: float = 0.02

    def __post_init__(self) -> None:
        require_at_least(0, forward_units=self.forward_units, backward_units=self.backward_units)
        if self.forward_units + self.backward_units == 0:
            raise UdlensError(
                "forward_units and backward_units are both 0; give one direction some units"
            )
        require_at_least(
            1,
            character_size=self.character_size,
            word_units=self.word_units,
            word_layers=self.word_layers,
        )
        require_fraction(
            dropout=self.dropout,
            output_dropout=self.output_dropout,
            character_dropout=self.character_dropout,
        )


@dataclass
class Spellings(Movable):
    alphabet: Tensor  # the distinct character ids of the batch
    characters: Tensor  # [character], as places in `alphabet`
    layout: Layout


class Speller:
    """The character ids of a list of forms, worked out once and then selected by batch."""

    def __init__(self, vocabulary: Vocabulary, forms: Sequence[str]) -> None:
        spellings = list(map(normalise_form, forms))
        self.lengths = np.fromiter(map(len, spellings), dtype=np.int64) + 2
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.ids = np.full(self.lengths.sum(), UNKNOWN_CHARACTER)
        self.ids[self.starts], self.ids[self.starts + self.lengths - 1] = WORD_START, WORD_END
        inner = vocabulary.character_ids("".join(spellings))
        self.ids[self.ids == UNKNOWN_CHARACTER] = np.fromiter(inner, dtype=np.int64)

    def select(self, forms: np.ndarray | slice = slice(None)) -> Spellings:
        layout = Layout.of(self.lengths[forms])
        ids = self.ids[self.starts[forms][layout.owner.numpy()] + layout.offset.numpy()]
        present = np.bincount(ids) > 0
        alphabet, places = np.flatnonzero(present), np.cumsum(present) - 1
        return Spellings(torch.from_numpy(alphabet), torch.from_numpy(places[ids]), layout)


@dataclass
class TaggerInput(Movable):
    spellings: Spellings  # each distinct form once
    form_ids: Tensor  # [word]
    layout: Layout

    @classmethod
    def of(cls, vocabulary: Vocabulary, sentences: Sequence[Sequence[str]]) -> "TaggerInput":
        forms, ids = numbered(chain.from_iterable(sentences))
        spellings = Speller(vocabulary, forms).select()
        return cls(
            spellings, torch.from_numpy(np.array(ids)), Layout.of([len(s) for s in sentences])
        )


@dataclass
class TaggerOutput:
    #: The character vector, then each word LSTM layer: [word, feature].
    layers: list[Tensor]
    #: [word, tag], for all tag sets side by side, each normalised on its own.
    log_probabilities: Tensor


class CharacterEncoder(nn.Module):
    def __init__(self, alphabet_size: int, settings: TaggerSettings) -> None:
        super().__init__()
        self.embedding = nn.Embedding(alphabet_size, settings.character_size)
        sides = ((settings.forward_units, False), (settings.backward_units, True))
        self.directions = nn.ModuleList(
            Direction(settings.character_size, units, backward).initialise(forget_bias=1)
            for units, backward in sides
            if units
        )
        self.rate = settings.character_dropout
        nn.init.normal_(self.embedding.weight, std=0.5)

    def states(self, spellings: Spellings) -> list[Tensor]:
        """Each direction's activations, [character, unit]."""
        alphabet, characters = spellings.alphabet, spellings.characters
        if self.training and self.rate:  # which also teaches the unknown character's embedding
            hidden = torch.rand(len(characters), device=alphabet.device) < self.rate
            hidden &= alphabet[characters] > WORD_END
            characters = characters.masked_fill(hidden, len(alphabet))
            alphabet = nn.functional.pad(alphabet, (0, 1), value=UNKNOWN_CHARACTER)
        table = self.embedding(alphabet)
        tables = [table] * len(self.directions)
        return run_directions(self.directions, tables, spellings.layout, characters)

    def forward(self, spellings: Spellings) -> Tensor:
        """[form, unit]: each direction's last state, forward units first."""
        layout = spellings.layout
        if runs_compiled(self.embedding.weight) and not (self.training or torch.is_grad_enabled()):
            return self._from_shared_steps(spellings)
        pairs = zip(self.directions, self.states(spellings), strict=True)
        ends = [s.index_select(0, layout.first if d.backward else layout.last) for d, s in pairs]
        return torch.cat(ends, dim=1)

    def _from_shared_steps(self, spellings: Spellings) -> Tensor:
        layout, table = spellings.layout, self.embedding(spellings.alphabet)
        directions = cast(Iterable[Direction], self.directions)
        scans = [
            d.scan(table, d.rows(layout, spellings.characters), layout, None) for d in directions
        ]
        longest_first = layout.owner[layout.forward[: len(layout.lengths)]]
        states = torch.cat(last_states(scans, layout.running), dim=1)
        return torch.empty_like(states).index_copy_(0, longest_first, states)


class TaggerNetwork(nn.Module):
    def __init__(self, vocabulary: Vocabulary, settings: TaggerSettings) -> None:
        super().__init__()
        self.vocabulary, self.settings = vocabulary, settings
        self.characters = CharacterEncoder(vocabulary.alphabet_size, settings)
        self.words = BiLSTM(
            settings.forward_units + settings.backward_units,
            settings.word_units,
            settings.word_layers,
            settings.dropout,
            settings.dropout,
            settings.variational,
        )
        # So that each word's own vector comes through at first.
        for direction in self.words.directions:
            cast(Direction, direction).initialise(input_gain=3, forget_bias=-1)
        self.heads = TagHeads(2 * settings.word_units, [len(tags) for tags in vocabulary.tag_sets])
        #: Fitted on dev, for confidences: under `tags`, one for UPOS and one for all features.
        self.temperatures: dict[str, list[float]] = {}

    def forward(self, batch: TaggerInput) -> TaggerOutput:
        return self.from_vectors(self._vectors(batch), batch.layout)

    def _vectors(self, batch: TaggerInput) -> Tensor:
        return self.characters(batch.spellings).index_select(0, batch.form_ids)

    def top_states(self, batch: TaggerInput) -> Sequence[Tensor]:
        """What the heads read, in parts whose further work stays in a CPU's caches."""
        states = self.words(self._vectors(batch), batch.layout)[-1]
        size = _CACHED_WORDS if states.is_cpu else len(states)
        return states.tensor_split([*range(size, len(states) - size // 2, size)])

    def best(self, states: Tensor) -> Tensor:
        """[word, tag set]: the heads' `best`. A CPU normalises only if rounding could decide."""
        if runs_compiled(states):
            ids = np.empty((len(states), len(self.heads.sizes)), dtype=np.int64)
            if _clear_best(self.heads.logits(states).numpy(), np.array(self.heads.sizes), ids):
                return torch.from_numpy(ids)
        return self.heads.best(self.heads(states))

    def from_vectors(self, vectors: Tensor, layout: Layout) -> TaggerOutput:
        layers = [vectors, *self.words(vectors, layout)]
        states = dropout(layers[-1], self.settings.output_dropout, self.training)
        return TaggerOutput(layers, self.heads(states))

    @property
    def device(self) -> torch.device:
        return self.heads.hidden.weight.device

    def activations(self, forms: Sequence[str]) -> list[np.ndarray]:
        """For each form, [character, unit] without the boundaries, forward units first."""
        spellings = Speller(self.vocabulary, forms).select().to(self.device)
        with evaluating_on(self.device):
            states = torch.cat(self.characters.states(spellings), dim=1).float().cpu()
        return [part[1:-1].numpy() for part in states.split(spellings.layout.lengths)]


@kernel()
def _clear_best(logits: np.ndarray, sizes: np.ndarray, ids: np.ndarray) -> bool:
    """Fill in the place of each set's highest logit, and say whether all are clearly highest."""
    for word in range(len(logits)):
        start = 0
        for number, size in enumerate(sizes):
            peak, place, near = logits[word, start], 0, 0
            for tag in range(1, size):
                peak = max(peak, logits[word, start + tag])
            for tag in range(size):
                if not peak - logits[word, start + tag] > _CLEAR_GAP:  # which holds of NaN too
                    place, near = tag, near + 1
            if near != 1:
                return False
            ids[word, number] = place
            start += size
    return True
