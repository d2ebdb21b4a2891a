"""Which pairs choose a circuit, which measure it, and why the others cannot serve."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from udlens._util.errors import UdlensError
from udlens._util.tables import Row, grouped
from udlens.circuits.contrasts import Contrast, Contrasts, contrasts_of
from udlens.circuits.settings import FEWEST
from udlens.pairs.files import sample
from udlens.pairs.records import Pair
from udlens.runtime.language_model import LanguageModel
from udlens.usage.cases import common_columns
from udlens.usage.locating import Located, Unfit, locate
from udlens.usage.omissions import LeftOut, Omissions, by_experiment, title_of

log = logging.getLogger(__name__)

#: With this many pairs that are `apart`, the others are left out.
_ENOUGH = 40
#: The most pairs that are tried, for each that is wanted.
_TRIED = 20
_ADJACENT = "the controller is also the position that predicts, and enough others are apart"
_TOO_FEW = f"the phenomenon has too few sentences for {FEWEST} to choose and {FEWEST} to measure"


@dataclass
class Experiment:
    #: The columns that name it in a table.
    names: Row
    #: That of its pairs, such as Number, or "".
    feature: str
    choosing: Contrasts
    measuring: Contrasts

    @property
    def members(self) -> list[Contrast]:
        return [*self.choosing.members, *self.measuring.members]

    def unseen_by(self, other: "Experiment") -> Contrasts:
        """Those of its measuring pairs whose sentences had no part in the other's circuit."""
        seen = {mark for own in other.choosing.members for mark in own.marks}
        return Contrasts([own for own in self.measuring.members if not own.marks & seen])


def plan(
    model: LanguageModel,
    pairs: Sequence[Pair],
    phenomena: Sequence[str] | None,
    most: int,
    seed: int,
) -> tuple[list[Experiment], list[Row]]:
    """The experiments, and a row for each phenomenon and reason for which pairs are left out."""
    pairs, experiments, omitted = sample(pairs, None, seed, phenomena=phenomena), [], Omissions()
    for names, members in by_experiment(pairs):
        left = LeftOut(list)
        contrasts = _contrasts(model, members, most, seed, left)
        parts = _parts(contrasts, most // 2)
        if all(part.sentences >= FEWEST for part in parts):
            feature = common_columns([own.case for own in contrasts]).get("feature", "")
            experiments.append(Experiment(names, feature, *parts))
        elif contrasts:
            left[_TOO_FEW] += [own.case.pair for own in contrasts]
            omitted.skipped.append(names)
        omitted.add(names, left)
    if not experiments:
        raise UdlensError(
            f"there are too few pairs for a circuit in {model.name}: {omitted.account()}. A "
            f"phenomenon takes {2 * FEWEST} sentences, each with a sentence_counterfactual of as "
            "many pieces, in which the bad form would be right. Pairs count as one sentence if "
            "they share a pair_id, an item, a sent_id or all the text that the model reads"
        )
    omitted.warn(len(pairs))
    for experiment in experiments:
        _announce(experiment)
    return experiments, omitted.rows


def _announce(made: Experiment) -> None:
    title, counts = title_of(made.names), (len(made.choosing), len(made.measuring))
    log.info("%s: %d pairs choose the circuit, and %d measure it", title, *counts)
    if share := Contrasts(made.members).same_position:
        log.warning(
            "In %.0f%% of the pairs for %s, the controller is also the position that predicts. "
            "What happens there counts under the role prediction.",
            100 * share,
            title,
        )


def _located(model: LanguageModel, pair: Pair) -> Located:
    if not pair.counterfactual:
        raise Unfit("sentence_counterfactual is missing")
    located = locate(pair, any_change=True)
    return located if model.masked else located.left_to_right()


def _contrasts(
    model: LanguageModel, pairs: Sequence[Pair], most: int, seed: int, left: LeftOut
) -> list[Contrast]:
    """In a random order, in which the values of the feature take turns."""
    fit, found = [], []
    for number in np.random.default_rng(seed).permutation(len(pairs)):
        try:
            fit.append(_located(model, pairs[number]))
        except Unfit as reason:
            left[str(reason)].append(pairs[number])
    tried = fit[: _TRIED * most]
    for located, contrast in zip(tried, contrasts_of(model, tried), strict=True):
        if isinstance(contrast, str):
            left[contrast].append(located.pair)
        else:
            found.append(contrast)
    apart = [own for own in found if own.apart]
    if len(apart) >= min(most, _ENOUGH) and Contrasts(apart).sentences >= 2 * FEWEST:
        left[_ADJACENT] += [own.case.pair for own in found if not own.apart]
        found = apart
    by_value = grouped(found, lambda own: own.case.value).values()
    return [*filter(None, chain(*zip_longest(*by_value)))]


def _parts(contrasts: Sequence[Contrast], most: int) -> list[Contrasts]:
    """Two that share no mark. Each sentence joins the one that has fewer of its value."""
    parts, sentences = (list[Contrast](), list[Contrast]()), (set[int](), set[int]())
    counts, every = Counter[tuple[int, str]](), Contrasts(contrasts)

    def lacking(part: int) -> int:
        return max(0, FEWEST - len(sentences[part]))

    for own, cluster in zip(contrasts, every.clusters, strict=True):
        scarce = sum(len(sentences[i]) + lacking(i) for i in (0, 1)) >= every.sentences
        needs = [
            (
                cluster not in sentences[i],
                scarce and not lacking(i),
                len(parts[i]) >= most,
                counts[i, own.case.value],
                len(parts[i]),
            )
            for i in (0, 1)
        ]
        part = needs.index(min(needs))
        sentences[part].add(cluster)
        if len(parts[part]) + lacking(part) < most:  # a variant leaves room for those to come
            parts[part].append(own)
            counts[part, own.case.value] += 1
    return [*map(Contrasts, parts)]
