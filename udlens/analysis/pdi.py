"""The POS-discrimination index of a network's units, with its permutation null."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from udlens._util.compiled import kernel
from udlens._util.errors import UdlensError
from udlens.stats.significance import ALPHA
from udlens.treebank.sentence import UPOS, Sentence
from udlens.treebank.vocabulary import ABSENT, normalise_form

Measure = Literal["avg_abs", "max_abs_diff"]

RANGES = {"avg_abs": 1.0, "max_abs_diff": 2.0}
EXCLUDED_TAGS = ("INTJ", "NUM", "PROPN", "PUNCT", "SYM", "X")
MIN_TYPES = 30
_DRAWS_A_UNIT = 100
_TILTS = np.outer([1, -1], np.geomspace(0.05, 150, 32)).ravel()


def word_types(
    sentences: Iterable[Sentence],
    min_count: int = 8,
    min_share: float = 0.6,
    excluded: Collection[str] = EXCLUDED_TAGS,
    min_length: int = 1,
) -> dict[str, str]:
    """The frequent forms that mostly have one UPOS, as the tagger spells them, with that UPOS."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for sentence in sentences:
        for form, tag in zip(sentence.forms, sentence.column(UPOS), strict=True):
            if tag != ABSENT:
                counts[normalise_form(form)][tag] += 1
    types = {}
    for form, tags in sorted(counts.items()):
        tag, count = tags.most_common(1)[0]
        frequent = tags.total() >= min_count and count / tags.total() >= min_share
        if frequent and tag not in excluded and len(form) >= min_length:
            types[form] = tag
    return types


def base_measure(activations: Sequence[np.ndarray], measure: Measure) -> np.ndarray:
    """[type, unit], from each type's activations [character, unit]."""
    if measure == "avg_abs":
        return np.stack([np.abs(a).mean(0) for a in activations])
    if min(map(len, activations)) < 2:
        raise UdlensError("max_abs_diff needs words of two or more characters")
    return np.stack([np.abs(np.diff(a, axis=0)).max(0) for a in activations])


def to_bins(values: np.ndarray, measure: Measure, bins: int = 16) -> np.ndarray:
    """Equal bins over the range that an LSTM's `measure` can have."""
    outside = ~((values >= 0) & (values <= RANGES[measure]))
    if outside.any():
        raise UdlensError(
            f"{measure} lies from 0 to {RANGES[measure]:g} in an LSTM, and {outside.sum()} values "
            f"do not, such as {values[outside][0]:g}; bin other activations with quantile_bins"
        )
    return np.minimum((values / RANGES[measure] * bins).astype(np.int64), bins - 1)


def quantile_bins(values: np.ndarray, bins: int = 16) -> np.ndarray:
    """[type, unit]: bins of equal size for values of any sign and scale. Ties share a bin."""
    from scipy.stats import rankdata

    if np.isnan(values).any():
        raise UdlensError("some activations are NaN; leave those word types out")
    middles = rankdata(values, axis=0) - 0.5
    return (middles * bins / len(values)).astype(np.min_scalar_type(bins))


@dataclass(frozen=True)
class Discrimination:
    """Each unit's PDI in nats, and its PDI under shuffled tags. Forward units come first."""

    pdi: np.ndarray  # [unit]
    null: np.ndarray  # [permutation, unit]
    forward_units: int

    @property
    def mass(self) -> float:
        return float(self.pdi.sum())

    @property
    def mass_null(self) -> float:
        return float(self.null.sum(1).mean())

    @property
    def mass_excess(self) -> float:
        return self.mass - self.mass_null

    @property
    def excess(self) -> np.ndarray:
        return self.pdi - self.null.mean(0)

    @property
    def p_values(self) -> np.ndarray:
        return (1 + (self.null >= self.pdi - 1e-12).sum(0)) / (1 + len(self.null))

    @property
    def q_values(self) -> np.ndarray:
        """Benjamini-Hochberg: units below q give a false discovery rate of at most q."""
        from scipy.stats import false_discovery_control

        return false_discovery_control(self.p_values)

    def forwardness(self, scores: np.ndarray | None = None) -> float:
        """The share of forward units in the head of `scores` (default: PDI); NaN if it is empty."""
        units = head(self.pdi if scores is None else scores)
        return float((units < self.forward_units).mean()) if len(units) else float("nan")


def head(scores: np.ndarray) -> np.ndarray:
    """The highest units whose running sum stays within half of the total."""
    order = np.argsort(-scores, kind="stable")
    return order[(np.cumsum(scores[order]) <= scores.sum() / 2) & (scores[order] > 0)]


def discriminate(
    binned: np.ndarray,
    tags: Sequence[str],
    forward_units: int,
    permutations: int = 5000,
    seed: int = 0,
) -> Discrimination:
    """Mutual information between each unit's bin [type, unit] and the types' tags."""
    ids = np.unique(np.asarray(tags), return_inverse=True)[1].astype(np.int32)
    shuffled = np.random.default_rng(seed).permuted(np.tile(ids, (permutations, 1)), axis=1)
    information = _mutual_information(
        np.ascontiguousarray(binned.T, dtype=np.int32), np.vstack([ids, shuffled])
    )
    return Discrimination(information[0], information[1:], forward_units)


