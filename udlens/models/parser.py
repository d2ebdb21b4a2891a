"""A trained bottleneck model: a parser, or a predictor of any other targets."""

import copy
import hashlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any, Self
from unicodedata import is_normalized

import numpy as np
import torch

from udlens._util.batching import EVALUATION_WORDS, chunks, length_batches
from udlens._util.devices import evaluating_on, own_random_state
from udlens._util.errors import UdlensError, require_at_least
from udlens._util.staggering import Job, staggered
from udlens._util.transfers import to_host
from udlens.bottleneck import Bottleneck, Code, InputSizes
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.rates import RateTable, turn_to_rate
from udlens.bottleneck.sequences import TagSequences
from udlens.bottleneck.shared_words import with_types
from udlens.data.examples import ParserInput
from udlens.embeddings.coverage import warn_of_nfc
from udlens.embeddings.lookup import restore_source
from udlens.embeddings.source import EmbeddingSource, clipped
from udlens.heads import Head, restore_labels
from udlens.heads.base import named_columns
from udlens.models.annotating import annotating
from udlens.models.base import Model, Words
from udlens.networks.biaffine import ParserSettings
from udlens.networks.features import FeatureSettings
from udlens.networks.layout import Layout
from udlens.storage.checkpoint import Checkpoint
from udlens.store.rows import as_stored
from udlens.text.spacing import SpacedWords
from udlens.treebank.sentence import UPOS, Sentence
from udlens.treebank.token_lists import as_sentence
from udlens.treebank.vocabulary import ABSENT, label_ids


@dataclass
class Tags:
    """One sentence's compressed tags."""

    #: [word, feature]: the mean of a continuous tag, or the probability of each discrete one.
    vectors: np.ndarray
    #: [word, feature]: a Gaussian tag's standard deviations.
    scales: np.ndarray | None = None
    #: Each word's likeliest discrete tag or, with a seed, a random one.
    ids: list[int] | None = None
    #: After annealing, each word's path of 0s and 1s. `path[:depth]` cuts the tree at a depth.
    paths: list[str] | None = None
    #: [word, feature]: with a seed, a random draw of each continuous tag.
    samples: np.ndarray | None = None
    #: [word]: each tag's `i_xt` in nats, unless the bottleneck has no noise.
    rates: np.ndarray | None = None


