"""The figures that are too slow for every validation, and that only finished weights get.

The summary, a curve's table and annealing's rounds all take theirs from here, and so they agree.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from udlens._util.batching import length_batches
from udlens._util.fitting import trainable
from udlens._util.precision import full_precision
from udlens.bottleneck.curve import position_of
from udlens.bottleneck.evaluation import Columns, measure_split
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.sequence_prior import Encoded, SequencePrior
from udlens.bottleneck.tags import likeliest_tags
from udlens.bottleneck.transition_bound import TransitionBound, can_reread, leaves_room
from udlens.bottleneck.variational import Categorical, Gaussian
from udlens.data.examples import ParserExamples
from udlens.treebank import Treebank

#: The most words of train that tags' order is learned from, and the most over a curve's settings.
_WORDS, _WORDS_IN_ALL = 60_000, 220_000
_STEP_WORDS = 400


def fit_sequences(network: ParserNetwork, train: ParserExamples, counting: bool = True) -> None:
    """Fit the sequence prior and, if `counting`, the model of files of discrete tags.

    The result is the same at every call. The network must be in evaluation mode.
    """
    if not isinstance(bottleneck := network.variational, Gaussian | Categorical):
        return
    words = min(_WORDS, _WORDS_IN_ALL // len([*bottleneck.each_setting()]))
    chosen, batches = train.sampled_ids(words), []
    with trainable(), full_precision(network.device):
        with torch.no_grad():
            for ids in length_batches(train.lengths, _STEP_WORDS, chosen):
                inputs = train.batch(ids).inputs.to(network.device)
                vectors = network.vectors(inputs)
                codes = [bottleneck.encode(vectors) for _ in bottleneck.each_setting()]
                noise = network.fix_noise(codes[0], inputs)
                batches.append(Encoded([replace(c, noise=noise) for c in codes], inputs.layout))
        network.sequences.prior = SequencePrior.fit(bottleneck, batches)
        if counting and bottleneck.discrete:
            network.sequences.count(bottleneck, batches)


class Finished:
    """One set of weights, in evaluation mode, on some treebanks. `examples` gives their splits.

    `readable` gives as much of train as the tighter H(Y|T) is fitted on.
    """

    def __init__(
        self,
        network: ParserNetwork,
        treebanks: Sequence[Treebank],
        examples: Callable[[str], ParserExamples],
        readable: Callable[[], ParserExamples],
    ) -> None:
        self.network, self.treebanks, self._examples = network, treebanks, examples
        self._readable = cache(readable)
        self._bounds: dict[tuple[float, bool], TransitionBound | None] = {}

    @property
    def can_tighten(self) -> bool:
        has_splits = any(treebank.train and treebank.dev for treebank in self.treebanks)
        return has_splits and any(map(can_reread, self.network.heads))

    def measure(self, split: str, tighten: bool, max_words: int | None = None) -> Columns:
        """Every sum by sentence of a split, or of a sample of it.

        The tighter H(Y|T) is tried wherever it may help, and with `tighten` in any case.
        """
        examples = self._examples(split)
        columns = measure_split(self.network, examples, self.treebanks, split, max_words)
        return self.extend(columns, split, tighten, max_words)

    def extend(
        self, columns: Columns, split: str, tighten: bool, max_words: int | None = None
    ) -> Columns:
        """The same, from the sums that any validation has."""
        whole_dev = split == "dev" and not max_words and columns["words"].all()
        if self.can_tighten and (bound := self._bound(columns if whole_dev else None, tighten)):
            columns = columns | bound.columns(self._examples(split), columns, max_words)
        if self.network.variational and self.network.bottleneck.discrete and not max_words:
            columns = columns | {"code_length": self._code_lengths(split) * (columns["words"] > 0)}
        return columns

    def _bound(self, dev_columns: Columns | None, always: bool) -> TransitionBound | None:
        network, treebanks = self.network, self.treebanks
        if (key := (position_of(network.bottleneck), always)) not in self._bounds:
            dev = self._examples("dev")
            columns = dev_columns or measure_split(network, dev, treebanks, "dev")
            heads = [head for head in network.heads if can_reread(head)]
            if not always:
                heads = [head for head in heads if leaves_room(head, treebanks, columns)]
            self._bounds[key] = (
                TransitionBound(network, treebanks, self._readable(), dev, columns, heads)
                if heads
                else None
            )
        return self._bounds[key]

    def _code_lengths(self, split: str) -> torch.Tensor:
        """[sentence]: its nats in a file of the likeliest tags of its treebank's split."""
        tags = likeliest_tags(self.network, self._examples(split))
        lengths: list[float] = []
        assert self.network.variational is not None
        for treebank in self.treebanks:
            model = self.network.sequences.trigrams(self.network.variational)
            for _ in getattr(treebank, split):
                lengths.append(model.cost(tags[len(lengths)].tolist()))
        return torch.from_numpy(np.array(lengths))
