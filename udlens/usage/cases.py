"""Mined pairs as an experiment: the margin that is measured, where to edit, and what to fit on.

The margin is log p(good form) − log p(bad form), from the first piece in which the two differ to
the end of the word. Each experiment contrasts two values, with equally many pairs of either, so
that a model or a probe that always prefers one of them scores 50%.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from os.path import commonprefix
from typing import Literal, NamedTuple, get_args

import numpy as np

from udlens._util.tables import numbered
from udlens.embeddings import Alignment
from udlens.pairs.mining import Mined, Phenomenon
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.texts import Asked, Queries, Texts, starts_of
from udlens.treebank import FEATS

Position = Literal["controller", "prediction"]
POSITIONS: tuple[Position, ...] = get_args(Position)
CONTROLLER, PREDICTION = range(len(POSITIONS))
MIN_PAIRS = 20
#: With this many pairs that are `apart`, or in `one_piece`, the others are left out.
_ENOUGH = 60
#: The most cases with each value that a probe is fitted to.
_PROBED = 1000


class Text(NamedTuple):
    """One run of the model towards a margin. A form of several pieces may take several."""

    ids: tuple[int, ...]
    asked: Asked
    against: Asked
    #: The prediction is missing where a masked model has already been given that piece.
    places: dict[Position, int]


@dataclass(frozen=True)
class Case:
    pair: Mined
    #: The first is the one that is read. It does not depend on which of the forms is good.
    texts: list[Text]
    #: The first pieces of the sentence's words that do not have the feature.
    neutral: list[int]

    @property
    def sentence(self) -> tuple[str, ...]:
        return tuple(self.pair.sentence.forms)

    @property
    def marks(self) -> set[tuple]:
        """What no fitted case may share with a held one. Sentences may look alike to a decoder."""
        return {self.sentence, self.texts[0].ids}

    @property
    def apart(self) -> bool:
        """In a decoder, a controller right before its target is also what predicts it."""
        return len({*self.texts[0].places.values()}) > 1

    @property
    def one_piece(self) -> bool:
        """Otherwise part of the margin is predicted elsewhere than at the edited prediction."""
        return len(self.texts) == 1


class Fold(NamedTuple):
    """Cases by number: those that edits are fitted to, and those that they are then measured on."""

    fitted: np.ndarray
    held: np.ndarray


@dataclass
class Experiment:
    phenomenon: Phenomenon
    values: tuple[str, str]
    cases: list[Case]
    folds: list[Fold]
    #: What a probe may learn from, measured or not. How many are measured has no part in this.
    known: list[Case]

    @property
    def name(self) -> str:
        return "_".join(self.phenomenon)

    @property
    def measured_on(self) -> str:
        return "dev" if len(self.folds) == 1 else f"all splits, in {len(self.folds)} folds"

    @cached_property
    def same_position(self) -> float:
        return float(np.mean([not self.cases[i].apart for i in self.held]))

    @cached_property
    def several_pieces(self) -> float:
        return float(np.mean([not self.cases[i].one_piece for i in self.held]))

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([self.values.index(case.pair.value_good) for case in self.cases])

    @cached_property
    def held(self) -> np.ndarray:
        return np.concatenate([fold.held for fold in self.folds])

    @cached_property
    def sentences(self) -> list[int]:
        """A number for each held case's sentence."""
        return numbered([self.cases[i].sentence for i in self.held])[1]

    @cached_property
    def texts(self) -> Texts:
        return Texts.of([text.ids for case in self.cases for text in case.texts])

    @cached_property
    def known_texts(self) -> Texts:
        return Texts.of([case.texts[0].ids for case in self.known])

    @cached_property
    def firsts(self) -> np.ndarray:
        """Where each case's texts start in `texts`."""
        return starts_of([len(case.texts) for case in self.cases])

    @cached_property
    def queries(self) -> Queries:
        """Each text's part of its case's margin."""
        texts = (text for case in self.cases for text in case.texts)
        return Queries.of([(i, text.asked, text.against) for i, text in enumerate(texts)])

    @cached_property
    def places(self) -> np.ndarray:
        """[position, text], with -1 for one that is missing."""
        return places_in([text for case in self.cases for text in case.texts])

    def between(self, pieces: Sequence[int]) -> Queries:
        """For each case, the margin at its prediction between a piece for either value."""
        texts, ordered = self.firsts[:-1], np.array(pieces)[np.c_[self.labels, 1 - self.labels]]
        places, signs = self.places[PREDICTION, texts].repeat(2), np.tile([1, -1], len(texts))
        return Queries(texts, np.full(len(texts), 2), places, ordered.ravel(), signs)


def places_in(texts: Sequence[Text]) -> np.ndarray:
    return np.array([[text.places.get(position, -1) for text in texts] for position in POSITIONS])


