"""A model's activations word by word, for an analysis of the user's own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from udlens._util.batching import chunks
from udlens._util.devices import evaluating_on, own_random_state
from udlens._util.errors import UdlensError
from udlens._util.transfers import to_host
from udlens.embeddings import Alignment, EmbeddingSource, SpacedWords
from udlens.embeddings.borrowing import with_edits
from udlens.embeddings.coverage import coverage, report_coverage
from udlens.embeddings.lookup import Encoder, device_for, source_of, transformer_of
from udlens.embeddings.source import read_layers, words_at_once
from udlens.lens.computed import Computed
from udlens.runtime.sites import Readable, Stream, choose_layers
from udlens.store.vectors import PART_WORDS
from udlens.text.spacing import Words, remembering
from udlens.treebank import Sentence, Treebank, load_treebank, read
from udlens.treebank.splits import is_treebank_file
from udlens.treebank.token_lists import as_sentence

Split = Literal["train", "dev", "test"]
Text = str | Path | Treebank | Iterable[Sentence | Words]


@dataclass
class WordActivations(Computed):
    """What `activations` found. Tensors are on the CPU, in float32."""

    #: Each sentence's words.
    words: list[list[str]]
    #: Each sentence's text and pieces, and which are each word's. Only a transformer has them.
    alignments: list[Alignment]
    #: By layer, [word, unit], with a row for every word of every sentence in order.
    vectors: dict[int, Tensor] = field(default_factory=dict)
    #: By layer, [head, from word, to word] for each sentence, if the stream is `attention`. A row
    #: lacks what goes to special tokens, and so sums to less than 1.
    attention: dict[int, list[Tensor]] = field(default_factory=dict)

    @property
    def pieces(self) -> list[list[int]]:
        """Each sentence's piece ids, with no special ones."""
        return [alignment.pieces for alignment in self.alignments]

    def by_sentence(self, layer: int) -> list[Tensor]:
        """A layer's vectors as [word, unit] for each sentence."""
        return list(self.vectors[layer].split([len(words) for words in self.words]))


def activations(
    embeddings: Encoder | EmbeddingSource,
    text: Text,
    layers: Sequence[int] | None = None,
    *,
    stream: Readable = "residual",
    split: Split | None = None,
    device: str | torch.device = "auto",
    tokenizer: Any = None,
    **reading: Any,
) -> WordActivations:
    """Run a model over a text, and return each word's activations. Nothing is cached or rounded.

    Args:
        embeddings: As for `probe`.
        text: A CoNLL-U file, a treebank, or sentences: those of a split, lists of words,
            or `conllu` TokenLists.
        layers: Unset: all.
        stream: Each layer's output, the units of its feed-forward block, or its attention.
        split: Of a treebank. Unset: dev.
        device: Where a model that is given by name runs. `auto` is a GPU if there is one.
        tokenizer: That of a model in memory.
        reading: The options of `ReadingSpec`, such as `pooling` and `precision`.
    """
    device, (name, sentences) = device_for(embeddings, device), _read(text, split)
    with own_random_state(device=device):
        source = source_of(embeddings, device, tokenizer, **reading)
        if source.bands:
            raise UdlensError("activations are of single layers; open the source with no bands")
        source = with_edits(source, choose_layers(stream, layers, source.depth, source.location))
        source.move_to(device)
        made = Computed.on(source.device, source)
        found = WordActivations([*map(list, sentences)], source.alignments(sentences), **made)
        report_coverage(coverage(source, sentences), name, source.location)
        with evaluating_on(source.device):
            if stream == "attention":
                found.attention = _attention(source, sentences)
            else:
                found.vectors = dict(
                    zip(source.layers, _vectors(source, sentences, stream), strict=True)
                )
    return found


def _vectors(source: EmbeddingSource, sentences: Sequence[Words], stream: Stream) -> list[Tensor]:
    """A chunk comes to the host while the device works on the next."""
    layers, count = list[Tensor](), sum(map(len, sentences))
    left, start, words = iter(sentences), 0, PART_WORDS
    under_way: list[tuple[Tensor, Callable[[], Tensor]]] = []
    while chunk := next(chunks(left, words), None):
        found = read_layers(source, chunk, stream)
        layers = layers or [torch.empty(count, own.shape[1], dtype=torch.float32) for own in found]
        span, earlier = slice(start, start + len(found[0])), under_way
        under_way = [(whole[span], to_host(own)) for whole, own in zip(layers, found, strict=True)]
        start = span.stop
        del found
        _receive(earlier)
        words = max(PART_WORDS, words_at_once(source.device, [own.shape[1] for own in layers]))
    _receive(under_way)
    return layers


def _receive(copies: list[tuple[Tensor, Callable[[], Tensor]]]) -> None:
    while copies:
        target, arrived = copies.pop()
        target.copy_(arrived())


def _attention(source: EmbeddingSource, sentences: Sequence[Words]) -> dict[int, list[Tensor]]:
    if (transformer := transformer_of(source)) is None:
        raise UdlensError(f"{source.location} has no attention; use the residual stream")
    found: dict[int, list[Tensor]] = {layer: [] for layer in source.layers}
    for chunk in chunks(sentences, PART_WORDS):
        by_layer = zip(*transformer.attention(chunk), strict=True)
        copies = [[to_host(weights) for weights in own] for own in by_layer]
        for layer, own in reversed([*zip(source.layers, copies, strict=True)]):
            found[layer] += [arrived().clone() for arrived in own]  # out of pinned memory
    return found


def _read(text: Text, split: Split | None) -> tuple[str, list[Words]]:
    """What to call the text in a message, and its sentences."""
    found = given_sentences(text, split)
    words = (given if isinstance(given, SpacedWords) else SpacedWords.of(s) for given, s in found)
    return found[-1][1].source, [*map(remembering, words)]


def given_sentences(text: Text, split: Split | None) -> Sequence[tuple[object, Sentence]]:
    """Each as it was given, and as a `Sentence`."""
    if isinstance(text, str | Path):
        path = Path(text).expanduser()
        whole_file = split is None and is_treebank_file(path)
        text = read(path) if whole_file else load_treebank(text)
    elif split and not isinstance(text, Treebank):
        raise UdlensError("split chooses among a treebank's sentences; leave it out for a list")
    if isinstance(text, Treebank):
        if split not in (None, "train", "dev", "test"):
            raise UdlensError(f"there is no split {split!r}; give train, dev or test")
        text = getattr(text, split or "dev")
    found = [(given, as_sentence(given, number)) for number, given in enumerate(text, 1)]
    if not found:
        raise UdlensError("there are no sentences to read; give a text or a split that has some")
    return found
