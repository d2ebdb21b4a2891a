"""A trained bottleneck model: a parser, or a predictor of any other targets."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self
from unicodedata import is_normalized

import numpy as np
import torch

from udlens._util.batching import EVALUATION_WORDS, chunks, length_batches
from udlens._util.devices import evaluating_on, own_random_state
from udlens.bottleneck import Bottleneck, Code, InputSizes
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.rates import RateTable, turn_to_rate
from udlens.data.examples import ParserInput
from udlens.embeddings.coverage import warn_of_nfc
from udlens.embeddings.lookup import restore_source
from udlens.embeddings.rows import as_stored
from udlens.embeddings.source import EmbeddingSource, clipped
from udlens.embeddings.spacing import SpacedWords
from udlens.heads import Head, TreeHead, restore_labels
from udlens.heads.base import named_columns
from udlens.heads.calibration import confidence
from udlens.models.base import Model, Words, as_sentence, with_probabilities
from udlens.networks.biaffine import ParserSettings
from udlens.networks.features import FeatureSettings
from udlens.networks.layout import Layout
from udlens.storage.checkpoint import Checkpoint
from udlens.treebank.sentence import UPOS, Sentence
from udlens.treebank.vocabulary import ABSENT, label_ids


@dataclass
class Tags:
    """One sentence's compressed tags."""

    #: [word, feature]: the mean of a continuous tag, or the probability of each discrete one.
    vectors: np.ndarray
    #: [word, feature]: a Gaussian tag's standard deviations.
    scales: np.ndarray | None = None
    #: Each word's likeliest discrete tag.
    ids: list[int] | None = None
    #: After annealing, each word's path of 0s and 1s. `path[:depth]` cuts the tree at a depth.
    paths: list[str] | None = None


