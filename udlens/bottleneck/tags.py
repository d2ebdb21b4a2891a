"""A parser's tags for a sample of words, beside the annotation that analyses compare them with."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from udlens._util.transfers import to_host
from udlens.bottleneck.base import Code
from udlens.bottleneck.network import ParserNetwork
from udlens.data.examples import ParserBatch, ParserExamples
from udlens.treebank.sentence import Sentence


@dataclass
class TaggedWords:
    """Arrays are [word, feature], for the words of `sentences` in order."""

    sentences: list[Sentence]
    discrete: bool
    expected: np.ndarray  # mean vectors, or the probabilities of discrete tags
    sampled: np.ndarray  # equal to `expected` for a deterministic bottleneck
    types: np.ndarray | None  # as `expected`, under s(t|type)
    #: The tightest bound on I(X;T), in nats a word. Tags with no noise have none.
    rate: float = math.inf

    def column(self, column: int) -> np.ndarray:
        return np.array([value for s in self.sentences for value in s.column(column)], dtype=object)

    @property
    def likeliest(self) -> np.ndarray:
        if not self.discrete:
            return self.expected
        return np.eye(self.expected.shape[1], dtype=np.float32)[self.expected.argmax(1)]


def encoded_batches(
    network: ParserNetwork, examples: ParserExamples, max_words: int | None = None
) -> Iterator[tuple[ParserBatch, Code]]:
    """A fixed random sample of sentences with about `max_words` words, or all of them."""
    for batch in examples.sample(max_words):
        batch = batch.to(network.device)
        yield batch, network.encode(batch.inputs)


@torch.no_grad()
def likeliest_tags(network: ParserNetwork, examples: ParserExamples) -> list[np.ndarray]:
    """For each sentence in order, the ids of its words' likeliest discrete tags."""
    numbers, ids = [], []
    for batch, code in encoded_batches(network, examples):
        numbers += batch.sentence_ids
        ids.append(network.bottleneck.likeliest(code).argmax(1))
    parts = torch.cat(ids).cpu().split([examples.lengths[i] for i in numbers])
    return [parts[place].numpy() for place in np.argsort(numbers)]


@torch.no_grad()
def tag_words(
    network: ParserNetwork, examples: ParserExamples, max_words: int | None = None, seed: int = 0
) -> TaggedWords:
    """The network must be in evaluation mode."""
    bottleneck, sentences, copies = network.bottleneck, [], defaultdict(list)
    for batch, code in encoded_batches(network, examples, max_words):
        sentences += [examples.sentences[i] for i in batch.sentence_ids]
        found = {"expected": bottleneck.expected(code)}
        if network.variational is not None:
            found["sampled"] = network.sample(code, batch.inputs, seed)
            found["types"] = bottleneck.expected(network.encode_types(batch.inputs))
        for name, values in (found | network.bounds(code, batch.inputs)).items():
            copies[name].append(to_host(values))
    arrays = {
        name: torch.cat([copy() for copy in parts]).float().numpy()
        for name, parts in copies.items()
    }
    expected, types = arrays["expected"], arrays.get("types")
    sampled = arrays.get("sampled", expected)
    rates = [float(arrays[name].mean()) for name in ("i_xt", "i_xt_sequence") if name in arrays]
    rate = min(rates, default=math.inf)
    return TaggedWords(sentences, bottleneck.discrete, expected, sampled, types, rate)
