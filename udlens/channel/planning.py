"""Which pairs fit a behaviour's channels, which measure them, and why the others cannot serve.

A model that is told nothing still prefers the commoner of two forms, which is mostly the right one.
So pairs are measured as *twins*, which have the same two forms the other way round: a pair and its
counterfactual, or else two pairs. Then a rate of 0 gives 50%, and all above that has to be sent.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from udlens._util.errors import UdlensError
from udlens._util.lists import listed
from udlens._util.tables import Row, grouped
from udlens.channel.settings import FEWEST, WHOLE, ChannelSettings
from udlens.channel.stimuli import Stimuli
from udlens.pairs.files import sample
from udlens.pairs.records import Pair
from udlens.runtime.language_model import LanguageModel
from udlens.usage.cases import Case, Text, cases_of, clusters_of, value_of, values_of
from udlens.usage.locating import Located, Unfit, differing, locate
from udlens.usage.omissions import LeftOut, Omissions, by_experiment, title_of

log = logging.getLogger(__name__)

#: With this many measured pairs whose forms are one piece each, the others are left out.
_ENOUGH = 60
#: The most pairs that are tried, for each that is wanted.
_TRIED = 5
#: The share of a sentence's pieces that a masked model predicts, as it did in training.
_MASKED = 0.15
_SEVERAL = "the forms differ in several pieces, and enough others differ in one"
_TOO_FEW = f"the phenomenon has too few sentences for {FEWEST} to fit and {FEWEST} to measure"

#: Cases that are measured together or not at all: twins, or one alone.
Group = tuple[Case, ...]
#: What a case's good sentence has, and what its bad one has in its place.
Sides = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Behaviour:
    model: LanguageModel
    #: The columns that name it in a table.
    names: Row
    fitted: Sequence[Case]
    groups: Sequence[Group]
    #: Whether the groups are twins.
    balanced: bool = False

    @property
    def is_margin(self) -> bool:
        return self.names["phenomenon"] != WHOLE

    @cached_property
    def measured(self) -> list[Case]:
        return [*chain(*self.groups)]

    @cached_property
    def fitting(self) -> Stimuli:
        return Stimuli(self.model, [case.texts for case in self.fitted])

    @cached_property
    def measuring(self) -> Stimuli:
        return Stimuli(self.model, [case.texts for case in self.measured])

    @cached_property
    def clusters(self) -> list[int]:
        """A number for each measured case, which twins and the variants of a sentence share."""
        numbers = clusters_of([_marks(group) for group in self.groups])
        return np.repeat(numbers, [*map(len, self.groups)]).tolist()

    @property
    def facts(self) -> Row:
        """How a margin was measured, for its rows."""
        return {
            "balanced": int(self.balanced),
            "scored": "form" if self.measured[0].located.has_controller else "sentence",
            "several_pieces": float(np.mean([not case.one_piece for case in self.measured])),
        }

    @property
    def suffices(self) -> bool:
        fitted = clusters_of([case.marks for case in self.fitted])
        return min(len({*fitted}), len({*self.clusters})) >= FEWEST

    @cached_property
    def values(self) -> list[Sides]:
        """For the fitted cases and then the measured ones. Empty if a probe has none to read."""
        cases = [*self.fitted, *self.measured]
        found = _values(cases) if cases[0].located.has_controller else []
        return found if any(map(all, found[len(self.fitted) :])) else []

    def unseen_by(self, other: "Behaviour") -> "Behaviour":
        """With only those measured cases whose sentences the other was not fitted to."""
        seen = _marks(other.fitted)
        return replace(self, groups=[own for own in self.groups if seen.isdisjoint(_marks(own))])


def _values(cases: Sequence[Case]) -> list[Sides]:
    """Both are empty where a pair does not give two."""
    known, found = {value_of(case.pair) for case in cases} - {""}, []
    for case in cases:
        try:
            good, bad = values_of(case.pair, known)
        except Unfit:
            good, bad = "", ""
        found.append((bad, good) if case.located.mirrored else (good, bad))
    return found


def _marks(cases: Iterable[Case]) -> set[tuple]:
    return {mark for case in cases for mark in case.marks}


def plan(
    model: LanguageModel, pairs: Sequence[Pair], settings: ChannelSettings, seed: int
) -> tuple[list[Behaviour], list[Row]]:
    """The behaviours, and a row for each phenomenon and reason for which pairs are left out."""
    asked, behaviours, omitted = listed(settings.phenomena or []), [], Omissions()
    if any(pair.phenomenon == WHOLE for pair in pairs):
        raise UdlensError(f"{WHOLE} is udlens's own name; give those pairs another phenomenon")
    margins = [name for name in asked if name != WHOLE]
    chosen = sample(pairs, None, seed, phenomena=margins) if margins or not asked else []
    if not asked:  # word order takes ten times as long in a masked model, and has no twins
        chosen = [pair for pair in chosen if pair.about.get("feature") != "Order"] or chosen
    if WHOLE in asked:
        chosen += [replace(pair, phenomenon=WHOLE) for pair in pairs]
    for names, members in by_experiment(chosen):
        order = np.random.default_rng(seed).permutation(len(members))
        tried = [members[i] for i in order[: _TRIED * (settings.max_pairs + settings.fitted_pairs)]]
        behaviour, left = _behaviour(model, names, tried, settings, seed)
        if behaviour.suffices:
            behaviours.append(behaviour)
        else:
            lost = {id(pair) for pair in chain(*left.values())}
            left[_TOO_FEW] += [pair for pair in tried if id(pair) not in lost]
            omitted.skipped.append(names)
        omitted.add(names, left)
    if not behaviours:
        raise UdlensError(
            f"there are too few pairs for a channel in {model.name}: {omitted.account()}. Pairs "
            "count as one sentence if they share a pair_id, an item, a sent_id or all the text "
            "that the model reads"
        )
    omitted.warn(len(chosen))
    for behaviour in behaviours:
        _announce(behaviour)
    return behaviours, omitted.rows


def _announce(made: Behaviour) -> None:
    title, unit = title_of(made.names), "pairs" if made.is_margin else "sentences"
    log.info(
        "%s: %d %s fit the channel, and %d measure it",
        *(title, len(made.fitted), unit, len(made.measured)),
    )
    if made.is_margin and made.facts["scored"] == "sentence":
        log.info("%s has too few pairs with a controller, so whole sentences are scored.", title)
    if made.is_margin and not made.balanced:
        log.warning(
            "Too few pairs for %s have a sentence_counterfactual, or another pair with their forms "
            "the other way round. So chance is not 50%%, but what the model gets at a rate of 0.",
            title,
        )


def _behaviour(
    model: LanguageModel, names: Row, pairs: Sequence[Pair], settings: ChannelSettings, seed: int
) -> tuple[Behaviour, LeftOut]:
    """Pairs are scored at their targets if enough have a controller, and else as sentences."""
    left, divided = LeftOut(list), partial(_divided, model, names, settings)
    if names["phenomenon"] == WHOLE:
        return divided(_sentences(model, pairs, seed, left), _alone), left
    for find in (_with_controller, differing):
        left = LeftOut(list)
        cases = _cases(model, pairs, partial(find, to_the_end=not model.masked), left)
        simple = divided([case for case in cases if case.one_piece], _twins)
        if simple.suffices and len(simple.measured) >= min(settings.max_pairs - 1, _ENOUGH):
            left[_SEVERAL] += [c.pair for c in cases if not (c.one_piece or c.located.mirrored)]
            return simple, left
        for grouping in (_twins, _by_value, _alone):
            if (behaviour := divided(cases, grouping)).suffices:
                return behaviour, left
    return behaviour, left


def _with_controller(pair: Pair, to_the_end: bool) -> Located:
    located = locate(pair, any_change=bool(pair.counterfactual))
    return located.left_to_right() if to_the_end else located


def _located(
    pairs: Sequence[Pair], find: Callable[[Pair], Located], left: LeftOut
) -> list[Located]:
    found = []
    for pair in pairs:
        try:
            found.append(find(pair))
        except Unfit as reason:
            left[str(reason)].append(pair)
    return found


def _cases(
    model: LanguageModel, pairs: Sequence[Pair], find: Callable[[Pair], Located], left: LeftOut
) -> list[Case]:
    """Each pair's case, and after it that of its counterfactual if there is one."""
    found, cases = _located(pairs, find, left), list[Case]()
    mirrors = cases_of(model, [own.mirror() for own in found if own.counterfactual])
    for located, case in zip(found, cases_of(model, found), strict=True):
        mirror = next(mirrors) if located.counterfactual else ""
        if isinstance(case, str):
            left[case].append(located.pair)
        else:
            cases.append(case)
            if isinstance(mirror, Case) and model.tells_apart(
                case.texts[0].ids, mirror.texts[0].ids
            ):
                cases.append(mirror)
    return cases


