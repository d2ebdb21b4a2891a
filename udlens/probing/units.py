"""Which units tell a target's labels apart: PDI for signed activations, on any layer.

The unit of sampling is the word type. A type enters once, under one of its labels, as the mean of
a fixed number of its occurrences with that label. Shuffling labels among types is then a fair null,
which neither a frequent word's repeats nor the steadier mean of many occurrences can fool.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat

import numpy as np
import torch
from torch import Tensor

from udlens._util.errors import require_at_least
from udlens._util.tables import Row, grouped
from udlens._util.transfers import to_device
from udlens.analysis import pdi
from udlens.analysis.counting import equal_bins
from udlens.heads import LabelHead, head_for
from udlens.probing.examples import LensExamples
from udlens.stats.significance import ALPHA
from udlens.store.vectors import StoredVectors
from udlens.treebank.sentence import Sentence
from udlens.treebank.vocabulary import ABSENT

log = logging.getLogger(__name__)

TOP_WORDS = 8
COLUMNS = "target layer unit pdi excess p_value q_value label side top_words word_types".split()
_BLANK = math.nan  # An empty cell, in a file as in a DataFrame.


@dataclass(frozen=True)
class UnitSettings:
    """How units are ranked by PDI.

    Args:
        occurrences: A word type's value is the mean of this many of its occurrences.
        max_types: The most word types to draw.
        bins: Of equal size, for each unit.
        permutations: The fewest shuffles of the labels behind a unit's p-value.
    """

    occurrences: int = 3
    max_types: int = 2000
    bins: int = 16
    permutations: int = 5000

    def __post_init__(self) -> None:
        require_at_least(1, occurrences=self.occurrences, permutations=self.permutations)
        require_at_least(2, bins=self.bins)
        require_at_least(pdi.MIN_TYPES, max_types=self.max_types)


@dataclass
class TypeSample:
    forms: list[str]
    labels: list[str]
    words: np.ndarray  # [type, occurrence]: places among all words

    @property
    def suffices(self) -> bool:
        return len(self.forms) >= pdi.MIN_TYPES and len(set(self.labels)) > 1


def ranked_labels(sentences: Sequence[Sentence], target: str) -> list[str | None]:
    """Each word's label, or None if the word has no part in ranking units."""
    head = LabelHead(target)
    values = [value for sentence in sentences for value in head.read(sentence)]
    # Otherwise the units of Case would mostly be those that find nouns.
    left_out = {ABSENT} if len(set(values) - {None, ABSENT}) > 1 else set()
    return [None if value in left_out else value for value in values]


def sample_types(sentences: Sequence[Sentence], target: str, settings: UnitSettings) -> TypeSample:
    """A type with several labels gets one by lot, in proportion to its uses."""
    values = ranked_labels(sentences, target)
    places: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    forms = (form for sentence in sentences for form in sentence.forms)
    for word, (form, value) in enumerate(zip(forms, values, strict=True)):
        if value is not None:
            places[form][value].append(word)
    rng, chosen = np.random.default_rng(0), []
    for form, by_label in places.items():
        uses = {k: len(v) for k, v in by_label.items() if len(v) >= settings.occurrences}
        if uses:
            shares = np.array(list(uses.values())) / sum(uses.values())
            label = list(uses)[rng.choice(len(uses), p=shares)]
            words = rng.choice(by_label[label], settings.occurrences, replace=False)
            chosen.append((form, label, words))
    kept = [chosen[i] for i in sorted(rng.permutation(len(chosen))[: settings.max_types])]
    return TypeSample([t[0] for t in kept], [t[1] for t in kept], np.array([t[2] for t in kept]))


def _type_values(cache: StoredVectors, sample: TypeSample) -> Iterator[Tensor]:
    """[type, unit] for each layer in the cache, on its device."""
    for place, width in enumerate(cache.widths):
        yield cache.tokens.rows(sample.words, place)[..., :width].float().mean(1)


def _rotated(layers: Iterable[Tensor]) -> Iterator[Tensor]:
    """The same vectors [type, unit] on random axes, with no matrix of unit by unit.

    With values = R'Q', a uniform rotation takes the columns of Q to any orthonormal ones alike.
    """
    for shape, alike in groupby(layers, lambda values: values.shape):
        axes = None
        for values in alike:
            if axes is None:
                normal = np.random.default_rng(0).standard_normal((shape[1], min(shape)))
                axes, signs = torch.linalg.qr(to_device(normal, values.device))
                axes *= signs.diagonal().sign()
            yield (axes @ torch.linalg.qr(values.double().t(), mode="r").R).t().float()


def _binned(layers: Iterable[Tensor], settings: UnitSettings) -> Tensor:
    """[type, unit], with the units of all layers in turn. Stored vectors hold no NaN."""
    return torch.cat([equal_bins(values.T, settings.bins) for values in layers]).T


def _tested(binned: Tensor, sample: TypeSample, settings: UnitSettings) -> dict[str, np.ndarray]:
    """Figures for the units of all layers, which share one false discovery rate."""
    from scipy.stats import false_discovery_control

    scores, nulls, p_values = pdi.against_shared_null(binned, sample.labels, settings.permutations)
    return {
        "pdi": scores,
        "excess": scores - nulls,
        "p_value": p_values,
        "q_value": false_discovery_control(p_values),
    }


def _significant(figures: dict[str, np.ndarray], widths: Sequence[int]) -> list[np.ndarray]:
    """For each layer, which of its units beat chance."""
    return np.split(figures["q_value"] <= ALPHA, np.cumsum(widths)[:-1])


