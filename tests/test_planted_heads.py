"""Circuits of a few heads in models that have nothing else, where every figure is known."""

import numpy as np
import pytest
from planted_heads import pairs, planted, tokenizer

from udlens.lens import CircuitSettings, circuit


def found_in(kind, gains, **settings):
    settings = CircuitSettings(**{"levels": ["nodes"], "steps": 2, "exact": 4} | settings)
    return circuit(planted(kind, gains), pairs(), tokenizer=tokenizer(), settings=settings)


@pytest.mark.parametrize("kind", ["gpt2", "bert"])
@pytest.mark.parametrize("gains", [[1], [1, 0, 1], [0, 3, 0, -1]])
def test_exactly_those_heads_are_found(kind, gains):
    found = found_in(kind, gains)
    heads = found.circuit.query("in_circuit == 1 and role == 'all'").sort_values("index")
    assert heads["index"].tolist() == np.flatnonzero(gains).tolist()
    effects = [[2 * gain] * 2 for gain in gains if gain]
    np.testing.assert_allclose(heads[["score", "exact"]], effects, rtol=0.01)


def test_a_set_is_as_faithful_past_1_as_short_of_it():
    """The sets have 10, 16, 19 and 18 eighteenths, and the usual sizes pass over the third."""
    (chosen,) = found_in("gpt2", [1, 0.6, 0.3, -0.1]).faithfulness.query("chosen == 1").itertuples()
    assert (chosen.size, chosen.faithfulness) == pytest.approx((3, 19 / 18), rel=0.01)


def test_a_small_circuit_has_no_edge_to_spare():
    edges = found_in("gpt2", [0.8**i for i in range(8)], levels=["edges"], exact=0).edges
    # Six heads have 0.887 of the effect and seven 0.95. Each has an edge in and an edge out.
    assert edges.in_circuit.sum() == 14


def test_effects_with_no_spread_still_make_a_faithful_circuit():
    (chosen,) = found_in("gpt2", [1, 0.05]).faithfulness.query("chosen == 1").itertuples()
    ends = chosen.faithfulness_low, chosen.faithfulness_high
    assert ends == pytest.approx([1 / 1.05] * 2, rel=0.01)


def test_equal_effects_have_no_correlation():
    estimates = found_in("gpt2", [1, 1], levels=["edges"]).estimates
    assert estimates[["pearson", "spearman"]].isna().all(axis=None)
