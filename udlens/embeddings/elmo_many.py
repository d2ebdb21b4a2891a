"""ELMoForManyLangs (Che et al. 2018), run by rewriting its weights in the original ELMo's layout.

It differs from the original in reading characters for bytes, and in adding a table of words.
"""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError, first_line
from udlens._util.files import hash_files, read_json
from udlens.embeddings.elmo import CharacterCNN, Elmo, ElmoSource
from udlens.text.spacing import Words

Weights = dict[str, np.ndarray]

_WEIGHTS = ("token_embedder.pkl", "encoder.pkl")
_DICTIONARIES = ("char.dic", "word.dic")
#: Published folders name one of the makers' two stock configs, and do not hold it. The weights
#: give the sizes, and these are the other settings that the two share.
_STOCK_NAMES = ("cnn_50_100_512_4096_sample.json", "cnn_0_100_512_4096_sample.json")
_STOCK = {
    "encoder": {"name": "elmo", "n_layers": 2, "cell_clip": 3, "proj_clip": 3},
    "token_embedder": {"name": "cnn", "activation": "relu", "max_characters_per_token": 50},
}


def is_many_langs(folder: Path) -> bool:
    return any((folder / name).exists() for name in _WEIGHTS)


def _dictionary(path: Path) -> dict[str, int]:
    """The makers strip each line, and call a symbol that this removes the ideographic space."""
    rows = (line.strip().rpartition("\t") for line in path.read_bytes().decode().split("\n"))
    return {symbol or "\u3000": int(number) for symbol, _, number in rows if number}


class _WordEncoder(CharacterCNN):
    def __init__(self, options: dict[str, Any], weights: Weights, folder: Path) -> None:
        super().__init__(options, weights)
        self.alphabet = _dictionary(folder / "char.dic")
        self.words = _dictionary(folder / "word.dic") if "word_embed" in weights else {}
        if self.words:
            self.word_table = nn.Parameter(torch.from_numpy(weights["word_embed"]))
            self.word_projection = nn.Parameter(torch.from_numpy(weights["W_word"]))
        sizes = (len(weights["char_embed"]), len(weights.get("word_embed", ())))
        if sizes != (len(self.alphabet), len(self.words)):
            raise ValueError("char.dic or word.dic does not have a line for each embedding")

    def forward(self, words: Words) -> Tensor:
        cut, ids = [word[: self.length - 2] for word in words], self.alphabet
        spellings = [["<bos>"], ["<eos>"], *cut]
        # The makers' code swaps the two boundaries, and the models were trained that way.
        rows = [
            [ids["<eow>"], *(ids.get(c, ids["<oov>"]) for c in spelling), ids["<bow>"]]
            for spelling in spellings
        ]
        vectors = self.encode(rows, ids["<pad>"])
        if not self.words:
            return vectors
        known = [self.words.get(word, self.words["<oov>"]) for word in ("<bos>", "<eos>", *cut)]
        return vectors + self.word_table[known] @ self.word_projection


def _count(state: Weights, pattern: str) -> int:
    return next(i for i in range(len(state) + 1) if pattern.format(i) not in state)


def _word_weights(state: Weights) -> Weights:
    weights = {"char_embed": state["char_emb_layer.embedding.weight"]}
    for i in range(_count(state, "convolutions.{}.bias")):
        weights[f"CNN/W_cnn_{i}"] = state[f"convolutions.{i}.weight"].T[None]
        weights[f"CNN/b_cnn_{i}"] = state[f"convolutions.{i}.bias"]
    for k in range(_count(state, "highways._layers.{}.bias")):
        for ours, theirs in (("W", "weight"), ("b", "bias")):
            transform, keep = np.split(state[f"highways._layers.{k}.{theirs}"].T, 2, axis=-1)
            weights[f"CNN_high_{k}/{ours}_transform"] = transform
            weights[f"CNN_high_{k}/{ours}_carry"] = -keep
    projection = state["projection.weight"].T
    if (table := state.get("word_emb_layer.embedding.weight")) is not None:
        weights["W_word"], projection = np.split(projection, [table.shape[1]])
        weights["word_embed"] = table
    return weights | {"CNN_proj/W_proj": projection, "CNN_proj/b_proj": state["projection.bias"]}