def against_shared_null(
    binned: np.ndarray, tags: Sequence[str], permutations: int = 5000, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each unit's PDI, its mean under shuffled tags, and its p-value, for very many units.

    The null depends only on the sizes of a unit's bins, which under `quantile_bins` most units
    share. So they share one null, large enough that a lone unit among them can be significant.
    """
    rng = np.random.default_rng(seed)
    ids = np.unique(np.asarray(tags), return_inverse=True)[1].astype(np.int32)
    shuffled = rng.permuted(np.tile(ids, (permutations, 1)), axis=1)
    scores, means, p_values = np.empty((3, binned.shape[1]))
    alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for unit, bins in enumerate(binned.T):
        scores[unit] = _mutual_information(bins.astype(np.int32)[None], ids[None])[0, 0]
        alike[tuple(sorted(np.unique(bins, return_counts=True)[1]))].append(unit)
    for units in alike.values():
        copies = math.ceil(_DRAWS_A_UNIT * len(units) / permutations)
        stand_ins = np.tile(binned[:, units[0]].astype(np.int32), (copies, 1))
        null = np.sort(_mutual_information(rng.permuted(stand_ins, axis=1), shuffled), axis=None)
        as_high = len(null) - np.searchsorted(null, scores[units] - 1e-12)
        means[units], p_values[units] = null.mean(), (1 + as_high) / (1 + len(null))
    return scores, means, p_values


def marked_tags(binned: np.ndarray, tags: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each unit, the tag whose types lie highest (1) or lowest (-1) in its bins, and that side.

    Tags are weighed by Chernoff's bound on the chance that as many random types lie as far out,
    which holds for a rare tag and a sparse unit too. The side is 0 if no tag is beyond chance.
    """
    names, ids, sizes = np.unique(np.asarray(tags), return_inverse=True, return_counts=True)
    bins = np.arange(int(binned.max(initial=0)) + 1)
    tilts = _TILTS / len(bins)
    shares = np.stack([(binned == each).mean(0) for each in bins], axis=1)
    cumulants = np.log(shares @ np.exp(np.outer(bins, tilts)))
    sums = np.stack([binned[ids == tag].sum(0) for tag in range(len(names))], axis=1)
    # [unit, tag, tilt]: minus the logarithm of the bound.
    evidence = sums[..., None] * tilts - sizes[:, None] * cumulants[:, None]
    evidence = evidence.reshape(len(sums), len(names) * len(tilts))
    tag, tilt = np.divmod(evidence.argmax(1), len(tilts))
    shown = evidence.max(1) >= np.log(2 * len(names) / ALPHA)
    return names[tag], np.where(shown, np.sign(tilts[tilt]), 0).astype(int)


@kernel()
def _mutual_information(units: np.ndarray, labelings: np.ndarray) -> np.ndarray:
    """[labeling, unit]. The labelings are permutations of one another, so the margins are fixed.

    With a call of scikit-learn's `mutual_info_score` for each, a null would take minutes.
    """
    n, tag_count = units.shape[1], labelings[0].max() + 1
    n_log_n = np.arange(n + 1) * np.log(np.maximum(np.arange(n + 1), 1))
    result = np.empty((len(labelings), len(units)))
    joint = np.zeros((units.max() + 1) * tag_count, np.int32)
    for u, bins in enumerate(units):
        margins = (
            n_log_n[n] - n_log_n[np.bincount(bins)].sum() - n_log_n[np.bincount(labelings[0])].sum()
        )
        cells = bins * tag_count
        for p, tags in enumerate(labelings):
            joint[:] = 0
            for i in range(n):
                joint[np.uint32(cells[i] + tags[i])] += 1
            total = margins
            for count in joint:
                total += n_log_n[np.uint32(count)]
            result[p, u] = max(total / n, 0.0)
    return result


def on_equal_types(
    binned: np.ndarray, tags: Sequence[str], size: int, draws: int = 200, seed: int = 0
) -> tuple[float, float]:
    """Mean mass and mean excess over random draws of `size` types, for comparing languages."""
    rng, labels = np.random.default_rng(seed), np.asarray(tags)
    subsets = (rng.choice(len(labels), size, replace=False) for _ in range(draws))
    results = [
        discriminate(binned[s], labels[s].tolist(), 0, permutations=10, seed=i)
        for i, s in enumerate(subsets)
    ]
    masses, excesses = [r.mass for r in results], [r.mass_excess for r in results]
    return float(np.mean(masses)), float(np.mean(excesses))


def pairwise(
    values: np.ndarray, tags: Sequence[str], first: str, second: str, seed: int = 0
) -> np.ndarray:
    """PPDI: each unit's mean base measure on one tag minus that on another, on equal samples."""
    groups = [np.flatnonzero(np.asarray(tags) == tag) for tag in (first, second)]
    size, rng = min(map(len, groups)), np.random.default_rng(seed)
    if not size:
        raise UdlensError(f"no qualifying word type is {second if len(groups[0]) else first}")
    one, other = (values[rng.choice(group, size, replace=False)].mean(0) for group in groups)
    return one - other
