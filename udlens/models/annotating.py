"""From a batch of tags to sentences with every head's prediction."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from udlens._util.staggering import Job, staggered
from udlens._util.transfers import to_host
from udlens.bottleneck import Code
from udlens.bottleneck.network import ParserNetwork
from udlens.heads import Head
from udlens.heads.calibration import confidence
from udlens.models.base import with_probabilities
from udlens.networks.layout import Layout
from udlens.networks.matrix_tree import checked_later
from udlens.treebank.sentence import Sentence


def annotate(
    network: ParserNetwork,
    sentences: Sequence[Sentence],
    code: Code,
    layout: Layout,
    confidences: bool = False,
) -> list[Sentence]:
    """One batch of sentences with every head's prediction, from the mean or likeliest tags."""
    return staggered([annotating(network, sentences, code, layout, confidences)])[0]


def annotating(
    network: ParserNetwork,
    sentences: Sequence[Sentence],
    code: Code,
    layout: Layout,
    confidences: bool,
) -> Job[list[Sentence]]:
    """The same as a job, which is decoded and written while the device reads later batches."""
    outputs = network.outputs(network.bottleneck.likeliest(code), layout, decoded=True)
    yield
    answers = [h.decode(output, layout) for h, output in zip(network.heads, outputs, strict=True)]

    def probabilities(head: Head, output: Any, answer: Tensor) -> Callable[[], Tensor] | None:
        if not confidences:
            return None
        factors = enumerate(head.factors(output, answer, layout))
        return to_host(torch.stack([confidence(network.temperatures, head, *f) for f in factors]))

    copies = [to_host(answer) for answer in answers]
    sure = yield from checked_later(lambda: [*map(probabilities, network.heads, outputs, answers)])
    annotated = list(sentences)
    # Backwards, so that where two targets share a cell, the one named first has it.
    for head, answer, found in reversed([*zip(network.heads, copies, sure, strict=True)]):
        for i, part in enumerate(answer().split(layout.lengths)):
            annotated[i] = head.write(annotated[i], part.tolist())
        for i, part in enumerate(found().split(layout.lengths, dim=1) if found else ()):
            annotated[i] = with_probabilities(annotated[i], head.confidence_keys, part.tolist())
    return annotated
