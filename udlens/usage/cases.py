"""Pairs as an experiment: the margin that is measured, where to edit, and what to fit on.

The margin is log p(good form) − log p(bad form), from the first piece in which the two differ to
the end of the word. Each experiment contrasts two values, with equally many pairs of either, so
that a model or a probe that always prefers one of them scores 50%.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice, product
from operator import and_, or_
from os.path import commonprefix
from typing import Literal, NamedTuple, get_args

import numpy as np

from udlens._util.tables import Row, grouped, numbered
from udlens.embeddings import Alignment
from udlens.pairs import columns
from udlens.pairs.records import Pair
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.texts import Asked, Queries, Texts, ranges, starts_of
from udlens.usage.locating import Located, Unfit

Position = Literal["controller", "prediction"]
POSITIONS: tuple[Position, ...] = get_args(Position)
CONTROLLER, PREDICTION = range(len(POSITIONS))
#: Pairs that are cut into pieces together.
_AT_ONCE = 500
_IDS, _NAMING = ("pair_id", "item"), ("relation", "feature")


class Text(NamedTuple):
    """One run of the model towards a margin. A form of several pieces may take several."""

    ids: tuple[int, ...]
    asked: Asked
    against: Asked
    #: The prediction is missing where a masked model has already been given that piece.
    places: dict[Position, int]


class Items(ABC):
    """Some things that each take one text or several, as flat arrays."""

    @abstractmethod
    def _items(self) -> Sequence[Sequence[Text]]: ...

    @cached_property
    def _texts(self) -> list[Text]:
        return [text for item in self._items() for text in item]

    @cached_property
    def texts(self) -> Texts:
        return Texts.of([text.ids for text in self._texts])

    @cached_property
    def queries(self) -> Queries:
        """Each text's part of its item's margin."""
        return Queries.of([(i, text.asked, text.against) for i, text in enumerate(self._texts)])

    @cached_property
    def firsts(self) -> np.ndarray:
        """Where each item's texts start in `texts`."""
        return starts_of([*map(len, self._items())])

    @cached_property
    def owners(self) -> np.ndarray:
        """[text]: its item."""
        return ranges(0, np.diff(self.firsts))[0]


def value_of(pair: Pair, column: str = "value_good") -> str:
    """A spreadsheet may write the third person as 3.0."""
    return re.sub(r"(?<=\d)\.0$", "", pair.about.get(column, ""))


def values_of(pair: Pair, known: set[str]) -> tuple[str, str]:
    """Its good value and its bad one. `known` has the good values of its phenomenon."""
    good, bad = value_of(pair), value_of(pair, "value_bad")
    if not good:
        raise Unfit("value_good is missing")
    if "," in good + bad:
        raise Unfit("a value lists several")
    if good == bad:
        raise Unfit("value_good and value_bad are the same")
    if not bad and len(known) > 2:
        listed = ", ".join(sorted(known)[:5])
        raise Unfit(f"value_bad is missing, and value_good has more than two values, {listed}")
    return good, bad or next(iter(known - {good}), "")


@dataclass(frozen=True)
class Case:
    located: Located
    #: The first is the one that is read. It does not depend on which of the forms is good.
    texts: list[Text]
    #: The first pieces of its words: of those that are not known to show the value, and the rest.
    plain: set[int]
    showing: set[int]

    @property
    def pair(self) -> Pair:
        return self.located.pair

    @cached_property
    def value(self) -> str:
        return value_of(self.pair)

    @cached_property
    def item(self) -> set[tuple]:
        """Cases that share one of these are variants of one another."""
        pair, about = self.pair, self.pair.about
        in_prefix = self.located.controller[0] < len(pair.prefix) or not self.located.has_controller
        sentences = filter(None, (pair.good, pair.bad, pair.counterfactual))
        marks: set[tuple] = {*product({pair.prefix, pair.prefix if in_prefix else ""}, sentences)}
        marks |= {
            (key, about.get("file"), about[key]) for key in about if columns.plain(key) in _IDS
        }
        if "sent_id" in about:  # which may begin anew in each split
            marks.add(tuple(map(about.get, ("file", "treebank", "split", "sent_id"))))
        return marks

    @cached_property
    def marks(self) -> set[tuple]:
        """What no fitted case may share with a held one. Sentences may look alike to a decoder."""
        return {*self.item, self.texts[0].ids}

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
class Experiment(Items):
    #: The columns that name it in a table: `phenomenon`, and what its pairs have of `language`,
    #: `relation` and `feature`.
    names: Row
    values: tuple[str, str]
    cases: list[Case]
    folds: list[Fold]
    #: What a probe may learn from, measured or not. How many are measured has no part in this.
    known: list[Case]

    @property
    def language(self) -> str:
        return self.names.get("language", "")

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
        return np.array([self.values.index(case.value) for case in self.cases])

    @cached_property
    def held(self) -> np.ndarray:
        return np.concatenate([fold.held for fold in self.folds])

    @cached_property
    def clusters(self) -> list[int]:
        """A number for each held case, which the variants of one sentence share."""
        return clusters_of([self.cases[i].item for i in self.held])

    def _items(self) -> list[list[Text]]:
        return [case.texts for case in self.cases]

    @cached_property
    def known_texts(self) -> Texts:
        return Texts.of([case.texts[0].ids for case in self.known])

    @cached_property
    def places(self) -> np.ndarray:
        """[position, text], with -1 for one that is missing."""
        return places_in(self._texts)

    def between(self, pieces: Sequence[int]) -> Queries:
        """For each case, the margin at its prediction between a piece for either value."""
        texts, ordered = self.firsts[:-1], np.array(pieces)[np.c_[self.labels, 1 - self.labels]]
        places, signs = self.places[PREDICTION, texts].repeat(2), np.tile([1, -1], len(texts))
        return Queries(texts, np.full(len(texts), 2), places, ordered.ravel(), signs)