def _top_words(units: Tensor, sides: np.ndarray, forms: Sequence[str]) -> list[str | float]:
    """The types furthest out on one side of each unit's mean, but none on which it is silent."""
    beyond = (units - units.mean(1, keepdim=True)) * to_device(sides[:, None], units.device)
    # The bits of positive floats have their order. Of equal values, the first type comes first.
    keys = beyond.clamp_(min=0).abs_().view(torch.int32).long().mul_(len(forms))
    furthest = keys.sub_(torch.arange(len(forms), device=units.device)).topk(TOP_WORDS).indices
    shown = (beyond.gather(1, furthest) > 0) & (units.gather(1, furthest) != 0)
    words = np.array([*forms, ""], object)[furthest.where(shown, -1).cpu().numpy()]
    return [" ".join(filter(None, own)) or _BLANK for own in words.tolist()]


def _marks(
    values: Tensor, binned: Tensor, significant: np.ndarray, sample: TypeSample
) -> np.ndarray:
    """[label, side or top words; unit]: what each unit of a layer marks, if the data show it."""
    marks, units = np.full((3, len(significant)), _BLANK, object), np.flatnonzero(significant)
    tested = binned.T.index_select(0, to_device(units, binned.device)).T
    labels, sides = pdi.marked_tags(tested, sample.labels)
    units, labels, sides = (own[sides != 0] for own in (units, labels, sides))
    marking = values.T.index_select(0, to_device(units, values.device))
    marks[0, units], marks[1, units] = labels, np.where(sides > 0, "high", "low")
    marks[2, units] = np.array(_top_words(marking, sides, sample.forms), object)
    return marks


def unit_rows(
    train: LensExamples, layers: list[int], target: str, settings: UnitSettings
) -> list[Row]:
    """A row for every unit, highest excess first. The tree is no label, and has none.

    The false discovery rate is controlled over all layers together.
    """
    if not isinstance(head_for(target), LabelHead):
        return []
    sample = sample_types(train.sentences, target, settings)
    if not sample.suffices:
        log.warning(
            "PDI of %s is skipped: %d word types with %d labels qualify, and it needs %d types "
            "with 2 labels. Use more words, or fewer occurrences.",
            target,
            len(sample.forms),
            len(set(sample.labels)),
            pdi.MIN_TYPES,
        )
        return []
    log.info("Ranking the units for %s", target)
    cache, widths = train.trained, train.trained.widths
    binned = _binned(_type_values(cache, sample), settings)
    figures = _tested(binned, sample, settings)
    by_layer = _type_values(cache, sample), binned.split(widths, 1), _significant(figures, widths)
    marks = np.hstack([_marks(*own, sample) for own in zip(*by_layer, strict=True)])
    where = np.repeat(layers, widths), np.concatenate([*map(np.arange, widths)])
    order = np.argsort(-figures["excess"], kind="stable")
    columns = [own[order].tolist() for own in (*where, *figures.values(), *marks)]
    cells = zip(repeat(target), *columns, repeat(len(sample.forms)))
    return [dict(zip(COLUMNS, own, strict=True)) for own in cells]


def chosen_unit_rows(values: Tensor, sample: TypeSample, settings: UnitSettings) -> list[Row]:
    """A row for each of some units [type, unit], which were chosen on other grounds than PDI.

    The false discovery rate is controlled over these alone. Each has top words, from the side of
    zero on which it is more active, since those are the words on which it has an effect.
    """
    binned = _binned([values], settings)
    figures = _tested(binned, sample, settings)
    labels, sides = pdi.marked_tags(binned, sample.labels)
    active = np.where((values**3).sum(0).cpu().numpy() < 0, -1, 1)
    if len(names := sorted({*sample.labels})) == 2:  # to be low on one is to be high on the other
        labels = np.where(sides == active, labels, np.where(labels == names[0], *names[::-1]))
        # Bins may tell one story and the peaks another, as where only plural verbs set it off.
        peaks = np.argsort(-values.cpu().numpy() * active, axis=0, kind="stable")[:TOP_WORDS]
        borne_out = (np.array(sample.labels)[peaks] == labels).mean(0) >= 0.5
        sides = np.abs(sides) * active * borne_out
    rows = []
    for unit, words in enumerate(_top_words(values.T, active, sample.forms)):
        row: Row = {name: float(figures[name][unit]) for name in ("pdi", "excess", "q_value")}
        if row["q_value"] <= ALPHA and sides[unit]:
            row |= {"label": str(labels[unit]), "side": "high" if sides[unit] > 0 else "low"}
        rows.append(row | ({"top_words": words} if isinstance(words, str) else {}))
    return rows


def count_rows(
    train: LensExamples, layers: list[int], units: Sequence[Row], settings: UnitSettings
) -> list[Row]:
    """For each target of `units` and each layer, how many units are significant.

    Beside that stand the counts on random axes and in the untrained model. Only where the layer's
    own count differs from the first do its axes mean more than any others.
    """
    rows: list[Row] = []
    widths = train.trained.widths
    for target, own in grouped(units, lambda unit: str(unit["target"])).items():
        sample = sample_types(train.sentences, target, settings)
        found = Counter(unit["layer"] for unit in own if float(unit["q_value"]) <= ALPHA)
        counts = {"units": widths, "significant": [found[layer] for layer in layers]}
        others = {"rotated": _rotated(_type_values(train.trained, sample))}
        controls = {"control": _type_values(train.control, sample)} if train.control else {}
        for name, values in {**others, **controls}.items():
            by_layer = _significant(_tested(_binned(values, settings), sample, settings), widths)
            counts[f"significant_{name}"] = [int(part.sum()) for part in by_layer]
        for place, layer in enumerate(layers):
            figures = {name: values[place] for name, values in counts.items()}
            rows.append({"target": target, "layer": layer, **figures})
    return rows
