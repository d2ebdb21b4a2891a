"""From each sentence's counts to a lens's tables, with intervals over the sentences."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.tables import Row
from udlens.probing.network import LensNetwork
from udlens.probing.scores import Tally
from udlens.results.sentences import counted
from udlens.stats.intervals import amount_columns, share_columns, share_interval
from udlens.storage.runs import at_layer
from udlens.treebank.sentence import Sentence
from udlens.treebank.targets import TREE

T = TypeVar("T")

UNSEEN = "(not in train)"
#: What needs a probe on the word alone, and so a context-free vector.
_OF_THE_WORD = ("word_score", "beyond_word", "loss_with_word", "loss_word_alone")
_CONTROL_COLUMNS = ("score", "score_low", "score_high", "information", "beyond_word")


def _supported(network: LensNetwork, figures: dict[str, T]) -> dict[str, T]:
    left_out = () if network.has_types else _OF_THE_WORD
    return {name: own for name, own in figures.items() if not any(n in name for n in left_out)}


class _Sums(NamedTuple):
    """One model's sums for one target, each [sentence, layer] or [sentence, 1]."""

    right: np.ndarray
    word_right: np.ndarray
    alone: np.ndarray
    joint: np.ndarray
    word: np.ndarray
    nothing: np.ndarray

    @classmethod
    def of(cls, network: LensNetwork, counts: Tally, model: int, place: int) -> "_Sums":
        layers, target = len(network.sizes.layers), list(network.labels)[place]
        own = torch.tensor([owner == target for owner in network.choices])
        losses = counts.losses[:, model, own].double()
        scales = network.logit_scale.cpu()[model, own].expand(len(losses), -1, -1)
        loss = losses.gather(3, scales[..., None]).sum((1, 3)).split([layers, layers, 1], dim=1)
        right = counts.right[:, model, place].double()
        nothing = losses[:, :, :1, 0].sum(1)
        return cls(*(sums.numpy() for sums in (right[:, :layers], right[:, -1:], *loss, nothing)))

    @property
    def gains(self) -> dict[str, np.ndarray]:
        return {"information": self.nothing - self.alone, "beyond_word": self.word - self.joint}


def _columns(sums: _Sums, words: np.ndarray, known: np.ndarray) -> dict[str, np.ndarray]:
    columns = share_columns("score", sums.right, words)
    for name, gain in sums.gains.items():
        columns |= amount_columns(name, gain, known)
    columns["word_score"] = sums.word_right.sum(0) / max(words.sum(), 1)
    plain = {
        "loss": sums.alone,
        "loss_with_word": sums.joint,
        "loss_word_alone": sums.word,
        "loss_no_input": sums.nothing,
        **{f"{name}_uncut": gain for name, gain in sums.gains.items()},
    }
    return columns | {name: values.sum(0) / max(known.sum(), 1) for name, values in plain.items()}


def layer_rows(network: LensNetwork, counts: Tally) -> list[Row]:
    """A row for each target and layer. Losses are in nats."""
    layers, linear = network.sizes.layers, network.trained.linear
    best = network.best.tolist()
    gains, live = linear.alone_gain.cpu() > 0, linear.tokens.scale.cpu()[..., None] > 0
    whitened = gains[:, linear.tokens.units :].any(1)
    units_read = ((gains[:, : linear.tokens.units] | whitened[:, None]) & live).sum(1)
    rows: list[Row] = []
    for i, target in enumerate(network.labels):
        words, known = (part[:, i].double().numpy() for part in (counts.words, counts.known))
        table, *controls = (
            _columns(_Sums.of(network, counts, model, i), words, known)
            for model in range(len(network.models))
        )
        table |= {f"control_{name}": own[name] for own in controls for name in _CONTROL_COLUMNS}
        unshared = counts.unshared[:, i].double().numpy()
        table["shared_words"] = 1 - unshared[:, 0].sum() / max(words.sum(), 1)
        table |= share_columns("unshared_score", unshared[:, 1:], unshared[:, 0])
        if not unshared.any():
            table["unshared_score"] = np.array(np.nan)
        table = _supported(network, table)
        by_layer = {name: np.broadcast_to(values, len(layers)) for name, values in table.items()}
        for j, layer in enumerate(layers):
            figures = {name: float(values[j]) for name, values in by_layer.items()}
            chosen = {
                "best": int(j == best[i]),
                "units_read": int(units_read[j, i]),
                "whitened": int(whitened[j, i]),
            }
            rows.append({"layer": layer, "target": target, **figures, **chosen})
    return rows


def relation_rows(network: LensNetwork, counts: Tally) -> list[Row]:
    """For each gold relation and layer, the share of its words with the right head and relation."""
    if TREE not in network.labels:
        return []
    rows: list[Row] = []
    sums = counts.relations.double().numpy()
    best = int(network.best[list(network.labels).index(TREE)])
    for i, relation in enumerate([*network.labels[TREE], UNSEEN]):
        own = sums[sums[:, i, 0] > 0, i]
        for j, layer in enumerate(network.sizes.layers if len(own) else []):
            words, right = own[:, 0], own[:, 1 + j]
            low, high = share_interval(right, words)
            rows.append(
                {
                    "relation": relation,
                    "layer": layer,
                    "words": int(words.sum()),
                    "score": float(right.sum() / words.sum()),
                    "score_low": low,
                    "score_high": high,
                    "word_score": float(own[:, -1].sum() / words.sum()),
                    "best": int(j == best),
                }
            )
    return [_supported(network, row) for row in rows]


def unseen_rows(network: LensNetwork, sentences: Sequence[Sentence]) -> list[Row]:
    """The labels that the probes' train lacked, and that they can never get right."""
    return [
        {"target": target, "label": label, "words": words}
        for readout, (target, known) in zip(
            network.trained.readouts, network.labels.items(), strict=True
        )
        for label, words in Counter(readout.values(sentences)).most_common()
        if label not in known
    ]


def sentence_columns(network: LensNetwork, counts: Tally) -> dict[str, Tensor]:
    """Each layer's sums [sentence], under the names by which runs are compared."""
    columns: dict[str, Tensor] = {}
    for i, readout in enumerate(network.trained.readouts):
        sums, head = _Sums.of(network, counts, 0, i), readout.head
        figures = {head.score: (sums.right, counts.words)}
        figures |= {f"{k}/{head.name}": (gain, counts.known) for k, gain in sums.gains.items()}
        for name, (values, words) in figures.items():
            columns[counted(name)] = words[:, i]
            for layer, own in zip(network.sizes.layers, values.T, strict=True):
                columns[at_layer(name, layer)] = torch.from_numpy(own)
    return _supported(network, columns)