def _opposed(cases: Sequence[Case], sides: Sequence[Sides]) -> list[Group]:
    """Each case with its counterfactual, or else with another whose sides are the reverse."""
    own = grouped(range(len(cases)), lambda i: id(cases[i].pair)).values()
    found = [tuple(two) for two in own if len(two) == 2]
    alone = grouped((one[0] for one in own if len(one) == 1), sides.__getitem__)
    for (good, bad), members in alone.items():
        found += zip(members, alone.get((bad, good), []) if good < bad else [], strict=False)
    return [(cases[i], cases[j]) for i, j in sorted(found, key=min)]


def _twins(cases: Sequence[Case]) -> list[Group]:
    return _opposed(cases, [case.located.differences for case in cases])


def _by_value(cases: Sequence[Case]) -> list[Group]:
    return _opposed(cases, _values(cases))


def _alone(cases: Sequence[Case]) -> list[Group]:
    return [(case,) for case in cases]


def _divided(
    model: LanguageModel,
    names: Row,
    settings: ChannelSettings,
    cases: Sequence[Case],
    grouping: Callable[[Sequence[Case]], list[Group]],
) -> Behaviour:
    """Groups are measured for as long as half of the cases share nothing with them."""
    clusters = dict(zip(map(id, cases), clusters_of([c.marks for c in cases]), strict=True))
    sizes, taken, groups, measured, barred = Counter(clusters.values()), set[int](), [], 0, 0
    for group in grouping(cases):
        new = {clusters[id(case)] for case in group} - taken
        more = sum(sizes[cluster] for cluster in new)
        if measured + len(group) <= settings.max_pairs and 2 * (barred + more) <= len(cases):
            groups.append(group)
            taken, measured, barred = taken | new, measured + len(group), barred + more
    fitted = [case for case in cases if clusters[id(case)] not in taken][: settings.fitted_pairs]
    return Behaviour(model, names, fitted, groups, grouping is _twins)


def _sentences(model: LanguageModel, pairs: Sequence[Pair], seed: int, left: LeftOut) -> list[Case]:
    """Each good sentence once, with the positions at which the model predicts."""
    distinct = {(pair.prefix, pair.good): pair for pair in reversed(pairs)}
    found = _located([*reversed(distinct.values())], differing, left)
    cuts = model.transformer.aligner.align([own.words() for own in found]) if found else []
    rng, cases = np.random.default_rng(seed), []
    for located, cut in zip(found, cuts, strict=True):
        if not 0 < len(cut.pieces) <= model.longest:
            left["a sentence is too long for the model, or has no piece"].append(located.pair)
            continue
        ids = np.array([*model.prefix, *cut.pieces, *model.suffix])
        places = len(model.prefix) + np.arange(len(cut.pieces))
        if model.masked:
            places = np.sort(rng.choice(places, max(1, round(_MASKED * len(places))), False))
            ids[places] = model.transformer.tokenizer.mask_token_id
        asked = tuple((place, 0) for place in places.tolist())
        cases.append(Case(located, [Text(tuple(ids.tolist()), asked, (), {})], set(), set()))
    return cases