def common_columns(cases: Sequence[Case]) -> Row:
    """The relation and the feature, where no two of the pairs differ in them."""
    given = {k: {case.pair.about.get(k) for case in cases} - {None} for k in _NAMING}
    return {key: values.pop() for key, values in given.items() if len(values) == 1}


def arbitrary_pieces(
    cases: Sequence[Case], known: Sequence[Case], rng: np.random.Generator
) -> list[int]:
    """Two pieces of the cases that say nothing of the value, or failing that, any two.

    They begin no word that shows the value in a known case, and no value's sentences have them more
    than twice as often as another's.
    """
    showing = {piece for case in known for piece in case.showing}
    by_value = grouped(cases, lambda case: case.value).values()
    counts = [Counter(piece for case in own for piece in case.plain) for own in by_value]
    rarer, commoner = reduce(and_, counts), reduce(or_, counts)
    pool = sorted(piece for piece in rarer.keys() - showing if 2 * rarer[piece] >= commoner[piece])
    every = {piece for case in cases for text in case.texts for piece in text.ids}
    return rng.choice(pool if len(pool) > 1 else sorted(every), 2, replace=False).tolist()


def clusters_of(marks: Sequence[set[tuple]]) -> list[int]:
    """A number for each of some things, which all share that are linked by common marks."""
    from scipy.cluster.hierarchy import DisjointSet

    linked, first = DisjointSet(range(len(marks))), dict[tuple, int]()
    for number, own in enumerate(marks):
        for mark in own:
            linked.merge(number, first.setdefault(mark, number))
    return numbered([linked[number] for number in range(len(marks))])[1]


def places_in(texts: Sequence[Text]) -> np.ndarray:
    return np.array([[text.places.get(position, -1) for text in texts] for position in POSITIONS])


def cases_of(model: LanguageModel, pairs: Sequence[Located]) -> Iterator[Case | str]:
    """For each pair, its case or else why the model cannot be edited on it."""
    for batch in (pairs[start : start + _AT_ONCE] for start in range(0, len(pairs), _AT_ONCE)):
        sentences = [pair.words(changes) for pair in batch for changes in ([], [pair.target])]
        cuts = model.transformer.aligner.align(sentences)
        for pair, *two in zip(batch, cuts[::2], cuts[1::2], strict=True):
            changed = (change[:2] for change in (pair.target, *pair.counterfactual))
            places = [*map(pair.place, (pair.controller, *changed))]
            try:
                texts = texts_of(model, two, *places[:2])
            except Unfit as reason:
                yield str(reason)
                continue
            starts = [[cut.pieces[own[0]] for own in cut.word_pieces] for cut in two]
            showing = {own[place] for own in starts for place in places}
            yield Case(pair, texts, {*starts[0]} - showing, showing)


def texts_of(
    model: LanguageModel, cuts: Sequence[Alignment], controller: int, target: int
) -> list[Text]:
    """From the good sentence and the bad one, and the numbers of those two words."""
    if not model.tells_apart(*(cut.pieces for cut in cuts)):
        raise Unfit("the tokenizer cannot tell the two forms apart")
    first = len(commonprefix([cut.pieces for cut in cuts]))
    ends = [cut.word_pieces[target][-1] + 1 for cut in cuts]
    if first >= min(ends):
        # One form begins with the other, and would be the less likely whatever the model holds.
        # So a masked model fills in the last shared piece too, and a decoder predicts the next.
        first, ends = (min(ends) - 1, ends) if model.masked else (first, [end + 1 for end in ends])
    edited = [cut.word_pieces[controller][-1] for cut in cuts]
    for cut, end, place in zip(cuts, ends, edited, strict=True):
        if len(cut.pieces) > model.longest:
            raise Unfit("a sentence is too long for the model")
        if controller != target and not (place < first or (model.masked and place >= end)):
            raise Unfit("the controller shares a piece with the target")
        if not first < end <= len(cut.pieces):
            raise Unfit("one form begins with the other, and no piece after it tells them apart")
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
    texts = [Text(ids, good, bad, places[ids]) for ids, (good, bad) in sides.items()]
    texts.sort(key=lambda text: ("prediction" not in text.places, len(text.ids), text.ids))
    return texts
