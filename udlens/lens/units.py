"""Which units tell a target's labels apart: PDI for signed activations, on any layer.

The unit of sampling is the word type. A type enters once, under one of its labels, as the mean of
a fixed number of its occurrences with that label. Shuffling labels among types is then a fair null,
which neither a frequent word's repeats nor the steadier mean of many occurrences can fool.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from udlens._util.errors import require_at_least
from udlens._util.grouping import grouped
from udlens.analysis import pdi
from udlens.embeddings.store import StoredVectors
from udlens.heads import LabelHead, head_for
from udlens.lens.examples import LensExamples
from udlens.lens.scores import Row
from udlens.stats.significance import ALPHA
from udlens.treebank.vocabulary import ABSENT

log = logging.getLogger(__name__)

TOP_WORDS = 8
COLUMNS = "target layer unit pdi excess p_value q_value label side top_words word_types".split()


@dataclass(frozen=True)
class UnitSettings:
    """How units are ranked by PDI. `callbacks.Lens` has the same options, and describes them."""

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


def sample_types(examples: LensExamples, target: str, settings: UnitSettings) -> TypeSample:
    """A type with several labels gets one by lot, in proportion to its uses."""
    head = LabelHead(target)
    values = [value for sentence in examples.sentences for value in head.read(sentence)]
    left_out = set(pdi.EXCLUDED_TAGS if target == "upos" else ())
    # Otherwise the units of Case would mostly be those that find nouns.
    if len(set(values) - {None, ABSENT}) > 1:
        left_out.add(ABSENT)
    places: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    forms = (form for sentence in examples.sentences for form in sentence.forms)
    for word, (form, value) in enumerate(zip(forms, values, strict=True)):
        if value is not None and value not in left_out:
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


def _type_values(cache: StoredVectors, sample: TypeSample) -> Iterator[np.ndarray]:
    """[type, unit] for each layer in the cache."""
    for place, width in enumerate(cache.widths):
        yield cache.tokens.rows(sample.words, place)[..., :width].float().mean(1).numpy()


def _rotated(values: np.ndarray) -> np.ndarray:
    """The same vectors [type, unit] on random axes, with no matrix of unit by unit.

    With values = R'Q', a uniform rotation takes the columns of Q to any orthonormal ones alike.
    """
    triangle = torch.linalg.qr(torch.from_numpy(values).double().t(), mode="r").R
    normal = np.random.default_rng(0).standard_normal((values.shape[1], len(triangle)))
    axes, signs = torch.linalg.qr(torch.from_numpy(normal))
    return ((axes * signs.diagonal().sign()) @ triangle).t().float().numpy()


def _tested(
    layers: Iterable[np.ndarray], sample: TypeSample, settings: UnitSettings
) -> dict[str, np.ndarray]:
    """Figures for the units of all layers in turn, which share one false discovery rate."""
    from scipy.stats import false_discovery_control

    binned = np.hstack([pdi.quantile_bins(values, settings.bins) for values in layers])
    scores, nulls, p_values = pdi.against_shared_null(binned, sample.labels, settings.permutations)
    return {
        "pdi": scores,
        "excess": scores - nulls,
        "p_value": p_values,
        "q_value": false_discovery_control(p_values),
    }


def _drivers(values: np.ndarray, sample: TypeSample) -> list[Row]:
    """For each unit, the label that stands out most, on which side, and that side's last words."""
    names, ids, sizes = np.unique(sample.labels, return_inverse=True, return_counts=True)
    centred = values - values.mean(0)
    sums = np.stack([centred[ids == label].sum(0) for label in range(len(names))])
    errors = sums / np.sqrt(sizes * (1 - sizes / len(ids)))[:, None]
    labels = np.abs(errors).argmax(0)
    signs = np.where(errors[labels, np.arange(len(labels))] < 0, -1, 1)
    extremes = np.argsort(-signs * centred, axis=0, kind="stable")[:TOP_WORDS].T
    return [
        {
            "label": str(names[label]),
            "side": "high" if sign > 0 else "low",
            "top_words": " ".join(sample.forms[i] for i in words),
        }
        for label, sign, words in zip(labels, signs, extremes, strict=True)
    ]


def unit_rows(
    train: LensExamples, layers: list[int], target: str, settings: UnitSettings
) -> list[Row]:
    """A row for every unit, highest excess first. The tree is no label, and has none.

    The false discovery rate is controlled over all layers together.
    """
    if not isinstance(head_for(target), LabelHead):
        return []
    sample = sample_types(train, target, settings)
    if len(sample.forms) < pdi.MIN_TYPES or len(set(sample.labels)) < 2:
        log.warning(
            "PDI of %s is skipped: %d word types with %d labels qualify, and it needs %d types "
            "with 2 labels. Use more words, or fewer occurrences.",
            target,
            len(sample.forms),
            len(set(sample.labels)),
            pdi.MIN_TYPES,
        )
        return []
    units = [
        (layer, unit, drivers)
        for layer, values in zip(layers, _type_values(train.trained, sample), strict=True)
        for unit, drivers in enumerate(_drivers(values, sample))
    ]
    columns = _tested(_type_values(train.trained, sample), sample, settings)
    rows: list[Row] = []
    for i in np.argsort(-columns["excess"], kind="stable"):
        layer, unit, drivers = units[i]
        figures = {name: float(values[i]) for name, values in columns.items()}
        where: Row = {"target": target, "layer": layer, "unit": unit}
        rows.append({**where, **figures, **drivers, "word_types": len(sample.forms)})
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
        sample = sample_types(train, target, settings)
        found = Counter(unit["layer"] for unit in own if float(unit["q_value"]) <= ALPHA)
        counts = {"units": widths, "significant": [found[layer] for layer in layers]}
        others = {"rotated": map(_rotated, _type_values(train.trained, sample))}
        controls = {"control": _type_values(train.control, sample)} if train.control else {}
        for name, values in {**others, **controls}.items():
            passed = _tested(values, sample, settings)["q_value"] <= ALPHA
            by_layer = np.split(passed, np.cumsum(widths)[:-1])
            counts[f"significant_{name}"] = [int(part.sum()) for part in by_layer]
        for place, layer in enumerate(layers):
            figures = {name: values[place] for name, values in counts.items()}
            rows.append({"target": target, "layer": layer, **figures})
    return rows
