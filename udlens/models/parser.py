"""A trained parser."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from udlens.batching import EVALUATION_WORDS, chunks, length_batches
from udlens.checkpoint import Checkpoint
from udlens.embeddings.lookup import restore_source
from udlens.embeddings.source import EmbeddingSource, as_stored
from udlens.models.base import Model, Words, as_sentence, with_probabilities
from udlens.networks import Bottleneck, Clusters, Code, InputSizes
from udlens.networks.biaffine import ParserSettings
from udlens.networks.layout import Layout
from udlens.networks.matrix_tree import arc_marginals
from udlens.networks.parser import Parse, ParserInput, ParserNetwork
from udlens.treebank.sentence import DEPREL, HEAD, UPOS, Sentence
from udlens.treebank.vocabulary import ABSENT, ROOT, label_ids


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
    task = "parser"
    columns = (HEAD, DEPREL)
    confidence_keys = ("HeadProb", "DeprelProb")

    def __init__(self, network: ParserNetwork, source: EmbeddingSource | None) -> None:
        self.network, self.source = network, source

    @classmethod
    def restore(
        cls, checkpoint: Checkpoint, embeddings: str | None, device: str | torch.device
    ) -> "Parser":
        record = checkpoint.record
        source = restore_source(record["source"], embeddings) if record["source"] else None
        with torch.random.fork_rng(devices=[]):
            network = ParserNetwork(
                checkpoint.vocabulary,
                InputSizes(**record["sizes"]),
                Bottleneck.restore(record["bottleneck"]),
                ParserSettings(**record["settings"]),
            )
        if source and record["finetune"]:
            network.attach_encoder(source)
        checkpoint.load_into(network)
        return cls(network.to(device).eval(), source)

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
        if self.network.tuned_source:  # the network runs its own encoder
            return torch.empty(sum(map(len, sentences)), 0)
        self.source.network.to(self.network.device)
        return as_stored(self.source.token_vectors([s.forms for s in sentences]))

    def _encoded(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], Layout, Code]]:
        lengths = [len(sentence) for sentence in sentences]
        words = self._words(sentences).split(lengths)
        for ids in length_batches(lengths, EVALUATION_WORDS):
            text, layout = [sentences[i].forms for i in ids], Layout.of([lengths[i] for i in ids])
            batch = ParserInput(text, layout, torch.cat([words[i] for i in ids])).to(
                self.network.device
            )
            yield ids, batch.layout, self.network.encode(batch)

    @torch.no_grad()
    def _annotate(self, sentences: Sequence[Sentence], confidences: bool) -> list[Sentence]:
        annotated, labels = list(sentences), self.network.vocabulary.relations
        for ids, layout, code in self._encoded(sentences):
            parse = self.network.parse(self.network.bottleneck.likeliest(code), layout)
            arcs = torch.stack([parse.heads, parse.relations], dim=1).cpu().split(layout.lengths)
            for i, pairs in zip(ids, (part.tolist() for part in arcs), strict=True):
                annotated[i] = annotated[i].with_columns(
                    {
                        HEAD: [str(head) for head, _ in pairs],
                        DEPREL: [labels[r] if head else ROOT for head, r in pairs],
                    }
                )
            if confidences:
                for i, part in zip(
                    ids,
                    self._probabilities(parse, layout).split(layout.lengths, dim=1),
                    strict=True,
                ):
                    annotated[i] = with_probabilities(
                        annotated[i], self.confidence_keys, part.tolist()
                    )
        return annotated

    def _probabilities(self, parse: Parse, layout: Layout) -> torch.Tensor:
        """[2, word]: each arc's marginal, and its label's probability given the arc."""
        arcs = arc_marginals(parse.scores.arcs, layout.sizes)[
            layout.owner, parse.heads, layout.offset + 1
        ]
        labels = self.network.parser.labels(parse.scores, parse.heads, layout).amax(1) * (
            parse.heads > 0
        )
        return torch.stack([arcs.float(), labels.exp()]).cpu()

    def tags(self, words: Words) -> Tags:
        return self._tags([as_sentence(words)])[0]

    def stream_tags(self, sentences: Iterable[Words | Sentence]) -> Iterator[Tags]:
        """The tags of many sentences, in order and in bounded memory."""
        for chunk in chunks(as_sentence(words, i) for i, words in enumerate(sentences, 1)):
            yield from self._tags(chunk)

    @torch.no_grad()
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
                if isinstance(bottleneck, Clusters):
                    tags.paths = [bottleneck.paths[tag] for tag in tags.ids or ()]
        return [found[i] for i in range(len(sentences))]
