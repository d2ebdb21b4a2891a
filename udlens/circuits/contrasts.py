"""A pair beside its counterfactual, piece for piece, with the role of each position.

The roles are what lets sentences of any shape be pooled. `controller` is the words that the
counterfactual changes: the controller, and what agrees with it. `prediction` is the positions whose
logits make the margin, and `between` is what lies among all those. Only a masked model can use what
is `elsewhere`. A position that is both controller and prediction counts as the prediction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from udlens.embeddings import Alignment
from udlens.runtime.language_model import LanguageModel
from udlens.usage.cases import Case, Items, Text, cases_of, clusters_of, texts_of
from udlens.usage.locating import Located, Unfit

ROLES = ("controller", "between", "prediction", "elsewhere")
CONTROLLER, BETWEEN, PREDICTION, ELSEWHERE = range(len(ROLES))

_UNEVEN = "the counterfactual's words have more pieces, or fewer"


@dataclass(frozen=True)
class Contrast:
    case: Case
    #: For each of its texts, the counterfactual's pieces, and whether each is of a changed word.
    others: list[tuple[int, ...]]
    changed: list[np.ndarray]

    @cached_property
    def roles(self) -> list[np.ndarray]:
        return [*map(_roles, self.case.texts, self.changed)]

    @property
    def apart(self) -> bool:
        """Whether no word that changes is also a position that predicts."""
        return PREDICTION not in np.concatenate(self.roles)[np.concatenate(self.changed)]

    @cached_property
    def marks(self) -> set[tuple]:
        """What a pair that chooses may not share with one that measures."""
        return {*self.case.marks, self.others[0]}


@dataclass(frozen=True, eq=False)
class Contrasts(Items):
    """Some of them as flat arrays. A form of several pieces may take several texts."""

    members: Sequence[Contrast]

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def clusters(self) -> list[int]:
        """A number for each, which the variants of one sentence share."""
        return clusters_of([own.marks for own in self.members])

    @cached_property
    def sentences(self) -> int:
        return len({*self.clusters})

    @property
    def same_position(self) -> float:
        """The share of them that are not `apart`."""
        return float(np.mean([not own.apart for own in self.members]))

    def _items(self) -> list[list[Text]]:
        return [own.case.texts for own in self.members]

    @cached_property
    def others(self) -> np.ndarray:
        """[piece]: the counterfactual's."""
        return np.concatenate([ids for own in self.members for ids in own.others])

    @cached_property
    def roles(self) -> np.ndarray:
        """[piece]."""
        return np.concatenate([roles for own in self.members for roles in own.roles])

    @cached_property
    def changed(self) -> np.ndarray:
        """[piece]."""
        return np.concatenate([changed for own in self.members for changed in own.changed])

    @cached_property
    def forks(self) -> np.ndarray:
        """[text]: the first position at which it differs from its counterfactual."""
        differing, starts = np.flatnonzero(self.texts.ids != self.others), self.texts.starts[:-1]
        return differing[differing.searchsorted(starts)] - starts


def contrasts_of(model: LanguageModel, pairs: Sequence[Located]) -> Iterator[Contrast | str]:
    """For each pair, its contrast or else why it has none in this model."""
    sentences = [
        pair.words(changes)
        for pair in pairs
        for changes in ([], pair.counterfactual, [*pair.counterfactual, pair.target])
    ]
    cuts = model.transformer.aligner.align(sentences) if pairs else []
    for number, case in enumerate(cases_of(model, pairs)):
        try:
            own = cuts[3 * number : 3 * number + 3]
            yield case if isinstance(case, str) else _contrast(model, case, own[0], own[1:])
        except Unfit as reason:
            yield str(reason)


def _contrast(
    model: LanguageModel, case: Case, good: Alignment, changed: Sequence[Alignment]
) -> Contrast:
    pair = case.located
    target = pair.place(pair.target[:2])
    others = texts_of(model, changed, pair.place(pair.controller), target)
    shapes = [[(len(t.ids), t.asked, t.against) for t in texts] for texts in (case.texts, others)]
    if shapes[0] != shapes[1]:
        raise Unfit(_UNEVEN)
    words = {
        word
        for start, end, _ in pair.counterfactual
        for word in range(pair.place((start, start + 1)), pair.place((start, end)) + 1)
    }
    # A space that is a piece by itself goes with the word after it.
    ends = [0, *(own[-1] + 1 for own in good.word_pieces)]
    spans = (range(min(ends[w], good.word_pieces[w][0]), ends[w + 1]) for w in words)
    pieces = np.array([piece for span in spans for piece in span], int)
    later = pieces > good.word_pieces[target][-1]
    masks = []
    for text, other in zip(case.texts, others, strict=True):
        if not model.tells_apart(text.ids, other.ids):
            raise Unfit("the model reads the counterfactual as it reads the sentence")
        # What follows the target moves with the length of its form. A decoder has not read it.
        moved = len(text.ids) - len(model.prefix) - len(model.suffix) - len(good.pieces)
        places = len(model.prefix) + (pieces + later * moved if model.masked else pieces[~later])
        masks.append(np.isin(np.arange(len(text.ids)), places))
        if np.not_equal(text.ids, other.ids)[~masks[-1]].any():
            raise Unfit(_UNEVEN)
    return Contrast(case, [other.ids for other in others], masks)


def _roles(text: Text, changed: np.ndarray) -> np.ndarray:
    predicting = [place for place, _ in (*text.asked, *text.against)]
    roles, marked = np.full(len(changed), ELSEWHERE), [*np.flatnonzero(changed), *predicting]
    roles[min(marked) : max(marked)] = BETWEEN
    roles[changed], roles[predicting] = CONTROLLER, PREDICTION
    return roles