def _case(model: LanguageModel, pair: Mined, cuts: Sequence[Alignment]) -> Case | None:
    """None if the model cannot tell the forms apart, or the two words share a piece."""
    target, controller = pair.link.target.place, pair.link.controller.place
    first = len(commonprefix([cut.pieces for cut in cuts]))
    ends = [cut.word_pieces[target][-1] + 1 for cut in cuts]
    if first >= min(ends):
        # One form begins with the other, and would be the less likely whatever the model holds.
        # So a masked model fills in the last shared piece too, and a decoder predicts the next.
        first, ends = (min(ends) - 1, ends) if model.masked else (first, [end + 1 for end in ends])
    edited = [cut.word_pieces[controller][-1] for cut in cuts]
    for cut, end, place in zip(cuts, ends, edited, strict=True):
        clear = place < first or (model.masked and place >= end)
        if not (clear and first < end <= len(cut.pieces) <= model.longest):
            return None
    sides: dict[tuple[int, ...], list[Asked]] = defaultdict(lambda: [(), ()])
    places: dict[tuple[int, ...], dict[Position, int]] = {}
    spans = np.arange(2), np.full(2, first), np.array(ends)
    shown, queries, owners = model.queries(Texts.of([cut.pieces for cut in cuts]), *spans)
    terms = zip(queries.places.tolist(), queries.pieces.tolist(), strict=True)
    for number, side in enumerate(owners):
        ids, asked = shown[number], tuple(islice(terms, queries.counts[number]))
        sides[ids][side] = asked
        own = places.setdefault(ids, {"controller": len(model.prefix) + edited[side]})
        own.update({} if side in owners[:number] else {"prediction": asked[0][0]})
    texts = [Text(ids, *sides[ids], places[ids]) for ids in sides]  # type: ignore[call-arg, arg-type]
    texts.sort(key=lambda text: ("prediction" not in text.places, len(text.ids), text.ids))
    cells = zip(pair.sentence.column(FEATS), cuts[0].word_pieces, strict=True)
    neutral = [cuts[0].pieces[own[0]] for cell, own in cells if pair.feature not in cell]
    return Case(pair, texts, neutral) if model.tells_apart(*(cut.pieces for cut in cuts)) else None


def experiment_of(
    model: LanguageModel, pairs: Sequence[Mined], most: int, folds: int, seed: int
) -> Experiment | None:
    """For one phenomenon, on the two values that give most pairs. None if they give too few."""
    counts = Counter((pair.value_good, pair.value_bad) for pair in pairs)
    values = max(sorted(counts), key=lambda key: min(counts[key], counts[key[1], key[0]]))
    chosen: list[Mined] = []
    taken: Counter[tuple[str, str]] = Counter()
    for number in np.random.default_rng(seed).permutation(len(pairs)):
        pair = pairs[number]
        if {pair.value_good, pair.value_bad} == {*values}:
            taken[pair.split, pair.value_good] += 1
            if taken[pair.split, pair.value_good] <= max(10 * most, _PROBED):
                chosen.append(pair)
    cuts = model.transformer.alignments([words for pair in chosen for words in pair.words()])
    made = (_case(model, pair, cuts[2 * i : 2 * i + 2]) for i, pair in enumerate(chosen))
    cases = [case for case in made if case]
    known = [case for side in _by_value(cases, values) for case in side[:_PROBED]]
    for quality in ("apart", "one_piece"):
        better = [case for case in cases if getattr(case, quality)]
        if len(_balanced(better, values, most)) >= min(most - 1, _ENOUGH):
            cases = better
    dev = _balanced([case for case in cases if case.pair.split == "dev"], values, most)
    seen = {mark for case in dev for mark in case.marks}
    unseen = [c for c in cases if c.pair.split == "train" and not c.marks & seen]
    train = _balanced(unseen, values, 2 * most)
    on_dev = min(len(train), len(dev)) >= most - 1
    parts = [train, dev] if on_dev else _parts(cases, values, most, folds)
    if sum(map(len, parts)) < MIN_PAIRS or min(map(len, parts)) < 4:
        return None
    numbers = np.split(np.arange(sum(map(len, parts))), np.cumsum([*map(len, parts)])[:-1])
    made_folds = [
        Fold(np.concatenate(numbers[:i] + numbers[i + 1 :]), numbers[i])
        for i in range(int(on_dev), len(parts))
    ]
    return Experiment(pairs[0].phenomenon, values, sum(parts, []), made_folds, known)


def _by_value(cases: Sequence[Case], values: Sequence[str]) -> list[list[Case]]:
    return [[case for case in cases if case.pair.value_good == value] for value in values]


def _balanced(cases: Sequence[Case], values: Sequence[str], most: int) -> list[Case]:
    sides = _by_value(cases, values)
    return [case for two in zip(*sides, strict=False) for case in two][: most - most % 2]


def _parts(cases: Sequence[Case], values: Sequence[str], most: int, count: int) -> list[list[Case]]:
    """Balanced parts that share no mark. The rarer value is dealt out first, and so evenly."""
    uses = Counter(case.pair.value_good for case in cases)
    parts: list[list[Case]] = [[] for _ in range(count)]
    part_of, turns = dict[tuple, int](), cycle(range(count))
    for case in sorted(cases, key=lambda case: (uses[case.pair.value_good], case.pair.value_good)):
        bound = {part_of[mark] for mark in case.marks if mark in part_of}
        if len(bound) < 2:
            part = bound.pop() if bound else next(turns)
            part_of |= dict.fromkeys(case.marks, part)
            parts[part].append(case)
    return [_balanced(part, values, most // count) for part in parts]
