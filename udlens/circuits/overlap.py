"""How much of one experiment's circuit serves another.

Nearly every circuit has the same few feed-forward blocks, and its heads in the same layers, so any
circuit beats nodes that are drawn from the whole model. Chance here is a set with the circuit's own
feed-forward blocks, and as many heads of each layer. What beats that is the choice of heads.
"""

from functools import reduce

import numpy as np

from udlens._util.tables import Row
from udlens.circuits.levels import Level
from udlens.circuits.patching import EVERYTHING, NOTHING, Patch, Patcher
from udlens.probing.ablation import against_random
from udlens.stats.spans import Span


def _heads_by_layer(level: Level) -> list[np.ndarray]:
    heads, layers = level.labels["kind"] == "head", level.labels["layer"]
    return [np.flatnonzero(heads & (layers == layer)) for layer in np.unique(layers)]


def _alike(level: Level, circuit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    drawn = np.arange(len(level))
    for heads in _heads_by_layer(level):
        drawn[heads] = rng.permutation(heads)
    return drawn[circuit]


def transfer_columns(patcher: Patcher, circuit: np.ndarray, random_sets: int) -> Row:
    """A circuit's faithfulness on the patcher's pairs, beside chance."""
    rng = np.random.default_rng(patcher.seed)
    sets = [circuit, *(_alike(patcher.level, circuit, rng) for _ in range(random_sets))]
    full, empty, *kept, _ = patcher.margins([NOTHING, EVERYTHING, *(Patch(s, True) for s in sets)])
    span = Span(full, empty, patcher.contrasts.clusters)
    heads = int((patcher.level.labels["kind"][circuit] == "head").sum())
    row = {"size": len(circuit), "heads": heads} | span.columns("faithfulness", kept[0] - empty)
    own, *others = span.shares(np.array(kept) - empty).tolist()
    row |= {"random": float(np.mean(others)), "random_max": max(others)}
    p_value = against_random(-own, -np.array(others)) if span.is_clear else np.nan
    return row | {"p_value": p_value, "pairs": len(full)}


def shared_columns(level: Level, first: np.ndarray, second: np.ndarray) -> Row:
    """The heads that two circuits have in common, beside chance, which is exact here."""
    from scipy.stats import hypergeom

    shared, by_layer = 0, []
    for heads in _heads_by_layer(level):
        one, other = np.isin(heads, first), np.isin(heads, second)
        shared += int((one & other).sum())
        by_layer.append(hypergeom.pmf(range(len(heads) + 1), len(heads), one.sum(), other.sum()))
    chances = reduce(np.convolve, by_layer)
    return {
        "shared_heads": shared,
        "shared_by_chance": float(chances @ np.arange(len(chances))),
        "shared_p_value": min(1.0, float(chances[shared:].sum())),
    }
