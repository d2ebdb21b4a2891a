"""A parser's tags for a sample of words, beside the annotation that analyses compare them with."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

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
def tag_words(
    network: ParserNetwork, examples: ParserExamples, max_words: int | None = None, seed: int = 0
) -> TaggedWords:
    """The network must be in evaluation mode."""
    bottleneck, sentences, parts = network.bottleneck, [], defaultdict(list)
    for batch, code in encoded_batches(network, examples, max_words):
        sentences += [examples.sentences[i] for i in batch.sentence_ids]
        parts["expected"].append(bottleneck.expected(code).cpu())
        if network.variational is not None:
            parts["sampled"].append(network.sample(code, batch.inputs, seed).cpu())
            parts["types"].append(bottleneck.expected(network.encode_types(batch.inputs)).cpu())
            for name, nats in network.bounds(code, batch.inputs).items():
                parts[name].append(nats.cpu())
    arrays = {name: torch.cat(values).float().numpy() for name, values in parts.items()}
    expected, types = arrays["expected"], arrays.get("types")
    sampled = arrays.get("sampled", expected)
    rates = [float(arrays[name].mean()) for name in ("i_xt", "i_xt_sequence") if name in arrays]
    rate = min(rates, default=math.inf)
    return TaggedWords(sentences, bottleneck.discrete, expected, sampled, types, rate)
