"""Pairs as what a channel is tried on: margins at a form or of sentences, or whole predictions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from udlens.pairs.records import Pair
from udlens.runtime.language_model import LanguageModel
from udlens.usage.cases import Case, Text, cases_of
from udlens.usage.locating import Located, Unfit, differing, locate
from udlens.usage.omissions import LeftOut

#: The share of a sentence's pieces that a masked model predicts, as it did in training.
_MASKED = 0.15


def form_cases(model: LanguageModel, pairs: Sequence[Pair], left: LeftOut) -> list[Case]:
    """Each pair that has a controller, and after it its counterfactual if it has one."""

    def find(pair: Pair) -> Located:
        located = locate(pair, any_change=bool(pair.counterfactual))
        return located if model.masked else located.left_to_right()

    return _cases(model, _located(pairs, find, left), left)


def sentence_cases(model: LanguageModel, pairs: Sequence[Pair], left: LeftOut) -> list[Case]:
    """Any pairs. A masked model is scored where the sentences differ, and a decoder to the end."""
    find = partial(differing, to_the_end=not model.masked)
    return _cases(model, _located(pairs, find, left), left)


def prediction_cases(
    model: LanguageModel, pairs: Sequence[Pair], seed: int, left: LeftOut
) -> list[Case]:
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


def _cases(model: LanguageModel, found: Sequence[Located], left: LeftOut) -> list[Case]:
    cases: list[Case] = []
    mirrors = cases_of(model, [located.mirror() for located in found if located.counterfactual])
    for located, case in zip(found, cases_of(model, found), strict=True):
        mirror = next(mirrors) if located.counterfactual else ""
        if isinstance(case, str):
            left[case].append(located.pair)
            continue
        cases.append(case)
        if (
            isinstance(mirror, Case)
            and mirror.located.has_controller
            and model.tells_apart(case.texts[0].ids, mirror.texts[0].ids)
        ):
            cases.append(mirror)
    return cases
