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
from udlens.channel.cases import form_cases, prediction_cases, sentence_cases
from udlens.channel.settings import FEWEST, WHOLE, ChannelSettings
from udlens.channel.stimuli import Stimuli
from udlens.pairs.records import Pair
from udlens.runtime.language_model import LanguageModel
from udlens.usage.cases import Case, clusters_of, value_of, values_of
from udlens.usage.locating import Unfit
from udlens.usage.omissions import LeftOut, Omissions, by_experiment, title_of

log = logging.getLogger(__name__)

#: With this many measured pairs whose forms are one piece each, the others are left out.
_ENOUGH = 60
#: The most pairs that are tried, for each that is wanted.
_TRIED = 5
_SEVERAL = "the forms differ in several pieces, and enough others differ in one"
_BARRED = "it has no twin or no room among the measured pairs, and shares a sentence with one"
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
    #: The cases that are not measured, and are too like one that is to be fitted.
    barred: Sequence[Case] = ()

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
    chosen, behaviours, omitted = _chosen(pairs, listed(settings.phenomena or [])), [], Omissions()
    for names, members in by_experiment(chosen):
        order = np.random.default_rng(seed).permutation(len(members))
        tried = [members[i] for i in order[: _TRIED * (settings.max_pairs + settings.fitted_pairs)]]
        behaviour, left = _behaviour(model, names, tried, settings, seed)
        if behaviour.suffices:
            behaviours.append(behaviour)
            left[_BARRED] += _pairs(behaviour.barred)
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


def _chosen(pairs: Sequence[Pair], asked: Sequence[str]) -> list[Pair]:
    known = dict.fromkeys(pair.phenomenon for pair in pairs)
    if WHOLE in known:
        raise UdlensError(f"{WHOLE} is udlens's own name; give those pairs another phenomenon")
    if unknown := [name for name in asked if name not in (*known, WHOLE)]:
        choices = ", ".join([*known, WHOLE])
        raise UdlensError(f"there are no pairs for {unknown[0]}; choose from {choices}")
    if asked:
        whole = [replace(pair, phenomenon=WHOLE) for pair in pairs if WHOLE in asked]
        return [pair for pair in pairs if pair.phenomenon in asked] + whole
    # Word order takes ten times as long in a masked model, and has no twins.
    chosen = [pair for pair in pairs if pair.about.get("feature") != "Order"] or [*pairs]
    if others := sorted(known.keys() - {pair.phenomenon for pair in chosen}):
        log.info("Word order is left out unless it is named: %s.", ", ".join(others))
    return chosen


def _pairs(cases: Iterable[Case]) -> list[Pair]:
    return [case.pair for case in cases if not case.located.mirrored]


def _announce(made: Behaviour) -> None:
    title, unit = title_of(made.names), "pairs" if made.is_margin else "sentences"
    log.info(
        "%s: %d %s fit the channel, and %d measure it",
        *(title, len(made.fitted), unit, len(made.measured)),
    )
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
        return divided(prediction_cases(model, pairs, seed, left), _alone), left
    enough = min(settings.max_pairs - 1, _ENOUGH)
    behaviour = _fairest(form_cases(model, pairs, left), divided, enough, left)
    if behaviour.suffices:
        return behaviour, left
    causes = Omissions()
    causes.add(names, left)
    left = LeftOut(list)
    behaviour = _fairest(sentence_cases(model, pairs, left), divided, enough, left)
    if behaviour.suffices:
        meant = any(pair.counterfactual or pair.about.get("controller") for pair in pairs)
        log.log(
            logging.WARNING if meant else logging.INFO,
            "%s has too few pairs with a controller, so whole sentences are scored%s.",
            title_of(names),
            f". These have none that can serve: {causes.account()}"
            if meant and causes.rows
            else "",
        )
    return behaviour, left


def _fairest(
    cases: Sequence[Case], divided: Callable[..., Behaviour], enough: int, left: LeftOut
) -> Behaviour:
    """Twins of one piece if there are `enough`, or else the first grouping that suffices."""
    simple = divided([case for case in cases if case.one_piece], _twins)
    if simple.suffices and len(simple.measured) >= enough:
        left[_SEVERAL] += _pairs(case for case in cases if not case.one_piece)
        return simple
    for grouping in (_twins, _by_value, _alone):
        if (behaviour := divided(cases, grouping)).suffices:
            break
    return behaviour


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
    used = {*map(id, chain(*groups))}
    rest = [case for case in cases if clusters[id(case)] in taken and id(case) not in used]
    return Behaviour(model, names, fitted, groups, grouping is _twins, rest)
