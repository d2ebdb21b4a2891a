"""Whether k features tell a label better than k units of any other basis.

Every basis is treated alike. On the ranking lemmas, units are chosen one by one for a least-squares
probe of one label against the rest, and so is its threshold. It is scored on the held-out lemmas.
"""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
from scipy import sparse

from udlens._util.tables import Row, grouped
from udlens.features.lemmas import Lemmas
from udlens.stats.f1 import Estimate, Guesses

SIZES = (1, 4, 16, 64)
#: A label needs so many held-out lemmas.
FEWEST_LEMMAS = 3

#: Units are chosen among so many of those that correlate best with the label.
_CANDIDATES = 256
#: Added to each unit's variance, as a share of it.
_RIDGE = 1e-3
_NO_DIFFERENCE = Estimate(math.nan, math.nan, math.nan)

#: [word, unit].
Basis: TypeAlias = np.ndarray | sparse.csc_array


def _chosen(covariance: np.ndarray, with_label: np.ndarray, most: int) -> list[int]:
    """Each is the unit that explains most of what the earlier ones have left."""
    left, with_label, chosen = covariance.copy(), with_label.copy(), list[int]()
    for _ in range(min(most, len(left))):
        gains = with_label**2 / left.diagonal().clip(min=_RIDGE / 2)
        gains[chosen] = -1
        chosen.append(unit := int(gains.argmax()))
        slopes = left[unit] / left[unit, unit]
        with_label -= slopes * with_label[unit]
        left -= np.outer(slopes, left[unit])
    return chosen


class _Probes:
    def __init__(self, sample: Lemmas) -> None:
        some = sample.controlled
        self.labels, self.lemmas = sample.labels[some], sample.lemmas[some]
        self.weights, self.held_out = sample.weights(some), sample.held_out[self.lemmas]
        #: [word]: 0 for those that are held out. They sum to 1.
        self.shares = self.weights * ~self.held_out / self.weights[~self.held_out].sum()

    def _covariance(self, centred: np.ndarray) -> np.ndarray:
        rooted = centred[~self.held_out] * np.sqrt(self.shares[~self.held_out])[:, None]
        return rooted.T @ rooted

    def _standardised(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With their correlations."""
        centred = values - self.shares @ values
        deviations = np.sqrt(np.einsum("w,wu,wu->u", self.shares, centred, centred))
        centred /= np.where(deviations > 1e-9 * np.abs(values).max(0), deviations, np.inf)
        return centred, self._covariance(centred) + _RIDGE * np.eye(values.shape[1])

    def components(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors - self.shares @ vectors
        variances, axes = np.linalg.eigh(self._covariance(centred))
        return (centred @ axes[:, variances > 1e-10 * variances[-1]]).astype(np.float32)

    def _towards(self, label: int) -> np.ndarray:
        """[word]: its product with a unit is their covariance."""
        wanted = self.labels == label
        return self.shares * (wanted - self.shares @ wanted)

    def _guesses(self, scores: np.ndarray, label: int) -> Guesses:
        """On the held-out lemmas, at the threshold that gives the best F1 on the others."""
        wanted, held = self.labels == label, self.held_out
        levels, places = np.unique(-scores[~held], return_inverse=True)
        shares = self.shares[~held]
        hits, said = (np.bincount(places, own).cumsum() for own in (shares * wanted[~held], shares))
        best = (hits / (said + hits[-1])).argmax()
        threshold = -np.append(levels, np.inf)[best : best + 2].mean()
        guessed, wanted = scores[held] > threshold, wanted[held]
        sums = (self.weights[held] * own for own in (guessed & wanted, guessed | wanted))
        return Guesses(*(np.bincount(self.lemmas[held], own) for own in sums))

    def of_few(self, basis: Basis, labels: list[int]) -> Iterator[tuple[int, int, Guesses]]:
        """For each label and size."""
        mean = self.shares @ basis
        deviations = np.sqrt((self.shares @ basis**2 - mean**2).clip(min=0))
        for label in labels:
            strengths = np.abs(self._towards(label) @ basis) / deviations.clip(min=1e-12)
            values = basis[:, np.argsort(-strengths, kind="stable")[:_CANDIDATES]]
            values = values if isinstance(values, np.ndarray) else values.toarray()
            values, covariance = self._standardised(values)
            with_label = self._towards(label) @ values
            order = _chosen(covariance, with_label, SIZES[-1])
            for size in SIZES:
                own = order[:size]
                slopes = np.linalg.solve(covariance[np.ix_(own, own)], with_label[own])
                yield label, size, self._guesses(values[:, own] @ slopes, label)

    def of_all(self, vectors: np.ndarray, labels: list[int]) -> Iterator[tuple[int, int, Guesses]]:
        values, covariance = self._standardised(vectors)
        slopes = np.linalg.solve(covariance, (np.stack([*map(self._towards, labels)]) @ values).T)
        for label, scores in zip(labels, (values @ slopes).T, strict=True):
            yield label, vectors.shape[1], self._guesses(scores, label)


def control_rows(
    sample: Lemmas, features: sparse.csr_array, random: sparse.csr_array, vectors: np.ndarray
) -> list[Row]:
    """Each of the three has a row for each of the sample's `controlled` words."""
    lemmas = np.bincount(sample.labels[sample.drawn[sample.held_out]])
    labels, probes = np.flatnonzero(lemmas >= FEWEST_LEMMAS).tolist(), _Probes(sample)
    if not labels:
        return []
    bases: Mapping[str, Basis] = {
        "features": features.tocsc(),
        "neurons": vectors,
        "components": probes.components(vectors),
        "random": random.tocsc(),
    }
    found = {name: probes.of_few(basis, labels) for name, basis in bases.items()}
    found["layer"] = probes.of_all(vectors, labels)
    guesses = {(name, size, label): g for name, own in found.items() for label, size, g in own}
    rows = []
    for (basis, size), keys in grouped(guesses, lambda key: key[:2]).items():
        compared = basis not in ("features", "layer")
        scores = [guesses[key].f1 for key in keys]
        gaps = [
            guesses["features", *key[1:]].less(guesses[key]) if compared else _NO_DIFFERENCE
            for key in keys
        ]
        named = [("all", 1, lemmas[labels].sum(), Estimate.mean(scores), Estimate.mean(gaps))]
        for label, score, gap in zip(labels, scores, gaps, strict=True):
            named.append((sample.names[label], 0, lemmas[label], score, gap))
        rows += [
            {"label": name, "mean": mean, "basis": basis, "k": size}
            | score.columns("f1")
            | gap.columns("difference")
            | {"lemmas": int(count)}
            for name, mean, count, score, gap in named
        ]
    return sorted(rows, key=lambda row: (-row["mean"], row["label"]))
