"""Whether the model itself needs a layer's top units by PDI, more than it needs random ones.

Silenced units are held at their mean on every piece of the text, and the model runs on from there.
They are ranked, and their means are taken, on sentences that no margin is measured on.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from udlens._util.tables import Row
from udlens._util.transfers import to_device
from udlens.embeddings.source import EmbeddingSource
from udlens.probing.ablation import against_random, ranked_units, unit_orders
from udlens.probing.examples import LensExamples, labels_of
from udlens.probing.reader import LayerReader
from udlens.probing.units import UnitSettings, unit_rows
from udlens.runtime.hooks import Edit
from udlens.runtime.sites import Site, Stream
from udlens.treebank import Sentence
from udlens.usage.margins import PausedCases

_MEAN_OF_WORDS = 5000


class Silencer:
    def __init__(
        self,
        source: EmbeddingSource,
        device: torch.device,
        sentences: Sequence[Sentence],
        features: Sequence[str],
        layers: list[int],
        stream: Stream,
    ) -> None:
        targets = {f"feats:{feature}": feature for feature in features}
        ((stored,),) = LayerReader(source, layers, stream).cache([sentences], device)
        examples = LensExamples(sentences, labels_of(sentences, [*targets]), stored)
        self.stream = stream
        #: By feature and layer, best first.
        self.ranked: dict[tuple[str, int], list[int]] = {}
        for target, feature in targets.items():
            rows = unit_rows(examples, layers, target, UnitSettings(permutations=200))
            self.ranked |= {(feature, key[1]): best for key, best in ranked_units(rows).items()}
        count = sum(map(len, sentences))
        words = np.unique(np.linspace(0, count - 1, _MEAN_OF_WORDS).astype(int))
        self.means = {
            layer: stored.tokens.rows(words, place)[:, : stored.widths[place]].float().mean(0)
            for place, layer in enumerate(layers)
        }

    def margins(self, paused: PausedCases, layer: int, share: float) -> tuple[np.ndarray, Tensor]:
        """The top units, and the margins [set, case] without them and then without random sets."""
        best = self.ranked[paused.experiment.phenomenon[1], layer]
        sets = unit_orders(best, layer)[:, : max(1, round(share * len(best)))]
        # The last row is for the pieces that are left alone.
        marked = np.zeros((len(sets) + 1, len(best)), bool)
        np.put_along_axis(marked[:-1], sets, True, axis=1)
        silent = paused.tensor(marked)
        means = to_device(self.means[layer], silent.device)

        def silencing(variants: Tensor) -> Edit:
            return lambda activations: torch.where(silent[variants], means, activations)

        return sets[0], paused.varied(Site(self.stream, layer), silencing, len(sets))


def against_random_sets(unedited: np.ndarray, margins: np.ndarray) -> Row:
    """What the random sets did, and the chance that one of them does as much as the top units."""
    effects = (unedited - margins).mean(1)
    return {
        "control_effect_max": float(effects[1:].max()),
        "p_value": against_random(-effects[0], -effects[1:]),
    }
