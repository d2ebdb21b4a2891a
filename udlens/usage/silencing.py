"""Whether the model itself needs a layer's top units by PDI, more than it needs random ones.

Silenced units are held at their mean on every piece of the text, and the model runs on from there.
They are ranked, and their means are taken, on sentences that no margin is measured on.
"""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from udlens._util.tables import Row, grouped
from udlens._util.transfers import to_device
from udlens.embeddings.source import EmbeddingSource
from udlens.pairs.records import Pair
from udlens.probing.ablation import against_random, ranked_units, unit_orders
from udlens.probing.examples import LensExamples, labels_of
from udlens.probing.reader import LayerReader
from udlens.probing.units import UnitSettings, unit_rows
from udlens.runtime.hooks import Edit
from udlens.runtime.sites import Site, Stream
from udlens.text.spacing import SpacedWords, written
from udlens.treebank import FEATS, Sentence, Treebank
from udlens.treebank.sampling import capped
from udlens.treebank.vocabulary import attribute_of, split_features
from udlens.usage.cases import Experiment
from udlens.usage.locating import Unfit
from udlens.usage.margins import PausedCases

log = logging.getLogger(__name__)

_MEAN_OF_WORDS = 5000


def treebank_sentences(
    treebanks: Sequence[Treebank], pairs: Sequence[Pair], several_languages: bool, words: int
) -> list[Sentence]:
    """At most so many words of train in the language of these pairs, and none of their sentences.

    A treebank with no train gives its other splits. If nothing is left, `Unfit` has the cause.
    """
    named, measured = {p.about.get("treebank") for p in pairs}, {p.good for p in pairs}
    matching = [t for t in treebanks if t.name in named or t.name.startswith(pairs[0].language)]
    if not (chosen := matching or ([] if several_languages else treebanks)):
        raise Unfit("no treebank is named after that language")
    text = [sentence for t in chosen for sentence in t.train or [*t.dev, *t.test]]
    if not (rest := [s for s in text if written(SpacedWords.of(s))[0] not in measured]):
        raise Unfit("every sentence that could serve is among the pairs")
    return capped(rest, words)


def marked_features(sentences: Sequence[Sentence]) -> Counter[str]:
    """How many words have each."""
    cells = (cell for sentence in sentences for cell in sentence.column(FEATS))
    return Counter(attribute_of(entry) for cell in cells for entry in split_features(cell))


def rankings(
    experiments: Sequence[Experiment], treebanks: Sequence[Treebank], words: int
) -> dict[str, tuple[list[Sentence], list[str]]]:
    """For each language whose units can be ranked, the sentences for that and the features."""
    if not treebanks:
        log.warning("No units are silenced: it takes a treebank beside the pairs to rank them.")
        return {}
    languages, found = grouped(experiments, lambda experiment: experiment.language), {}
    for language, members in languages.items():
        pairs = [experiment.cases[i].pair for experiment in members for i in experiment.held]
        cause = "the column feature must name one of the treebank's FEATS"
        try:
            rest = treebank_sentences(treebanks, pairs, len(languages) > 1, words)
        except Unfit as reason:
            rest, cause = [], str(reason)
        marked = marked_features(rest)
        features = {own.names["phenomenon"]: own.names.get("feature", "") for own in members}
        if unranked := [name for name, feature in features.items() if feature not in marked]:
            which = f"{language} {', '.join(unranked)}".strip()
            log.warning("No units are silenced for %s: %s.", which, cause)
        if ranked := [feature for feature in features.values() if feature in marked]:
            found[language] = rest, [*dict.fromkeys(ranked)]
    return found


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
        best = self.ranked[paused.experiment.names["feature"], layer]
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
