"""What a linear probe reads at the positions that are edited.

A probe that is fitted to few vectors reads little, whatever they hold. So this one learns from all
cases that a fold does not measure, and not only from those that the edits are fitted to.
"""

import numpy as np
from torch import Tensor

from udlens.usage.linear import for_each_fold, ridge_classifier
from udlens.usage.margins import PausedCases


def read_rightly(paused: PausedCases, known: Tensor) -> Tensor:
    """[layer, position, held case]: whether its value is read.

    `known` has the vectors of the known cases, as [layer, position, case, unit].
    """
    experiment, rests = paused.experiment, []
    labels = np.array([experiment.values.index(case.value) for case in experiment.known])
    for fold in experiment.folds:
        seen = {mark for i in fold.held for mark in experiment.cases[i].marks}
        rests.append(np.flatnonzero([seen.isdisjoint(case.marks) for case in experiment.known]))
    probes = for_each_fold(ridge_classifier, known, rests, [labels[rest] for rest in rests])
    folds = np.arange(len(rests)).repeat([len(fold.held) for fold in experiment.folds])
    folds, held, values = paused.tensor(
        np.stack([folds, experiment.held, experiment.labels[experiment.held]])
    )
    centres, weights, levels = (part[:, :, folds] for part in probes)
    scores = ((paused.vectors[:, :, held] - centres) * weights).sum(3) + levels
    return (scores > 0) == (values == 1)
