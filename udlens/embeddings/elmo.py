"""ELMo (Peters et al. 2018) in plain torch, from the original options and HDF5 weights.

Every sentence starts from a zero state, so that no result depends on the order of sentences.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError, first_line
from udlens._util.files import hash_files, read_json
from udlens._util.precision import without_tf32
from udlens.embeddings.source import Bands, EmbeddingSource, band_means
from udlens.networks.layout import Layout
from udlens.text.spacing import Words

SENTENCE_START, SENTENCE_END, WORD_START, WORD_END, PADDING = range(256, 261)
_WORDS_AT_ONCE = 256


def _read(weights: Any, *names: str) -> nn.ParameterList:
    return nn.ParameterList(torch.from_numpy(weights[name][...]).float() for name in names)


class CharacterCNN(nn.Module):
    """Layer 0. `weights` maps the names of the HDF5 file to arrays."""

    def __init__(self, options: dict[str, Any], weights: Any) -> None:
        super().__init__()
        self.length = options["max_characters_per_token"]
        self.activation = {"relu": torch.relu, "tanh": torch.tanh}[options["activation"]]
        self.embedding = _read(weights, "char_embed")
        self.filters = nn.ModuleList(
            _read(weights, f"CNN/W_cnn_{i}", f"CNN/b_cnn_{i}")
            for i in range(len(options["filters"]))
        )
        parts = ("W_carry", "b_carry", "W_transform", "b_transform")
        self.highways = nn.ModuleList(
            _read(weights, *(f"CNN_high_{k}/{part}" for part in parts))
            for k in range(options["n_highway"])
        )
        self.projection = _read(weights, "CNN_proj/W_proj", "CNN_proj/b_proj")

    def forward(self, words: Words) -> Tensor:
        """[2 + word, feature]: the start of a sentence, its end, and then the words."""
        spellings = [[SENTENCE_START], [SENTENCE_END], *(word.encode() for word in words)]
        rows = [[WORD_START, *word[: self.length - 2], WORD_END] for word in spellings]
        return self.encode(rows, PADDING)

    def encode(self, rows: list[list[int]], padding: int) -> Tensor:
        ids = torch.tensor([row + [padding] * (self.length - len(row)) for row in rows])
        return torch.cat([self._encode(part) for part in ids.split(_WORDS_AT_ONCE)])

    @without_tf32()
    def _encode(self, ids: Tensor) -> Tensor:
        characters = self.embedding[0][ids].transpose(1, 2)
        filters: Any = self.filters
        highways: Any = self.highways
        pooled = [
            nn.functional.conv1d(characters, w[0].permute(2, 1, 0), b).amax(2) for w, b in filters
        ]
        x = self.activation(torch.cat(pooled, dim=1))
        for carry, carry_bias, transform, transform_bias in highways:
            gate = torch.sigmoid(x @ carry + carry_bias)
            x = gate * torch.relu(x @ transform + transform_bias) + (1 - gate) * x
        return x @ self.projection[0] + self.projection[1]


class _ProjectedLSTM(nn.Module):
    def __init__(self, options: dict[str, Any], weights: Any, direction: int, layer: int) -> None:
        super().__init__()
        cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
        self.weights = _read(weights, f"{cell}/W_0", f"{cell}/B", f"{cell}/W_P_0")
        self.cell_clip = options.get("cell_clip") or torch.inf
        self.projection_clip = options.get("proj_clip") or torch.inf
        self.skip = layer > 0 and options.get("use_skip_connections", False)

    def forward(self, packed: Tensor, running: list[int]) -> Tensor:
        joint, bias, projection = self.weights
        width = packed.shape[1]
        cell, hidden = (packed.new_zeros(running[0], size) for size in projection.shape)
        states = []
        for given in (packed @ joint[:width] + bias).split(running):
            size = len(given)
            enter, candidate, forget, show = (given + hidden[:size] @ joint[width:]).chunk(4, dim=1)
            cell = (forget + 1).sigmoid() * cell[:size] + enter.sigmoid() * candidate.tanh()
            cell = cell.clamp(-self.cell_clip, self.cell_clip)
            hidden = ((show.sigmoid() * cell.tanh()) @ projection).clamp(
                -self.projection_clip, self.projection_clip
            )
            states.append(hidden)
        return torch.cat(states) + packed if self.skip else torch.cat(states)


class Elmo(nn.Module):
    def __init__(
        self, characters: CharacterCNN, options: dict[str, Any], weights: Any, depth: int
    ) -> None:
        super().__init__()
        self.characters = characters
        self.stacks: Any = nn.ModuleList(
            nn.ModuleList(
                _ProjectedLSTM(options, weights, direction, layer) for layer in range(depth)
            )
            for direction in (0, 1)
        )

    def forward(self, sentences: Sequence[Words], bands: Bands) -> list[Tensor]:
        forms: dict[str, int] = {}
        ids = [[0, *(forms.setdefault(word, len(forms)) + 2 for word in s), 1] for s in sentences]
        vectors = self.characters(list(forms))
        layout = Layout.of([len(row) for row in ids]).to(vectors.device)
        flat = torch.tensor([i for row in ids for i in row], device=vectors.device)
        halves = []
        for stack, order in zip(self.stacks, (layout.forward, layout.backward), strict=True):
            states = [vectors[flat[order]]]
            for cell in stack:
                states.append(cell(states[-1], layout.running))
            words = order.argsort()[flat > 1]
            halves.append([mean[words] for mean in band_means(states, bands)])
        return [torch.cat(pair, dim=1) for pair in zip(*halves, strict=True)]


class ElmoSource(EmbeddingSource):
    """`location` is a folder with `options.json` and one weights `.hdf5`."""

    def identify(self) -> tuple[str, int]:
        folder = Path(self.location).resolve()
        self.location = str(folder)
        options = sorted(folder.glob("*options.json"))
        weights = sorted(folder.glob("*weights*.hdf5")) or sorted(folder.glob("*.hdf5"))
        if len(options) != 1 or len(weights) != 1:
            raise UdlensError(
                "an ELMo folder needs one options.json and one weights .hdf5; "
                f"{folder} has {len(options)} and {len(weights)}"
            )
        self.options, self.weights_file = read_json(options[0]), weights[0]
        try:
            return hash_files([*options, *weights]), self.options["lstm"]["n_layers"]
        except (KeyError, TypeError):
            raise UdlensError(
                f"{options[0]} does not describe ELMo: it has no lstm.n_layers"
            ) from None

    def load(self) -> nn.Module:
        import h5py

        try:
            with h5py.File(self.weights_file, "r") as weights:
                characters = CharacterCNN(self.options["char_cnn"], weights)
                return Elmo(characters, self.options["lstm"], weights, self.layers[-1])
        except (OSError, KeyError) as error:
            raise UdlensError(
                f"{self.weights_file} is cut or does not match its options: {first_line(error)}"
            ) from None

    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        return self.network(sentences, [self.layers])[0]

    def band_vectors(self, sentences: Sequence[Words], bands: Bands) -> list[Tensor]:
        return self.network(sentences, bands)

    def type_vectors(self, words: Words) -> Tensor:
        return self.network.characters(words)[2:].repeat(1, 2)
