"""A trained tagger."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from udlens.calibration import TAGGER_KEY
from udlens.devices import evaluating_on
from udlens.models.base import Model, Words, as_sentence, with_probabilities
from udlens.networks.tagger import TaggerInput, TaggerNetwork
from udlens.treebank.sentence import FEATS, UPOS, Sentence
from udlens.treebank.vocabulary import normalise_form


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
    task = "tagger"
    columns = (UPOS, FEATS)
    confidence_keys = ("UposProb", "FeatsProb")

    def __init__(self, network: TaggerNetwork) -> None:
        self.network = network

    def _input(self, sentences: Sequence[Sentence]) -> TaggerInput:
        return TaggerInput.of(self.network.vocabulary, [s.forms for s in sentences]).to(
            self.network.device
        )

    def _annotate(self, sentences: Sequence[Sentence], confidences: bool) -> list[Sentence]:
        vocabulary, heads = self.network.vocabulary, self.network.heads
        temperatures = self.network.temperatures.get(TAGGER_KEY) if confidences else None
        with evaluating_on(self.network.device):
            log_probabilities = self.network(self._input(sentences)).log_probabilities
            best = heads.best(log_probabilities)
            probabilities = heads.confidences(log_probabilities, best, temperatures).cpu()
        upos = [vocabulary.upos[i] for i in best[:, 0].tolist()]
        # As bytes, which hash faster than tuples and give the garbage collector no work.
        choices = [row.tobytes() for row in best[:, 1:].cpu().numpy()]
        cells = {
            choice: vocabulary.feature_cell(np.frombuffer(choice, dtype=np.int64).tolist())
            for choice in set(choices)
        }
        annotated, start = [], 0
        for sentence in sentences:
            span = slice(start, start := start + len(sentence))
            sentence = sentence.with_columns(
                {UPOS: upos[span], FEATS: [cells[c] for c in choices[span]]}
            )
            annotated.append(
                with_probabilities(sentence, self.confidence_keys, probabilities[:, span].tolist())
                if confidences
                else sentence
            )
        return annotated

    def activations(self, words: Words) -> Activations:
        sentence = as_sentence(words)
        with evaluating_on(self.network.device):
            layers = self.network(self._input([sentence])).layers
        return Activations(
            [normalise_form(form) for form in sentence.forms],
            self.network.activations(sentence.forms),
            self.network.settings.forward_units,
            [layer.cpu().numpy() for layer in layers],
        )
