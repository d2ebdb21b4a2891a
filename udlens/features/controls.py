"""Whether k features tell a label better than k units of any other basis.

Every basis is treated alike. On the ranking lemmas, units are chosen one by one for a least-squares
probe of one label against the rest, and so is its threshold. It is scored on the held-out lemmas.
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import TypeAlias

import numpy as np
from scipy import sparse

from udlens._util.devices import CPU, at_once
from udlens._util.tables import Row
from udlens.features.lemmas import Lemmas
from udlens.features.reading import Read
from udlens.stats.f1 import Estimate, Guesses, mean_f1

SIZES = (1, 4, 16, 64)
#: A label needs so many held-out lemmas.
FEWEST_LEMMAS = 3

#: Units are chosen among so many of those that correlate best with the label.
_CANDIDATES = 256
#: Added to each unit's variance while they are chosen, as a share of it.
_RIDGE = 1e-3
_NO_DIFFERENCE = Estimate(math.nan, math.nan, math.nan)

#: [word, unit].
Basis: TypeAlias = np.ndarray | sparse.csc_array


def _chosen(covariance: np.ndarray, with_label: np.ndarray, most: int) -> list[int]:
    """Each is the unit that explains most of what the earlier ones have left."""
    left = covariance + _RIDGE * np.eye(len(covariance))
    with_label, chosen = with_label.copy(), list[int]()
    for _ in range(min(most, len(left))):
        gains = with_label**2 / left.diagonal().clip(min=_RIDGE / 2)
        gains[chosen] = -1
        chosen.append(unit := int(gains.argmax()))
        slopes = left[unit] / left[unit, unit]
        with_label -= slopes * with_label[unit]
        left -= np.outer(slopes, left[unit])
    return chosen


class _Probes:
    """Arrays with a row for each word stay in float32, since a layer may be wide."""

    def __init__(self, sample: Lemmas) -> None:
        some = sample.controlled
        self.labels, self.weights = sample.labels[some], sample.weights(some)
        self.held_out, self.ranking = sample.held_out[sample.lemmas[some]], len(sample.ranking)
        self.held_lemmas = np.unique(sample.lemmas[some][self.held_out], return_inverse=True)[1]
        #: [word]: 0 for those that are held out. They sum to 1.
        self.shares = self.weights * ~self.held_out / self.ranking

    def mean(self, basis: Basis) -> np.ndarray:
        return self.shares.astype(np.float32) @ basis

    def _covariance(self, values: np.ndarray) -> np.ndarray:
        words, size = np.flatnonzero(~self.held_out), at_once(32 * values.shape[1], CPU)
        parts = np.split(words, range(size, len(words), size))
        mean = sum(self.shares[own] @ values[own] for own in parts)
        rooted = ((values[own] - mean) * np.sqrt(self.shares[own, None]) for own in parts)
        return reduce(np.add, (own.T @ own for own in rooted))

    def _correlations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the factors that standardise the units, which are 0 for a constant one."""
        covariance = self._covariance(values)
        deviations = np.sqrt(covariance.diagonal())
        scales = 1 / np.where(deviations > 1e-9 * np.abs(self.mean(values)), deviations, np.inf)
        return covariance * scales * scales[:, None], scales

    def components(self, centred: np.ndarray) -> np.ndarray:
        variances, axes = np.linalg.eigh(self._covariance(centred))
        return centred @ axes[:, variances > 1e-10 * variances[-1]].astype(np.float32)

    def _towards(self, label: int) -> np.ndarray:
        """[word]: its product with a unit is their covariance."""
        wanted = self.labels == label
        return (self.shares * (wanted - self.shares @ wanted)).astype(np.float32)

    def _slopes(self, correlations: np.ndarray, with_labels: np.ndarray) -> np.ndarray:
        """The ridge is the units for each lemma, or a probe with about as many would fit noise."""
        units = len(correlations)
        return np.linalg.solve(correlations + np.eye(units) * units / self.ranking, with_labels)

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
        return Guesses(*(np.bincount(self.held_lemmas, own) for own in sums))

    def of_few(self, basis: Basis, labels: list[int]) -> Iterator[tuple[int, int, Guesses]]:
        """For each label and size."""
        deviations = np.sqrt((self.mean(basis**2) - self.mean(basis) ** 2).clip(min=0))
        for label in labels:
            strengths = np.abs(self._towards(label) @ basis) / deviations.clip(min=1e-12)
            values = basis[:, np.argsort(-strengths, kind="stable")[:_CANDIDATES]]
            values = values if isinstance(values, np.ndarray) else values.toarray()
            correlations, scales = self._correlations(values)
            with_label = self._towards(label) @ values * scales
            order = _chosen(correlations, with_label, SIZES[-1])
            for size in SIZES:
                own = order[:size]
                slopes = self._slopes(correlations[np.ix_(own, own)], with_label[own])
                yield label, size, self._guesses(values[:, own] @ (slopes * scales[own]), label)

    def of_all(self, vectors: np.ndarray, labels: list[int]) -> Iterator[tuple[int, int, Guesses]]:
        correlations, scales = self._correlations(vectors)
        with_labels = np.stack([*map(self._towards, labels)]) @ vectors * scales
        slopes = (self._slopes(correlations, with_labels.T).T * scales).astype(np.float32)
        for label, scores in zip(labels, slopes @ vectors.T, strict=True):
            yield label, vectors.shape[1], self._guesses(scores, label)


def control_rows(sample: Lemmas, read: Read) -> list[Row]:
    lemmas = np.bincount(sample.labels[sample.drawn[sample.held_out]])
    labels, probes = np.flatnonzero(lemmas >= FEWEST_LEMMAS).tolist(), _Probes(sample)
    if not labels:
        return []
    words = sample.words[sample.controlled]
    vectors = read.vectors[read.rows[words]]
    vectors -= probes.mean(vectors)
    found = {  # one basis at a time is in memory
        "features": [*probes.of_few(read.features[words].tocsc(), labels)],
        "neurons": [*probes.of_few(vectors, labels)],
        "components": [*probes.of_few(probes.components(vectors), labels)],
        "random": [*probes.of_few(read.random[read.rows[words]].tocsc(), labels)],
        "layer": [*probes.of_all(vectors, labels)],
    }
    guesses = {(name, size, label): g for name, own in found.items() for label, size, g in own}
    rows, probed = [], dict.fromkeys(key[:2] for key in guesses)
    groups = [("all", 1, labels), *((sample.names[label], 0, [label]) for label in labels)]
    for (basis, size), (name, mean, some) in product(probed, groups):
        own, gap = [guesses[basis, size, label] for label in some], _NO_DIFFERENCE
        if basis not in ("features", "layer"):
            gap = mean_f1([guesses["features", size, label] for label in some], own)
        row = {"label": name, "mean": mean, "basis": basis, "k": size} | mean_f1(own).columns("f1")
        rows.append(row | gap.columns("difference") | {"lemmas": int(lemmas[some].sum())})
    return sorted(rows, key=lambda row: (-row["mean"], row["label"]))
