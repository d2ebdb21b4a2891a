"""From each sentence's counts to a row for each layer, with intervals from resampled sentences.

A probe that is surer than it should be would seem to lose information. So dev sets one number for
each probe and choice, its logit scale, by which the probe's correction to the baseline is
multiplied. At 0 the probe is its baseline.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import EVALUATION_WORDS, length_batches
from udlens.lens.examples import LensBatch, LensExamples
from udlens.lens.network import LensNetwork
from udlens.stats.intervals import Bootstrap

Row = dict[str, str | int | float]

LOGIT_SCALES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.15, 1.35, 1.7, 2.5)
_CONTROL_COLUMNS = ("score", "score_low", "score_high", "information", "beyond_word")


@dataclass
class Tally:
    """Sums over each sentence's words."""

    words: Tensor  # [sentence, target]: how many are scored
    known: Tensor  # [sentence, target]: how many have a loss
    right: Tensor  # [sentence, model, target, probe]
    losses: Tensor  # [sentence, model, choice, probe, logit scale]

    @classmethod
    def joined(cls, parts: list[tuple[list[int], "Tally"]]) -> "Tally":
        """Batches, each with its sentences' ids, as one tally in the order of the ids."""
        order = torch.tensor([i for ids, _ in parts for i in ids]).argsort()
        fields = zip(*(vars(tally).values() for _, tally in parts), strict=True)
        return cls(*(torch.cat(field)[order] for field in fields))

    def flat(self) -> Tensor:
        """[sentence, count]."""
        return torch.cat([field.flatten(1) for field in vars(self).values()], dim=1)

    @classmethod
    def from_flat(cls, columns: list[Tensor], network: LensNetwork) -> "Tally":
        (models, choices, probes), targets = network.logit_scale.shape, len(network.labels)
        shapes = [[targets], [targets], [models, targets, probes]]
        shapes.append([models, choices, probes, len(LOGIT_SCALES)])
        fields = torch.stack(columns, dim=1).split([*map(math.prod, shapes)], dim=1)
        return cls(*(f.unflatten(1, shape) for f, shape in zip(fields, shapes, strict=True)))

    def best_logit_scale(self) -> Tensor:
        return self.losses.double().sum(0).argmin(-1)


@torch.no_grad()
def tally_batch(network: LensNetwork, batch: LensBatch) -> Tally:
    def by_sentence(values: Tensor) -> Tensor:
        return batch.inputs.layout.sum(values.float().movedim(-1, 0)).cpu()

    readings, right, losses = network(batch), [], []
    for probes, reading in zip((network.trained, network.control), readings, strict=False):
        assert probes is not None
        right.append(probes.right(reading, batch))
        losses.append(
            torch.stack(
                [torch.stack([c.loss(t) for t in LOGIT_SCALES], 1) for c in reading.choices]
            )
        )
    pairs = zip(network.trained.readouts, batch.answers, strict=True)
    words, known = map(torch.stack, zip(*(own.counted(gold) for own, gold in pairs), strict=True))
    return Tally(*map(by_sentence, (words, known, torch.stack(right), torch.stack(losses))))


def tally(network: LensNetwork, examples: LensExamples) -> Tally:
    batches = length_batches(examples.lengths, EVALUATION_WORDS)
    network.eval()
    return Tally.joined(
        [(ids, tally_batch(network, examples.batch(ids).to(network.device))) for ids in batches]
    )


def choose_on_dev(network: LensNetwork, dev: Tally) -> None:
    """Set the network's logit scales and best layers."""
    network.logit_scale.copy_(dev.best_logit_scale())
    network.best.copy_(dev.right[:, 0, :, : len(network.sizes.layers)].sum(0).argmax(1))


def layer_rows(network: LensNetwork, counts: Tally, logit_scale: Tensor | None = None) -> list[Row]:
    """A row for each target and layer, by default at the network's scales. Losses are in nats."""
    layers, bootstrap = network.sizes.layers, Bootstrap(len(counts.words))
    chosen = (network.logit_scale if logit_scale is None else logit_scale).cpu()
    places = chosen.expand(len(counts.losses), -1, -1, -1)
    losses = counts.losses.gather(4, places[..., None])[..., 0].double().numpy()
    baselines = counts.losses[:, 0, :, 0, 0].double().numpy()
    owners = np.array(network.choices)
    rows: list[Row] = []
    for i, target in enumerate(network.labels):
        words, known = (part[:, i].double().numpy() for part in (counts.words, counts.known))
        nothing = baselines[:, owners == target].sum(1, keepdims=True)
        by_model = []
        for model in range(losses.shape[1]):
            right = counts.right[:, model, i].double().numpy()
            loss = losses[:, model, owners == target].sum(1)
            alone, joint, word = np.split(loss, [len(layers), 2 * len(layers)], axis=1)
            columns = bootstrap.columns("score", right[:, : len(layers)], words)
            columns |= bootstrap.columns("information", nothing - alone, known)
            columns |= bootstrap.columns("beyond_word", word - joint, known)
            columns["word_score"] = right[:, -1:].sum(0) / max(words.sum(), 1)
            plain = {"": alone, "_with_word": joint, "_word_alone": word, "_no_input": nothing}
            columns |= {f"loss{k}": v.sum(0) / max(known.sum(), 1) for k, v in plain.items()}
            by_model.append({k: np.broadcast_to(v, len(layers)) for k, v in columns.items()})
        table = by_model[0]
        for control in by_model[1:]:
            table |= {f"control_{name}": control[name] for name in _CONTROL_COLUMNS}
        for j, layer in enumerate(layers):
            rows.append(
                {"layer": layer, "target": target, **{k: float(v[j]) for k, v in table.items()}}
            )
    return rows
