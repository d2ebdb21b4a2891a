"""A trained tagger."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from udlens._util.devices import evaluating_on
from udlens._util.tables import numbered
from udlens._util.transfers import to_device
from udlens.data.examples import TaggerBatch
from udlens.heads.calibration import Temperatures, best_temperatures
from udlens.models.base import Model, Words, with_probabilities
from udlens.networks.tagger import TaggerInput, TaggerNetwork
from udlens.treebank.sentence import FEATS, UPOS, Sentence
from udlens.treebank.token_lists import as_sentence
from udlens.treebank.vocabulary import ABSENT, normalise_form

TAGGER_KEY = "tags"


@dataclass
class Activations:
    """What the tagger computes for one sentence."""

    #: The words as the tagger reads them, with URL and EMAIL in place of addresses.
    spellings: list[str]
    #: For each word, [character, unit]. The first `forward_units` read left to right.
    characters: list[np.ndarray]
    forward_units: int
    #: [word, feature] for the character vector, and then for each layer of the word LSTM.
    layers: list[np.ndarray]


class Tagger(Model):
    """A trained character-level tagger. It gives UPOS and FEATS, and its own activations."""

    task = "tagger"
    columns = (UPOS, FEATS)
    confidence_keys = ("UposProb", "FeatsProb")

    def __init__(self, network: TaggerNetwork) -> None:
        #: The torch module. Its `activations(forms)` gives what `udlens.analysis.pdi` reads.
        self.network = network

    def _input(self, sentences: Sequence[Sentence]) -> TaggerInput:
        inputs = TaggerInput.of(self.network.vocabulary, [s.forms for s in sentences])
        return inputs.to(self.network.device)

    def _choose(
        self, sentences: Sequence[Sentence], confidences: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids [word, tag set], and the confidences [key, word] if they are asked for."""
        heads, temperatures = self.network.heads, self.network.temperatures.get(TAGGER_KEY)

        def choose(states: Tensor) -> Tensor:
            if not confidences:
                return self.network.best(states)
            best = heads.best(log_probabilities := heads(states))
            sure = heads.confidences(log_probabilities, best, temperatures)
            return torch.cat([best, sure.t()], dim=1)  # so that one copy fetches both

        with evaluating_on(self.network.device):
            parts = self.network.top_states(self._input(sentences))
            chosen = torch.cat([*map(choose, parts)]).float().cpu().numpy()
        sets = len(heads.sizes)
        return chosen[:, :sets].astype(np.int16), chosen[:, sets:].T

    def _annotate(self, sentences: Sequence[Sentence], confidences: bool) -> list[Sentence]:
        vocabulary = self.network.vocabulary
        ids, probabilities = self._choose(sentences, confidences)
        upos = [vocabulary.upos[i] for i in ids[:, 0].tolist()]
        ids[:, 0] = 0
        # Each distinct cell is made once. Rows hash faster as bytes than as tuples.
        choices, places = numbered(ids.view(f"V{ids[0].nbytes}").ravel().tolist())
        cells = [vocabulary.feature_cell(memoryview(choice).cast("h")[1:]) for choice in choices]
        feats = [cells[place] for place in places]
        annotated, ends = [], accumulate(map(len, sentences), initial=0)
        for sentence, (start, end) in zip(sentences, pairwise(ends), strict=True):
            sentence = sentence.with_columns({UPOS: upos[start:end], FEATS: feats[start:end]})
            if confidences:
                values = probabilities[:, start:end].tolist()
                sentence = with_probabilities(sentence, self.confidence_keys, values)
            annotated.append(sentence)
        return annotated

    def activations(self, words: Words) -> Activations:
        """What each character unit and each layer computes for one sentence."""
        sentence = as_sentence(words)
        with evaluating_on(self.network.device):
            layers = self.network(self._input([sentence])).layers
        return Activations(
            [normalise_form(form) for form in sentence.forms],
            self.network.activations(sentence.forms),
            self.network.settings.forward_units,
            [layer.cpu().numpy() for layer in layers],
        )


def tagger_right(predicted: Tensor, gold: Tensor) -> Tensor:
    """[2, word]: whether the UPOS is right, and whether all features are."""
    same = predicted == gold
    return torch.stack([same[:, 0], same[:, 1:].all(1)])


def tagger_counted(batch: TaggerBatch) -> Tensor:
    """[2, word]: whether the gold gives the UPOS, and the features, where `_` is a value."""
    tagged = [tag != ABSENT for sentence in batch.sentences for tag in sentence.column(UPOS)]
    return to_device(np.array([tagged, [True] * len(tagged)]), batch.unseen.device)


@torch.no_grad()
def fit_tagger_temperatures(network: TaggerNetwork, batches: Iterable[TaggerBatch]) -> Temperatures:
    moved = [batch.to(network.device) for batch in batches]
    log_probabilities = torch.cat([network(batch.inputs).log_probabilities for batch in moved])
    predicted = network.heads.best(log_probabilities)
    right = tagger_right(predicted, torch.cat([batch.tags for batch in moved])).float()
    counted = torch.cat([tagger_counted(batch) for batch in moved], dim=1)

    def brier(row: int, temperature: float) -> Tensor:
        confidences = network.heads.confidences(log_probabilities, predicted, [temperature] * 2)
        return (confidences[row] - right[row]).square() * counted[row]

    return {TAGGER_KEY: best_temperatures([partial(brier, row)] for row in range(2))}
