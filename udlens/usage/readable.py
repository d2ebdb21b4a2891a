"""What a linear probe reads at the positions that are edited.

A probe that is fitted to few vectors reads little, whatever they hold. So this one learns from all
cases that a fold does not measure, and not only from those that the edits are fitted to.
"""

from collections.abc import Sequence

import numpy as np

from udlens.probes.classifiers import balanced_ridge_guesses
from udlens.runtime.language_model import Paused
from udlens.usage.cases import Case, Position
from udlens.usage.edits import PausedCases


def read_rightly(paused: PausedCases, known: Paused, position: Position) -> np.ndarray:
    """For each held case, whether its value is read. `known` has each known case's first text."""
    experiment, hits = paused.experiment, []

    def vectors(residual: Paused, texts: np.ndarray, cases: Sequence[Case]) -> np.ndarray:
        return residual.at(texts, [case.texts[0].places[position] for case in cases]).cpu().numpy()

    def values(cases: Sequence[Case]) -> np.ndarray:
        return np.array([case.pair.value_good for case in cases])

    for fold in experiment.folds:
        held = [experiment.cases[i] for i in fold.held]
        seen = {mark for case in held for mark in case.marks}
        numbers = np.flatnonzero([seen.isdisjoint(case.marks) for case in experiment.known])
        rest = [experiment.known[i] for i in numbers]
        scored = vectors(paused.residual, experiment.firsts[fold.held], held)
        guesses = balanced_ridge_guesses(vectors(known, numbers, rest), values(rest), scored)
        hits.append(guesses == values(held))
    return np.concatenate(hits)
