"""Whether the model itself needs a layer's top units by PDI, more than it needs random ones.

Silenced units are held at their mean on every piece of the text, and the model runs on from there.
They are ranked, and their means are taken, on sentences that no margin is measured on.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from udlens._util.tables import Row
from udlens.embeddings.source import EmbeddingSource
from udlens.probing.ablation import against_random, ranked_units, unit_orders
from udlens.probing.examples import LensExamples, labels_of
from udlens.probing.reader import LayerReader
from udlens.probing.units import UnitSettings, unit_rows
from udlens.runtime.language_model import TextEdit
from udlens.runtime.sites import Site, Stream
from udlens.treebank import Sentence
from udlens.usage.edits import PausedCases, Treatment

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

    def margins(
        self, paused: PausedCases, layer: int, share: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The top units, and the margins [set, case] without them and then without random sets."""
        best = self.ranked[paused.experiment.phenomenon[1], layer]
        sets = unit_orders(best, layer)[:, : max(1, round(share * len(best)))]
        site, treatment = Site(self.stream, layer), Treatment(paused.experiment.held)
        means = self.means[layer].to(paused.residual.states.device)
        found = [paused.margins([treatment], {site: _silencing(units, means)})[0] for units in sets]
        return sets[0], torch.stack(found).cpu().numpy()


def _silencing(units: np.ndarray, means: Tensor) -> TextEdit:
    silent = torch.from_numpy(np.isin(np.arange(len(means)), units)).to(means.device)
    return lambda own: lambda activations: torch.where(own[..., None] & silent, means, activations)


def against_random_sets(unedited: np.ndarray, margins: np.ndarray) -> Row:
    """What the random sets did, and the chance that one of them does as much as the top units."""
    effects = (unedited - margins).mean(1)
    return {
        "control_effect_max": float(effects[1:].max()),
        "p_value": against_random(-effects[0], -effects[1:]),
    }