class Parser(Model):
    """A trained bottleneck with its heads. It annotates sentences, and gives their tags."""

    task = "parser"
    columns = TreeHead.columns
    confidence_keys = TreeHead.confidence_keys
    _warned = False

    def __init__(
        self,
        network: ParserNetwork,
        source: EmbeddingSource | None,
        rate_table: RateTable | None = None,
    ) -> None:
        self.network, self.source, self.rate_table = network, source, rate_table
        self.columns = tuple(dict.fromkeys(c for head in network.heads for c in head.columns))
        self.named_columns = tuple(named_columns(network.heads))
        self.confidence_keys = tuple(k for head in network.heads for k in head.confidence_keys)

    @property
    def targets(self) -> list[str]:
        """What it predicts, by the names of `--model.targets`."""
        return [head.name for head in self.network.heads]

    @property
    def rates(self) -> tuple[float, float] | None:
        """A curve model's lowest and highest rate on its dev, in nats a word."""
        return self.rate_table.span if self.rate_table else None

    def with_rate(self, rate: float | None) -> Self:
        """A curve model at a rate within `rates`. It shares this one's weights and encoder."""
        if rate is None:
            return self
        network = self.network
        shared = (*network.parameters(), *network.buffers(), network.vocabulary, self.source)
        network = copy.deepcopy(network, {id(part): part for part in shared})
        turn_to_rate(network, self.rate_table, rate)
        return type(self)(network, self.source, self.rate_table)

    @classmethod
    def restore(
        cls, checkpoint: Checkpoint, embeddings: str | None, device: str | torch.device
    ) -> "Parser":
        """From a checkpoint that has been read. `udlens.load` does both."""
        record = checkpoint.record
        source = restore_source(record["source"], embeddings) if record["source"] else None
        heads: list[Head] = [Head.restore(saved) for saved in record["heads"]]
        restore_labels(heads, record["heads"])
        with own_random_state():
            network = ParserNetwork(
                checkpoint.vocabulary,
                InputSizes(**record["sizes"]),
                Bottleneck.restore(record["bottleneck"]),
                ParserSettings(**record["settings"]),
                heads,
                FeatureSettings(**record.get("features", {})),
            )
        network.temperatures = record["temperatures"]
        if source and record["finetune"]:
            network.attach_encoder(source)
        checkpoint.load_into(network)
        if rate_table := RateTable.read(record):
            rate_table.turn(network, 0.0)
        return cls(network.to(device).eval(), source, rate_table)

    def _words(self, sentences: Sequence[Sentence]) -> torch.Tensor:
        if self.source is None:
            for sentence in sentences:
                if set(sentence.column(UPOS)) == {ABSENT}:
                    raise sentence.error(
                        0,
                        "this parser reads UPOS, and the sentence has none; "
                        "name a tagger before the parser",
                    )
            return torch.tensor(
                label_ids(
                    self.network.vocabulary.upos, (tag for s in sentences for tag in s.column(UPOS))
                )
            )
        text = [*map(SpacedWords.of, sentences)]
        self._check_normal_form(self.source, text, sentences[0].source)
        if self.network.tuned_source:  # the network runs its own encoder
            return torch.empty(sum(map(len, sentences)), 0)
        self.source.move_to(self.network.device)
        return as_stored(clipped(self.source, self.source.token_vectors(text)))

    def _check_normal_form(
        self, source: EmbeddingSource, text: list[SpacedWords], file: str
    ) -> None:
        odd = [words for words in text if not is_normalized("NFC", " ".join(words))]
        if odd and not self._warned and any(a.differs_from_nfc for a in source.alignments(odd)):
            self._warned = True
            warn_of_nfc(file, source.location)

    def _encoded(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], Layout, Code]]:
        lengths = [len(sentence) for sentence in sentences]
        words = self._words(sentences).split(lengths)
        for ids in length_batches(lengths, EVALUATION_WORDS):
            text = [SpacedWords.of(sentences[i]) for i in ids]
            layout = Layout.of([lengths[i] for i in ids])
            batch = ParserInput(text, layout, torch.cat([words[i] for i in ids])).to(
                self.network.device
            )
            yield ids, batch.layout, self.network.encode(batch)

    def _annotate(self, sentences: Sequence[Sentence], confidences: bool) -> list[Sentence]:
        annotated: dict[int, Sentence] = {}
        with evaluating_on(self.network.device):
            for ids, layout, code in self._encoded(sentences):
                own = [sentences[i] for i in ids]
                batch = annotate(self.network, own, code, layout, confidences)
                annotated.update(zip(ids, batch, strict=True))
        return [annotated[i] for i in range(len(sentences))]

    def tags(self, words: Words, rate: float | None = None) -> Tags:
        """The compressed tags of one sentence. `rate` is in nats a word, for a curve model."""
        return next(self.stream_tags([words], rate))

    def stream_tags(
        self, sentences: Iterable[Words | Sentence], rate: float | None = None
    ) -> Iterator[Tags]:
        """The tags of many sentences, in order and in bounded memory."""
        model = self.with_rate(rate)
        for chunk in chunks(as_sentence(words, i) for i, words in enumerate(sentences, 1)):
            with evaluating_on(self.network.device):
                tags = model._tags(chunk)
            yield from tags

    def _tags(self, sentences: Sequence[Sentence]) -> list[Tags]:
        bottleneck, found = self.network.bottleneck, {}
        for ids, layout, code in self._encoded(sentences):
            vectors = bottleneck.expected(code).cpu().numpy()
            scales = None if code.scale is None else code.scale.cpu().numpy()
            for i, first, length in zip(ids, layout.first.tolist(), layout.lengths, strict=True):
                span = slice(first, first + length)
                tags = found[i] = Tags(
                    vectors[span].copy(), None if scales is None else scales[span].copy()
                )
                if bottleneck.discrete:
                    tags.ids = tags.vectors.argmax(1).tolist()
                if paths := bottleneck.tag_paths:
                    tags.paths = [paths[tag] for tag in tags.ids or ()]
        return [found[i] for i in range(len(sentences))]


def annotate(
    network: ParserNetwork,
    sentences: Sequence[Sentence],
    code: Code,
    layout: Layout,
    confidences: bool = False,
) -> list[Sentence]:
    """One batch of sentences with every head's prediction, from the mean or likeliest tags."""
    annotated = list(sentences)
    outputs = network.outputs(network.bottleneck.likeliest(code), layout)
    # Backwards, so that where two targets share a cell, the one named first has it.
    for head, output in reversed([*zip(network.heads, outputs, strict=True)]):
        answer = head.decode(output, layout)
        for i, part in enumerate(answer.cpu().split(layout.lengths)):
            annotated[i] = head.write(annotated[i], part.tolist())
        if confidences:
            factors = enumerate(head.factors(output, answer, layout))
            probabilities = torch.stack(
                [confidence(network.temperatures, head, *numbered) for numbered in factors]
            )
            for i, part in enumerate(probabilities.cpu().split(layout.lengths, dim=1)):
                annotated[i] = with_probabilities(annotated[i], head.confidence_keys, part.tolist())
    return annotated