class Parser(Model):
    """A trained bottleneck with its heads. It annotates sentences, and gives their tags."""

    task = "parser"
    #: The `id` in its run's `run.json`, if it was loaded from a checkpoint.
    run_id: str | None = None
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

    @property
    def digest(self) -> str:
        """A hash of the weights that give its tags their meaning."""
        digest, network = hashlib.sha256(), self.network
        counts = (table for tables in network.sequences.counts.values() for table in tables)
        weights = chain(network.bottleneck.parameters(), *(h.parameters() for h in network.heads))
        for tensor in chain(weights, counts):
            digest.update(tensor.detach().cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def with_rate(self, rate: float | None) -> Self:
        """A curve model at a rate within `rates`. It shares this one's weights and encoder."""
        if rate is None:
            return self
        network = self.network
        tensors = (*network.parameters(), *network.buffers())
        shared = (*tensors, network.vocabulary, network.sequences, self.source)
        turned = copy.copy(self)
        turned.network = copy.deepcopy(network, {id(part): part for part in shared})
        turn_to_rate(turned.network, self.rate_table, rate)
        return turned

    @classmethod
    def restore(
        cls, checkpoint: Checkpoint, embeddings: str | None, device: str | torch.device
    ) -> Self:
        """From a checkpoint that has been read. `udlens.load` does both."""
        record = checkpoint.record
        source = restore_source(record["source"], embeddings) if record["source"] else None
        heads: list[Head] = [Head.restore(saved) for saved in record["heads"]]
        restore_labels(heads, record["heads"])
        features: dict[str, Any] = record["features"]
        with own_random_state():
            network = ParserNetwork(
                checkpoint.vocabulary,
                InputSizes(**record["sizes"]),
                Bottleneck.restore(record["bottleneck"]),
                ParserSettings(**record["settings"]),
                heads,
                FeatureSettings(**features),
            )
        network.temperatures = record["temperatures"]
        network.sequences = TagSequences.read(record)
        if source and record["finetune"]:
            network.attach_encoder(source)
        checkpoint.load_into(network)
        if rate_table := RateTable.read(record):
            rate_table.turn(network, 0.0)
        parser = cls(network.to(device).eval(), source, rate_table)
        parser.run_id = record.get("run_id")
        return parser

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

    def _encode(self, batch: ParserInput) -> Code:
        if self.source and self.network.own_forms and not self.network.tuned_source:
            batch = with_types(batch, self.source)
        return self.network.encode(batch)

    def _encoded(
        self, sentences: Sequence[Sentence]
    ) -> Iterator[tuple[list[int], ParserInput, Code]]:
        lengths = [len(sentence) for sentence in sentences]
        words = self._words(sentences).split(lengths)
        for ids in length_batches(lengths, EVALUATION_WORDS):
            text = [SpacedWords.of(sentences[i]) for i in ids]
            layout = Layout.of([lengths[i] for i in ids])
            batch = ParserInput(text, layout, torch.cat([words[i] for i in ids])).to(
                self.network.device
            )
            yield ids, batch, self._encode(batch)

    def _annotate(self, sentences: Sequence[Sentence], confidences: bool) -> list[Sentence]:
        def job(ids: list[int], inputs: ParserInput, code: Code) -> Job[dict[int, Sentence]]:
            own = [sentences[i] for i in ids]
            batch = yield from annotating(self.network, own, code, inputs.layout, confidences)
            return dict(zip(ids, batch, strict=True))

        with evaluating_on(self.network.device):
            annotated = ChainMap(*staggered(starmap(job, self._encoded(sentences))))
        return [annotated[i] for i in range(len(sentences))]

    def tags(self, words: Words, rate: float | None = None, seed: int | None = None) -> Tags:
        """The compressed tags of one sentence. `rate` is in nats a word, for a curve model.

        A `seed` also draws each tag at random. 0 gives the draws behind a run's sampled scores.
        """
        return next(self.stream_tags([words], rate, seed))

    def stream_tags(
        self,
        sentences: Iterable[Words | Sentence],
        rate: float | None = None,
        seed: int | None = None,
    ) -> Iterator[Tags]:
        """The tags of many sentences, in order and in bounded memory."""
        require_at_least(0, seed=seed)
        if seed is not None and self.network.variational is None:
            raise UdlensError("this model's tags have no noise to sample; leave out the seed")
        model = self.with_rate(rate)
        for chunk in chunks(as_sentence(words, i) for i, words in enumerate(sentences, 1)):
            with evaluating_on(self.network.device):
                tags = model._tags(chunk, seed)
            yield from tags

    def _tags(self, sentences: Sequence[Sentence], seed: int | None) -> list[Tags]:
        found, batches = {}, []
        for ids, inputs, code in self._encoded(sentences):
            fields = self._tag_fields(inputs, code, seed)
            copies = {name: to_host(v) for name, v in fields.items() if v is not None}
            batches.append((ids, copies))
        for ids, copies in batches:
            arrays = {name: arrived().numpy() for name, arrived in copies.items()}
            ends = np.cumsum([len(sentences[i]) for i in ids]).tolist()
            for i, start, end in zip(ids, [0, *ends], ends, strict=False):
                own: dict[str, Any] = {
                    name: values[start:end].copy() for name, values in arrays.items()
                }
                own["ids"] = own["ids"].tolist() if "ids" in own else None
                if paths := self.network.bottleneck.tag_paths:
                    own["paths"] = [paths[tag] for tag in own["ids"]]
                found[i] = Tags(**own)
        return [found[i] for i in range(len(sentences))]

    def _tag_fields(
        self, inputs: ParserInput, code: Code, seed: int | None
    ) -> dict[str, torch.Tensor | None]:
        """Those of `Tags`, for a whole batch."""
        bottleneck = self.network.bottleneck
        fields = {"vectors": bottleneck.expected(code), "scales": code.scale}
        if noisy := self.network.variational:
            self.network.fix_noise(code, inputs)
            fields["rates"] = noisy.kl(code, noisy.marginal())
            if seed is not None:
                fields["samples"] = self.network.sample(code, inputs, seed)
        if bottleneck.discrete:
            drawn = fields.pop("samples", None)
            fields["ids"] = (code.value if drawn is None else drawn).argmax(1)
        return fields


class Provenance:
    """What a file says of the tags in it, once each sentence's have been added."""

    def __init__(self, parser: Parser, seed: int | None) -> None:
        self.origin = {"model": parser.digest, "run": parser.run_id, "seed": seed}
        self._words, self._nats = 0, 0.0
        self._has_rate = parser.network.variational is not None

    def add(self, tags: Tags) -> Tags:
        self._words += len(tags.vectors)
        self._nats += 0 if tags.rates is None else float(tags.rates.sum(dtype=float))
        return tags

    def describe(self) -> dict[str, Any]:
        rate = round(self._nats / self._words, 4) if self._has_rate and self._words else None
        return self.origin | {"words": self._words, "rate": rate}
