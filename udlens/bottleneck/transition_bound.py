"""A tighter H(Y|T) at low rates, by reading the sampled tags with the word-blind model too.

A head and that model each give an upper bound on H(Y|T). Each treebank's dev chooses between them.
"""

from collections.abc import Sequence
from functools import partial
from itertools import compress, pairwise

import numpy as np
import torch

from udlens.bottleneck import evaluation
from udlens.bottleneck.evaluation import Columns
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.tags import TaggedWords, tag_words
from udlens.data.examples import ParserExamples
from udlens.entropy import label_model, tree_model
from udlens.entropy.tagged import TaggedLabelModel, TaggedTreeModel
from udlens.heads import Head, LabelHead, TreeHead
from udlens.heads.labels import label_sequences
from udlens.treebank import Sentence, Treebank

_DIRECTIONS = 12
_TRAIN_WORDS = 60_000
#: A head that finds this share of H(Y) in the tags leaves a second reader little to add.
_ENOUGH = 0.75

TaggedModel = TaggedTreeModel | TaggedLabelModel


def tighter_on_dev(parser: np.ndarray, transitions: np.ndarray) -> bool:
    """From each sentence's two losses: whether the transition model's bound is the tighter."""
    read = ~np.isnan(transitions)
    return bool(transitions[read].sum() < parser[read].sum())


class TransitionBound:
    """The better of the two bounds. `dev_columns` are the sums of `measure_split` on all of dev.

    It is for the targets of `heads`. The network must be in evaluation mode.
    """

    def __init__(
        self,
        network: ParserNetwork,
        treebanks: Sequence[Treebank],
        train: ParserExamples,
        dev: ParserExamples,
        dev_columns: Columns,
        heads: Sequence[Head],
    ) -> None:
        self._network, self._fitted = network, set(map(id, train.sentences))
        devs = [_rows_of(treebank, dev.sentences) for treebank in treebanks]
        #: For each head: its second reader, and the treebanks on whose dev that is the tighter.
        self._readers: dict[Head, tuple[TagReader, list[Treebank]]] = {}
        fitted, scored = tag_words(network, train, _TRAIN_WORDS), tag_words(network, dev)
        for head in heads:
            reader = TagReader(head, treebanks, fitted)
            losses = dev_columns[evaluation.loss_column(head)].numpy()
            reread = reader.loss(dev.sentences, scored)
            tighter = [tighter_on_dev(losses[rows], reread[rows]) for rows in devs]
            self._readers[head] = reader, list(compress(treebanks, tighter))

    def columns(
        self, examples: ParserExamples, columns: Columns, max_words: int | None = None
    ) -> Columns:
        """What to add to the sums of `measure_split` for the same `examples` and `max_words`."""
        # A reader knows train's first draws by heart, and their noise would pass for information.
        seed = int(any(id(sentence) in self._fitted for sentence in examples.sentences))
        tagged = tag_words(self._network, examples, max_words, seed)
        sentences = [examples.sentences[i] for i in sorted(examples.sampled_ids(max_words))]
        added: Columns = {}
        for head, (reader, helped) in self._readers.items():
            losses = columns[evaluation.loss_column(head)].double()
            reread = torch.from_numpy(reader.loss(sentences, tagged))
            reread = reread.where(~reread.isnan() & (columns["words"] > 0), losses)
            chosen = losses.clone()
            for rows in (_rows_of(treebank, sentences) for treebank in helped):
                chosen[rows] = reread[rows]
            added[evaluation.reread_column(head)] = reread
            added[evaluation.chosen_column(head)] = chosen
        return added


def leaves_room(head: Head, treebanks: Sequence[Treebank], dev_columns: Columns) -> bool:
    """Whether, on some treebank's dev, a second reader may find more than the head does."""
    names = ("words", evaluation.loss_column(head), evaluation.entropy_column(head))
    for start, end in pairwise(np.cumsum([0, *(len(treebank.dev) for treebank in treebanks)])):
        words, losses, entropies = (dev_columns[name][start:end].numpy() for name in names)
        figures = evaluation.information(words, losses, entropies) if words.any() else {}
        if "i_yt" in figures and figures["i_yt"] < _ENOUGH * figures["h_y"]:
            return True
    return False


def _rows_of(treebank: Treebank, sentences: Sequence[Sentence]) -> list[int]:
    members = {id(s) for s in (*treebank.train, *treebank.dev, *treebank.test)}
    return [i for i, sentence in enumerate(sentences) if id(sentence) in members]


def can_reread(head: Head) -> bool:
    """A head of a user's own has its own model of H(Y), which takes no tags."""
    return isinstance(head, TreeHead | LabelHead)


def _fit(
    head: Head, treebank: Treebank, train: list[Sentence], tags: list[np.ndarray]
) -> TaggedModel:
    if isinstance(head, LabelHead):
        ids = partial(label_sequences, head)
        return TaggedLabelModel(label_model(ids(treebank.train)), ids, train, tags)
    return TaggedTreeModel(tree_model(treebank.train, head.labels[1:]), train, tags)


class TagReader:
    """For each treebank, the word-blind model fitted further to the sampled tags of its train.

    `tagged` may cover only a part of train. Here and in `loss`, it holds the treebanks' own
    `Sentence` objects, as `tag_words` gives them.
    """

    def __init__(self, head: Head, treebanks: Sequence[Treebank], tagged: TaggedWords) -> None:
        self._centre = tagged.sampled.mean(0)
        self._projection = None if tagged.discrete else _informative_directions(tagged)
        tags = self._by_sentence(tagged)
        self._models = [
            (treebank, _fit(head, treebank, train, [tags[id(sentence)] for sentence in train]))
            for treebank in treebanks
            if (train := [sentence for sentence in treebank.train if id(sentence) in tags])
        ]

    def loss(self, sentences: Sequence[Sentence], tagged: TaggedWords) -> np.ndarray:
        """[sentence]: -log p(target | sampled tags). NaN where there is no H(Y) either."""
        tags, losses = self._by_sentence(tagged), np.full(len(sentences), np.nan)
        for treebank, model in self._models:
            rows = _rows_of(treebank, sentences)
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
