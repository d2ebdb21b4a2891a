"""Tagging accuracy as character units are silenced."""

from collections.abc import Sequence

import numpy as np
import torch

from udlens._util.batching import EVALUATION_WORDS, length_batches
from udlens._util.transfers import to_device
from udlens.data.examples import TaggerExamples
from udlens.networks.tagger import TaggerNetwork
from udlens.treebank.scoring import count_scored

_STEPS, _RANDOM_ORDERS = 8, 5


@torch.no_grad()
def silenced_accuracy(
    network: TaggerNetwork, examples: TaggerExamples, silenced: Sequence[np.ndarray]
) -> np.ndarray:
    """UPOS accuracy with each set of units zeroed in the word vector.

    A silenced unit still takes part in the character recurrence, so the other units keep the very
    activations that their PDI was measured on.
    """
    sets = [to_device(units, network.device) for units in silenced]
    right = []
    for ids in length_batches(examples.lengths, EVALUATION_WORDS):
        batch = examples.batch(ids).to(network.device)
        vectors = network(batch.inputs).layers[0]
        for units in sets:
            output = network.from_vectors(vectors.index_fill(1, units, 0), batch.inputs.layout)
            upos = output.log_probabilities[:, : network.heads.sizes[0]]
            right.append((upos.argmax(1) == batch.tags[:, 0]).sum())
    totals = torch.stack(right).view(-1, len(sets)).sum(0).cpu().numpy()
    return totals / count_scored("upos", examples.sentences)


def ablation_curve(
    network: TaggerNetwork, examples: TaggerExamples, pdi: np.ndarray
) -> list[dict[str, float]]:
    """Accuracy by the number of units silenced: highest PDI first, lowest first, and at random."""
    rng, by_pdi = np.random.default_rng(0), np.argsort(-pdi, kind="stable")
    at_random = [rng.permutation(len(pdi)) for _ in range(_RANDOM_ORDERS)]
    orders = [by_pdi, by_pdi[::-1].copy(), *at_random]
    counts = np.unique(np.linspace(0, len(pdi), _STEPS + 1).round().astype(int))
    silenced = [order[:count] for count in counts for order in orders]
    accuracy = silenced_accuracy(network, examples, silenced)
    return [
        {
            "silenced": int(count),
            "highest_first": float(row[0]),
            "lowest_first": float(row[1]),
            "random": float(row[2:].mean()),
            "random_min": float(row[2:].min()),
            "random_max": float(row[2:].max()),
        }
        for count, row in zip(counts, accuracy.reshape(len(counts), -1), strict=True)
    ]
