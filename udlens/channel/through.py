"""What else gets through a channel: linear probes on its output, for the words of a treebank."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from udlens._util.errors import UdlensError
from udlens._util.lists import listed
from udlens._util.tables import Row, numbered
from udlens._util.transfers import to_device
from udlens.channel.gaussian import Channel
from udlens.channel.planning import Behaviour
from udlens.channel.sending import Sender
from udlens.channel.settings import ChannelSettings
from udlens.channel.stimuli import Stimuli
from udlens.probes.classifiers import discriminant
from udlens.stats.intervals import by_sentence, share_columns
from udlens.text.spacing import SpacedWords
from udlens.treebank import Sentence, Treebank
from udlens.treebank.targets import Target
from udlens.treebank.vocabulary import ABSENT
from udlens.usage.cases import Text, common_columns
from udlens.usage.locating import Unfit
from udlens.usage.omissions import title_of
from udlens.usage.silencing import marked_features, treebank_sentences

log = logging.getLogger(__name__)

#: One sentence in so many is scored, and the probes learn from the others.
_SCORED = 4
#: The features that are probed for, unless targets are given.
_FEATURES = 3
#: The fewest words with a label that a probe is scored on.
_FEWEST = 20
#: What is added to each variance, for each feature over the number of words.
_SHRINKAGE = 0.3


@dataclass
class _Task:
    """Words by number, and their classes. One that no fitted word has is -1."""

    name: str
    fitted: np.ndarray
    known: np.ndarray
    scored: np.ndarray
    gold: np.ndarray


class Words:
    def __init__(
        self, behaviour: Behaviour, sentences: Sequence[Sentence], targets: list[str]
    ) -> None:
        model = behaviour.model
        cuts = model.transformer.aligner.align([*map(SpacedWords.of, sentences)])
        fit = [
            own for own in zip(sentences, cuts, strict=True) if len(own[1].pieces) <= model.longest
        ]
        texts = [Text((*model.prefix, *cut.pieces, *model.suffix), (), (), {}) for _, cut in fit]
        self.stimuli = Stimuli(model, [[text] for text in texts])
        starts = self.stimuli.texts.starts[:-1] + len(model.prefix)
        words = [
            s + np.array(own)
            for s, (_, cut) in zip(starts, fit, strict=True)
            for own in cut.word_pieces
        ]
        self._sizes, self._pieces = np.array([*map(len, words)]), np.fromiter(chain(*words), int)
        # A sentence that is repeated has one number, or a probe would be scored on what it learnt.
        numbers = np.array(numbered(text.ids for text in texts)[1])
        self._sentences = numbers.repeat([len(sentence) for sentence, _ in fit])
        tasks = (self._task(name, [sentence for sentence, _ in fit]) for name in targets)
        self.tasks = [task for task in tasks if task]

    def _task(self, name: str, sentences: Sequence[Sentence]) -> _Task | None:
        """Only the words that have a value count. Relations have no subtypes."""
        values = [value or ABSENT for s in sentences for value in Target.named(name).read(s)]
        labels = np.array([own.partition(":")[0] for own in values] if name == "deprel" else values)
        held, given = self._sentences % _SCORED == 0, labels != ABSENT
        fitted, scored = np.flatnonzero(given & ~held), np.flatnonzero(given & held)
        classes, known = np.unique(labels[fitted], return_inverse=True)
        if len(classes) < 2 or len(scored) < _FEWEST:
            return None
        numbers = {label: number for number, label in enumerate(classes)}
        return _Task(
            name, fitted, known, scored, np.array([numbers.get(x, -1) for x in labels[scored]])
        )

    def rows(self, sender: Sender, channels: Sequence[Channel]) -> list[list[Row]]:
        """For each channel, a row for each target. A word's vector is the mean of its pieces'."""
        owners = np.arange(len(self._sizes)).repeat(self._sizes)
        words, rows = to_device(np.stack([owners, self.stimuli.rows[self._pieces]]), sender.device)
        sizes = to_device(self._sizes, sender.device)[:, None]
        vectors, noise = (
            own.new_zeros(len(sizes), own.shape[1]).index_add_(0, words, own[rows]) / sizes
            for own in (sender.vectors, sender.noise[0])
        )
        # Each direction is as loud as it is in the layer, so that shrinkage treats all cases alike.
        codes = (own.encode(vectors, noise) * own.decoder.norm(dim=1) for own in channels)
        guesses = (
            torch.stack([self._guesses(code) for code in chain(codes, [vectors])]).cpu().numpy()
        )
        hits = guesses == np.concatenate([task.gold for task in self.tasks])
        by_task = np.split(hits, np.cumsum([len(task.scored) for task in self.tasks])[:-1], axis=1)
        return [*map(list, zip(*map(self._rows, self.tasks, by_task), strict=True))]

    def _guesses(self, code: Tensor) -> Tensor:
        """[scored word], for all tasks in order."""
        found = []
        for task in self.tasks:
            fitted, scored = (
                code[to_device(own, code.device)] for own in (task.fitted, task.scored)
            )
            variances = (fitted - fitted.mean(0)).square().mean(0)
            # A few features with massive activations would drown all others.
            total = variances.minimum(1000 * variances.median()).sum()
            weights, offsets = discriminant(fitted, task.known, _SHRINKAGE * total / len(fitted))
            found.append((scored @ weights + offsets).argmax(1))
        return torch.cat(found)

    def _rows(self, task: _Task, hits: np.ndarray) -> list[Row]:
        sums, counts = by_sentence(self._sentences[task.scored].tolist(), hits[:-1].T)
        context = {
            "majority": float(np.mean(task.gold == np.bincount(task.known).argmax())),
            "unedited_accuracy": float(hits[-1].mean()),
            "words": len(task.scored),
        }
        columns = share_columns("accuracy", sums, counts)
        return [
            {"target": task.name} | dict(zip(columns, own, strict=True)) | context
            for own in zip(*columns.values(), strict=True)
        ]


def words_for(
    behaviour: Behaviour, treebanks: Sequence[Treebank], several: bool, settings: ChannelSettings
) -> Words | None:
    """From sentences that its channels were not fitted to. `several`: languages."""
    asked = None if settings.targets is None else [*dict.fromkeys(listed(settings.targets))]
    if not treebanks and asked:
        raise UdlensError("targets are read in a treebank; give one beside the pairs")
    if not treebanks or asked == []:
        return None
    pairs, title = [case.pair for case in behaviour.fitted], title_of(behaviour.names)
    try:
        sentences = treebank_sentences(treebanks, pairs, several, settings.probe_words)
    except Unfit as reason:
        log.warning("Nothing is probed for in the channel of %s: %s.", title, reason)
        return None
    words = Words(behaviour, sentences, asked or _usual_targets(behaviour, sentences))
    found = [task.name for task in words.tasks]
    if not found or {*(asked or [])} - {*found}:
        missing = ", ".join(name for name in asked or ["any target"] if name not in found)
        log.warning(
            "Too few words have two values of %s to probe the channel of %s.", missing, title
        )
    return words if found else None


def _usual_targets(behaviour: Behaviour, sentences: Sequence[Sentence]) -> list[str]:
    counts = marked_features(sentences)
    own = common_columns(behaviour.fitted).get("feature")
    features = sorted(counts, key=lambda name: (name != own, -counts[name], name))[:_FEATURES]
    return ["upos", "deprel", *(f"feats:{name}" for name in features)]