def _lstm_weights(state: Weights, depth: int) -> Weights:
    weights = {}
    for direction, side in enumerate(("forward", "backward")):
        for layer in range(depth):
            theirs = f"{side}_layer_{layer}"
            ours = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
            matrices = [state[f"{theirs}.{part}_linearity.weight"].T for part in ("input", "state")]
            enter, forget, candidate, show = np.split(np.vstack(matrices), 4, axis=1)
            weights[f"{ours}/W_0"] = np.hstack([enter, candidate, forget, show])
            enter, forget, candidate, show = np.split(state[f"{theirs}.state_linearity.bias"], 4)
            # The original cell adds 1 to its forget gate, and this one does not.
            weights[f"{ours}/B"] = np.hstack([enter, candidate, forget - 1, show])
            weights[f"{ours}/W_P_0"] = state[f"{theirs}.state_projection.weight"].T
    return weights


class ManyLangsSource(ElmoSource):
    """`location` is a folder with `config.json`, two `.pkl` files and two `.dic` files."""

    def identify(self) -> tuple[str, int]:
        folder = Path(self.location).resolve()
        self.location = str(folder)
        for name in ("config.json", *_WEIGHTS, "char.dic"):
            if not (folder / name).is_file():
                raise UdlensError(f"the ELMoForManyLangs folder {folder} has no {name}; restore it")
        try:
            named = PurePosixPath(read_json(folder / "config.json")["config_path"])
            configs = [f for f in (folder / named, folder / named.name) if f.is_file()][:1]
            if not configs and named.name not in _STOCK_NAMES:
                raise UdlensError(f"{folder} was trained with {named.name}; put that file in it")
            self.options = read_json(configs[0]) if configs else _STOCK
            kinds = [self.options[part]["name"].lower() for part in ("token_embedder", "encoder")]
            depth = self.options["encoder"]["n_layers"]
        except (KeyError, TypeError) as error:
            raise UdlensError(
                f"the config of {folder} does not describe ELMoForManyLangs ({error!r}); restore it"
            ) from None
        if kinds != ["cnn", "elmo"]:
            raise UdlensError(
                f"{folder} has a {kinds[0]} token embedder and a {kinds[1]} encoder; "
                "give a model with cnn and elmo, as all the published ones have"
            )
        files = [folder / name for name in (*_WEIGHTS, *_DICTIONARIES) if (folder / name).exists()]
        return hash_files([*configs, *files]), depth

    def load(self) -> nn.Module:
        folder, depth = Path(self.location), self.layers[-1]
        try:
            words, lstm = (_read_state(folder / name) for name in _WEIGHTS)
            options = self.options["token_embedder"] | {
                "filters": range(_count(words, "convolutions.{}.bias")),
                "n_highway": _count(words, "highways._layers.{}.bias"),
            }
            encoder = _WordEncoder(options, _word_weights(words), folder)
            cells = self.options["encoder"] | {"use_skip_connections": True}
            return Elmo(encoder, cells, _lstm_weights(lstm, depth), depth)
        except Exception as error:  # a cut or foreign pickle fails in a dozen ways
            raise UdlensError(
                f"the files of {folder} are cut or do not match ({first_line(error)}); "
                "fetch them again"
            ) from None

    def find_unknown(self, words: Words) -> list[bool]:
        alphabet = self.network.characters.alphabet
        return [any(c not in alphabet for c in word if c != " ") for word in words]


def _read_state(path: Path) -> Weights:
    """Tensors alone: no code in the pickle is run."""
    state = torch.load(path, map_location="cpu", weights_only=True)
    return {name: tensor.float().numpy() for name, tensor in state.items()}
