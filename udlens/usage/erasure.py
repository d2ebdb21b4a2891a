"""LEACE (Belrose et al. 2023), at the strength that erases a label from vectors it has not seen.

LEACE makes two classes' means equal on the vectors that it is fitted to. Where those are fewer than
the units, it fits their noise too, and leaves a good part of the difference in any other vectors.
"""

import numpy as np
import torch
from torch import Tensor

_PARTS = 4


class Eraser:
    """Fitted to [vector, unit], half of which have the label 0 and half 1.

    It is the mean of a few erasers, each fitted without one part of the vectors.
    """

    def __init__(self, vectors: Tensor, labels: np.ndarray) -> None:
        from concept_erasure import LeaceEraser

        known, signs = vectors.double(), torch.from_numpy(2.0 * labels - 1).to(vectors.device)
        parts = labels.argsort(kind="stable").argsort() % min(_PARTS, len(labels) // 2)
        self._erasers, unseen = [], torch.empty_like(known)
        for part in np.unique(parts):
            out = torch.from_numpy(parts == part).to(vectors.device)
            # To hold the variance down, the library would blend in a projection that erases less.
            eraser = LeaceEraser.fit(known[~out], signs[~out], constrain_cov_trace=False)
            unseen[out] = known[out] - eraser(known[out])
            self._erasers.append(eraser)
        gap = signs @ known
        taken, whole = unseen @ gap, known @ gap
        # Where the label cannot be read, no strength closes the gap. LEACE is the least change
        # that erases, so it never needs to be larger than projecting the gap's direction out.
        share = torch.maximum((signs @ taken) / (signs @ whole), taken.std() / whole.std())
        #: By how much the change is multiplied, to close the gap on the parts that were left out.
        self.strength = share.reciprocal().nan_to_num(0, posinf=0)

    def __call__(self, vectors: Tensor) -> Tensor:
        own = vectors.double()
        change = torch.stack([own - eraser(own) for eraser in self._erasers]).mean(0)
        return vectors - (self.strength * change).to(vectors.dtype)
