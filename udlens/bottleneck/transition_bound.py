"""A tighter H(Y|T) for trees at low rates, by reading the sampled tags with the transition model.

The parser and that model each give an upper bound on H(Y|T). Dev chooses between them.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from udlens.bottleneck import evaluation
from udlens.bottleneck.evaluation import Columns
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.tags import TaggedWords, tag_words
from udlens.data.examples import ParserExamples
from udlens.entropy import tree_model
from udlens.entropy.tagged import TaggedTreeModel
from udlens.treebank import Sentence, Treebank

_DIRECTIONS = 12
_TRAIN_WORDS = 60_000
_REPLACED = ("h_y_given_t", "i_yt")


def tighter_on_dev(parser: np.ndarray, transitions: np.ndarray) -> bool:
    """From each sentence's two losses: whether the transition model's bound is the tighter."""
    read = ~np.isnan(transitions)
    return bool(transitions[read].sum() < parser[read].sum())


class TransitionBound:
    """The better of the two bounds. `dev_columns` are the sums of `measure_split` on all of dev.

    The network must be in evaluation mode.
    """

    def __init__(
        self,
        network: ParserNetwork,
        treebanks: Sequence[Treebank],
        train: ParserExamples,
        dev: ParserExamples,
        dev_columns: Columns,
    ) -> None:
        assert network.tree_head is not None
        self._network, self._head = network, network.tree_head
        self._fitted = set(map(id, train.sentences))
        _, *relations = self._head.labels
        self._reader = TagReader(treebanks, relations, tag_words(network, train, _TRAIN_WORDS))
        parser = dev_columns[evaluation.loss_column(self._head)].numpy()
        #: Whether the transition model is the tighter on dev.
        self.helps = tighter_on_dev(parser, self._losses(dev))

    @staticmethod
    def suits(network: ParserNetwork) -> bool:
        return network.tree_head is not None

    def columns(
        self, examples: ParserExamples, columns: Columns, max_words: int | None = None
    ) -> Columns:
        """What to add to the sums of `measure_split` for the same `examples` and `max_words`."""
        losses = torch.from_numpy(self._losses(examples, max_words))
        parser = columns[evaluation.loss_column(self._head)].double()
        name = evaluation.reread_column(self._head, self.helps)
        return {name: losses.where(~losses.isnan() & (columns["words"] > 0), parser)}

    def results(
        self,
        examples: ParserExamples,
        columns: Columns,
        max_words: int | None = None,
        spans: Mapping[str, slice] = {},
    ) -> dict[str, float]:
        """The tree's H(Y|T) and I(Y;T) by the model that dev chose, and both models' I(Y;T).

        Each of `spans` gives the same figures for a part of the sentences, after a slash and its
        name. Runs use `columns`; this stays for programs that call `Tightener.results`.
        """
        heads, results = list(self._network.heads), {}
        columns = columns | self.columns(examples, columns, max_words)
        for suffix, span in ({"": slice(None)} | {f"/{n}": s for n, s in spans.items()}).items():
            if columns["words"][span].sum():
                part = {name: sums[span] for name, sums in columns.items()}
                for key, value in evaluation.summarise(heads, part).items():
                    name, _, target = key.partition("/")
                    if name.startswith(_REPLACED) and (target or heads[0].name) == self._head.name:
                        results[key + suffix] = value
        return results

    def _losses(self, examples: ParserExamples, max_words: int | None = None) -> np.ndarray:
        """The transition model's, for the sampled sentences in their own order."""
        # It has learned train's first draws by heart, and their noise would pass for information.
        seed = int(any(id(sentence) in self._fitted for sentence in examples.sentences))
        tagged = tag_words(self._network, examples, max_words, seed)
        sampled = set(map(id, tagged.sentences))
        return self._reader.loss([s for s in examples.sentences if id(s) in sampled], tagged)


class TagReader:
    """For each treebank, the transition model fitted to the sampled tags of its train.

    `tagged` may cover only a part of train. Here and in `loss`, it holds the treebanks' own
    `Sentence` objects, as `tag_words` gives them.
    """

    def __init__(
        self, treebanks: Sequence[Treebank], relations: Sequence[str], tagged: TaggedWords
    ) -> None:
        self._centre = tagged.sampled.mean(0)
        self._projection = None if tagged.discrete else _informative_directions(tagged)
        tags = self._by_sentence(tagged)
        self._models: list[tuple[Treebank, TaggedTreeModel]] = []
        for treebank in treebanks:
            if train := [sentence for sentence in treebank.train if id(sentence) in tags]:
                blind, own_tags = (
                    tree_model(treebank.train, relations),
                    [tags[id(s)] for s in train],
                )
                self._models.append((treebank, TaggedTreeModel(blind, train, own_tags)))

    def loss(self, sentences: Sequence[Sentence], tagged: TaggedWords) -> np.ndarray:
        """[sentence]: -log p(tree | sampled tags). NaN where there is no H(Y) either."""
        tags, losses = self._by_sentence(tagged), np.full(len(sentences), np.nan)
        for treebank, model in self._models:
            own = {id(s) for s in (*treebank.train, *treebank.dev, *treebank.test)}
            rows = [i for i, sentence in enumerate(sentences) if id(sentence) in own]
            chosen = [sentences[i] for i in rows]
            losses[rows] = model.loss(chosen, [tags[id(sentence)] for sentence in chosen])
        return losses

    def _by_sentence(self, tagged: TaggedWords) -> dict[int, np.ndarray]:
        tags = tagged.sampled
        if self._projection is not None:
            tags = (tags - self._centre) @ self._projection
        ends = np.cumsum([len(sentence) for sentence in tagged.sentences])
        return dict(zip(map(id, tagged.sentences), np.split(tags, ends[:-1]), strict=True))


def _informative_directions(tagged: TaggedWords) -> np.ndarray:
    """[feature, direction]: where the means vary most, beside the spread of the samples."""
    spread = tagged.sampled.std(0) + 1e-12
    means = (tagged.expected - tagged.expected.mean(0)) / spread
    directions = np.linalg.eigh(means.T @ means)[1][:, -_DIRECTIONS:] / spread[:, None]
    return directions / ((tagged.sampled @ directions).std(0).max() + 1e-12)
