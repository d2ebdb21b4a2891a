"""Which pairs are edited, which are measured on, and why the others cannot serve.

Each phenomenon of each language is an experiment of its own.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from udlens._util.errors import UdlensError
from udlens._util.tables import Row
from udlens.pairs.files import sample
from udlens.pairs.records import Pair
from udlens.runtime.language_model import LanguageModel
from udlens.usage.cases import Case, Experiment, Fold, cases_of, common_columns, value_of, values_of
from udlens.usage.locating import Located, Unfit, locate
from udlens.usage.omissions import LeftOut, Omissions, by_experiment, title_of

log = logging.getLogger(__name__)

MIN_PAIRS = 20
#: Those of a pair's other columns on which an experiment depends.
COLUMNS_READ = (
    "controller controller_start word_good word_bad value_good value_bad relation feature category "
    "split pair_id item sent_id treebank file"
).split()
#: With this many pairs that are `apart`, or in `one_piece`, the others are left out.
_ENOUGH = 60
#: The most cases with each value that a probe is fitted to.
_PROBED = 1000
_TOO_FEW = f"any two values have fewer than {MIN_PAIRS // 2} such pairs in one direction"
_OTHER_VALUES = "the values are not the two that have most pairs in their rarer direction"
_TOO_ALIKE = "the phenomenon has too few pairs for folds that share no sentence and no pair_id"


def plan(
    model: LanguageModel,
    pairs: Sequence[Pair],
    phenomena: Sequence[str] | None,
    most: int,
    folds: int,
    seed: int,
) -> tuple[list[Experiment], list[Row]]:
    """The experiments, and a row for each phenomenon and reason for which pairs are left out."""
    pairs, experiments, omitted = sample(pairs, None, seed, phenomena=phenomena), [], Omissions()
    for names, members in by_experiment(pairs):
        left = LeftOut(list)
        values, cases = _cases(model, members, most, seed, left)
        try:
            experiments.append(_experiment(names, values, cases, most, folds))
        except Unfit as reason:
            left[str(reason)] += [case.pair for case in cases]
            if str(reason) == _TOO_FEW:  # which holds for the other values too
                left[_TOO_FEW] += left.pop(_OTHER_VALUES, [])
            if any(values):  # else no pair of its kind can be edited, as with word order
                omitted.skipped.append(names)
        omitted.add(names, left)
    if not experiments:
        raise UdlensError(
            f"there are too few pairs that {model.name} can be edited on: {omitted.account()}. "
            f"A phenomenon takes {MIN_PAIRS // 2} with each of two values under value_good, whose "
            "bad form has the other, and each needs its controller or its sentence_counterfactual"
        )
    omitted.warn(len(pairs))
    for experiment in experiments:
        _announce(experiment)
    return experiments, omitted.rows


def _announce(made: Experiment) -> None:
    title, values = title_of(made.names), " against ".join(made.values)
    log.info("%s, %s: %d pairs, on %s", title, values, len(made.held), made.measured_on)
    if made.same_position:
        log.warning(
            "In %.0f%% of the pairs for %s, the controller is also the position that predicts, so "
            "an edit of one is an edit of the other.",
            100 * made.same_position,
            title,
        )
    if made.several_pieces:
        log.warning(
            "In %.0f%% of the pairs for %s, the forms differ in several pieces. An edit at the "
            "prediction is made at the first alone, and so understates what is used there.",
            100 * made.several_pieces,
            title,
        )


def _cases(
    model: LanguageModel, pairs: Sequence[Pair], most: int, seed: int, left: LeftOut
) -> tuple[tuple[str, str], list[Case]]:
    """The two values that give most pairs, and cases of those in a random order."""
    known = {value for value in map(value_of, pairs) if value and "," not in value}
    fit: list[tuple[Located, tuple[str, str]]] = []
    for pair in pairs:
        try:
            located = locate(pair) if model.masked else locate(pair).left_to_right()
            fit.append((located, values_of(pair, known)))
        except Unfit as reason:
            left[str(reason)].append(pair)
    counts = Counter(contrast for _, contrast in fit)
    values = max(sorted(counts), key=lambda v: min(counts[v], counts[v[1], v[0]]), default=("", ""))
    chosen, taken = list[Located](), Counter[tuple[str, str]]()
    for number in np.random.default_rng(seed).permutation(len(fit)):
        located, contrast = fit[number]
        if {*contrast} != {*values}:
            left[_OTHER_VALUES].append(located.pair)
            continue
        taken[group := (_split(located.pair), contrast[0])] += 1
        if taken[group] <= max(10 * most, _PROBED):
            chosen.append(located)
    cases = []
    for located, case in zip(chosen, cases_of(model, chosen), strict=True):
        if isinstance(case, str):
            left[case].append(located.pair)
        else:
            cases.append(case)
    return values, cases


def _split(pair: Pair) -> str:
    return pair.about.get("split", "").lower()


def _experiment(
    names: Row, values: tuple[str, str], cases: list[Case], most: int, folds: int
) -> Experiment:
    if len(_balanced(cases, values, most)) < MIN_PAIRS:
        raise Unfit(_TOO_FEW)
    names = names | common_columns(cases)
    known = [case for side in _by_value(cases, values) for case in side[:_PROBED]]
    for quality in ("apart", "one_piece"):
        better = [case for case in cases if getattr(case, quality)]
        if len(_balanced(better, values, most)) >= min(most - 1, _ENOUGH):
            cases = better
    dev = _balanced([case for case in cases if _split(case.pair) == "dev"], values, most)
    seen = {mark for case in dev for mark in case.marks}
    unseen = [case for case in cases if _split(case.pair) == "train" and not case.marks & seen]
    train = _balanced(unseen, values, 2 * most)
    on_dev = min(len(train), len(dev)) >= most - 1
    parts = [train, dev] if on_dev else _parts(cases, values, most, folds)
    if sum(map(len, parts)) < MIN_PAIRS or min(map(len, parts)) < 4:
        raise Unfit(_TOO_ALIKE)
    numbers = np.split(np.arange(sum(map(len, parts))), np.cumsum([*map(len, parts)])[:-1])
    made_folds = [
        Fold(np.concatenate(numbers[:i] + numbers[i + 1 :]), numbers[i])
        for i in range(int(on_dev), len(parts))
    ]
    return Experiment(names, values, sum(parts, []), made_folds, known)


def _by_value(cases: Sequence[Case], values: Sequence[str]) -> list[list[Case]]:
    return [[case for case in cases if case.value == value] for value in values]


def _balanced(cases: Sequence[Case], values: Sequence[str], most: int) -> list[Case]:
    sides = _by_value(cases, values)
    return [case for two in zip(*sides, strict=False) for case in two][: most - most % 2]


def _parts(cases: Sequence[Case], values: Sequence[str], most: int, count: int) -> list[list[Case]]:
    """Balanced parts that share no mark. The rarer value is dealt out first, and so evenly."""
    uses = Counter(case.value for case in cases)
    parts: list[list[Case]] = [[] for _ in range(count)]
    part_of, turns = dict[tuple, int](), {value: cycle(range(count)) for value in values}
    for case in sorted(cases, key=lambda case: (uses[case.value], case.value)):
        bound = {part_of[mark] for mark in case.marks if mark in part_of}
        if len(bound) < 2:
            part = bound.pop() if bound else next(turns[case.value])
            part_of |= dict.fromkeys(case.marks, part)
            parts[part].append(case)
    sizes = (2 * len(range(number, most // 2, count)) for number in range(count))
    return [_balanced(part, values, size) for part, size in zip(parts, sizes, strict=True)]
