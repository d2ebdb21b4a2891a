"""The POS-discrimination index of a network's units, with its permutation null.

Values and bins may be arrays or tensors. The work on a tensor is done on its device.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.errors import UdlensError
from udlens._util.transfers import to_device
from udlens.analysis.counting import Labelings, bin_sizes, by_blocks, equal_bins
from udlens.analysis.shared_null import against_kind
from udlens.stats.significance import ALPHA
from udlens.treebank.sentence import UPOS, Sentence
from udlens.treebank.vocabulary import ABSENT, normalise_form

Measure = Literal["avg_abs", "max_abs_diff"]
_Values = TypeVar("_Values", np.ndarray, Tensor)

RANGES = {"avg_abs": 1.0, "max_abs_diff": 2.0}
EXCLUDED_TAGS = ("INTJ", "NUM", "PROPN", "PUNCT", "SYM", "X")
MIN_TYPES = 30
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


def _by_unit(values: np.ndarray | Tensor) -> Tensor:
    """[unit, type], from [type, unit]."""
    given = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    return given.reshape(len(given), -1).T


def _numbered(tags: Sequence[str]) -> np.ndarray:
    return np.unique(np.asarray(tags), return_inverse=True)[1].astype(np.int32)


def quantile_bins(values: _Values, bins: int = 16) -> _Values:
    """[type, unit]: bins of equal size for values of any sign and scale. Ties share a bin."""
    units = _by_unit(values)
    if units.isnan().any():
        raise UdlensError("some activations are NaN; leave those word types out")
    units = units if units.dtype == torch.float32 else units.double()
    binned = equal_bins(units, bins).T.reshape(values.shape)
    return binned if isinstance(values, Tensor) else binned.numpy()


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


def _with_shuffles(
    units: Tensor, bins: int, ids: np.ndarray, permutations: int, seed: int
) -> Tensor:
    """[labeling, unit]: the PDI under the true tags, and then under each shuffle."""
    shuffled = np.random.default_rng(seed).permuted(np.tile(ids, (permutations, 1)), axis=1)
    return Labelings(np.vstack([ids, shuffled]), units.device).information(units, bins)


def discriminate(
    binned: np.ndarray | Tensor,
    tags: Sequence[str],
    forward_units: int,
    permutations: int = 5000,
    seed: int = 0,
) -> Discrimination:
    """Mutual information between each unit's bin [type, unit] and the types' tags."""
    units, bins = _by_unit(binned), int(binned.max()) + 1
    information = _with_shuffles(units, bins, _numbered(tags), permutations, seed).cpu().numpy()
    return Discrimination(information[0], information[1:], forward_units)


def against_shared_null(
    binned: np.ndarray | Tensor, tags: Sequence[str], permutations: int = 5000, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each unit's PDI, its mean under shuffled tags, and its p-value, for very many units.

    The null depends only on the sizes of a unit's bins, which under `quantile_bins` most units
    share. So they share one null, large enough that a lone unit among them can be significant.
    """
    rng, ids = np.random.default_rng(seed), _numbered(tags)
    units, bins = _by_unit(binned), int(binned.max()) + 1
    given = Labelings(ids[None], units.device)
    shuffled = Labelings(rng.permuted(np.tile(ids, (permutations, 1)), axis=1), units.device)
    scores = torch.cat([given.information(own, bins)[0] for own in by_blocks(units, 4 * len(ids))])
    means, p_values = against_kind(units, scores, bins, shuffled, rng)
    return scores.cpu().numpy(), means, p_values


def marked_tags(binned: np.ndarray | Tensor, tags: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each unit, the tag whose types lie highest (1) or lowest (-1) in its bins, and that side.

    Tags are weighed by Chernoff's bound on the chance that as many random types lie as far out,
    which holds for a rare tag and a sparse unit too. The side is 0 if no tag is beyond chance.
    """
    names, ids = np.unique(np.asarray(tags), return_inverse=True)
    if not binned.shape[1]:
        return names[:0], np.zeros(0, int)
    units, bins = _by_unit(binned), int(binned.max()) + 1
    members, tilts, powers = (
        to_device(own, units.device)
        for own in (
            np.eye(len(names))[ids],
            _TILTS / bins,
            np.exp(np.outer(range(bins), _TILTS / bins)),
        )
    )
    found = []
    for block in by_blocks(units, 8 * len(ids) + 24 * len(names) * len(tilts)):
        cumulants = (bin_sizes(block, bins).double() / len(ids) @ powers).log()
        sums = block.double() @ members
        # [unit, tag, tilt]: minus the logarithm of the bound.
        evidence = sums[..., None] * tilts - members.sum(0)[:, None] * cumulants[:, None]
        most, place = evidence.flatten(1).max(1)
        found.append(torch.stack([place, most >= float(np.log(2 * len(names) / ALPHA))]))
    places, shown = torch.cat(found, dim=1).cpu().numpy()
    tag, tilt = np.divmod(places, len(tilts))
    return names[tag], (shown * np.sign(_TILTS[tilt])).astype(int)


def on_equal_types(
    binned: np.ndarray | Tensor, tags: Sequence[str], size: int, draws: int = 200, seed: int = 0
) -> tuple[float, float]:
    """Mean mass and mean excess over random draws of `size` types, for comparing languages."""
    rng, ids = np.random.default_rng(seed), _numbered(tags)
    units, bins, masses = _by_unit(binned), int(binned.max()) + 1, []
    for draw in range(draws):
        types = rng.choice(len(ids), size, replace=False)
        some = units.index_select(1, to_device(types, units.device))
        masses.append(_with_shuffles(some, bins, ids[types], 10, draw).sum(1))
    mass, *nulls = torch.stack(masses).mean(0).tolist()
    return mass, mass - float(np.mean(nulls))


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
