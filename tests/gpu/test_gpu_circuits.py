"""Circuits on a device: the CPU's figures, with few waits and in bounded memory."""

import agreeing
import numpy as np
import pytest
import torch
from architectures import tiny_model
from helpers import DEVICE
from test_circuits import planned, scored, written
from test_gpu_usage_budgets import in_batches_of, measured
from test_language_models import with_mask
from torch.utils._pytree import tree_map_only

from udlens.circuits.edges import Edges
from udlens.circuits.levels import Units
from udlens.circuits.patching import Patch, Patcher
from udlens.circuits.study import Circuits
from udlens.jobs import mined_pairs
from udlens.lens import CircuitSettings, circuit
from udlens.lens.given import contrast_inputs

pytestmark = pytest.mark.gpu


def test_a_masked_model_in_memory_has_the_cpu_s_scores():
    model, settings = (
        tiny_model("bert", "AutoModelForMaskedLM"),
        CircuitSettings(None, ["nodes"], 12, 2, 2),
    )
    here, there = (
        circuit(model.to(device), written(), tokenizer=with_mask(), settings=settings)
        .nodes.set_index(["kind", "layer", "index", "role"])
        .sort_index()[["score", "score_plain", "exact"]]
        for device in ("cpu", DEVICE)
    )
    np.testing.assert_allclose(here, there, atol=1e-5)


def test_the_planted_edges_are_found_in_bfloat16():
    model, tokenizer = agreeing.planted_circuit()
    settings = CircuitSettings(["nsubj_Number"], ["edges"], max_pairs=20, steps=2, exact=0)
    model, bank = model.to(DEVICE, torch.bfloat16), agreeing.treebank(100)
    edges = circuit(model, bank, tokenizer=tokenizer, settings=settings).top_edges
    assert sorted(edges.to_kind[edges.in_circuit == 1]) == ["logits", "mlp", "mlp", "value"]


@pytest.mark.parametrize("level", ["nodes", "edges"])
def test_a_job_waits_once_for_each_of_its_stages(level, metered):
    settings = CircuitSettings(["nsubj_Number"], [level], max_pairs=20, steps=2, exact=2)
    pairs = mined_pairs([agreeing.treebank(100)])
    _, found, counts = measured(
        metered, Circuits, *agreeing.planted_circuit(), settings, pairs=pairs
    )
    assert found.size
    assert counts.waits <= 6, counts.waited_at


@pytest.mark.parametrize("kind", ["nodes", "edges"])
def test_memory_does_not_grow_with_the_pairs(kind, memory_of, monkeypatch):
    in_batches_of(128, monkeypatch)
    monkeypatch.setattr("udlens.runtime.reruns.at_once", lambda *_: 200)
    pairs = [
        own for between in ("x y", "y x", "x x", "y y", "w x", "x w") for own in written(between)
    ]
    model, peaks = tiny_model("llama", "AutoModelForCausalLM").to(DEVICE), []
    inputs = contrast_inputs(model, None, pairs, None, 64, {}, 1, DEVICE, with_mask())
    with inputs.running():
        backbone, layers = inputs.model.backbone, [1, 2, 3]
        level = (
            Edges(backbone, layers) if kind == "edges" else Units(kind, backbone, ["head"], layers)
        )
        assert inputs.model.passes.context_bytes
        assert inputs.model.passes.narrows
        for count in (50, 120):
            patcher = Patcher(inputs.model, level, planned(inputs, count)[0][0].choosing)
            with memory_of() as memory:
                patcher.scores(1), patcher.margins([Patch(2)])
            peaks.append(memory.peak)
    assert peaks[1] < 1.3 * peaks[0]


def test_a_model_that_is_spread_over_devices_has_the_cpu_s_scores(devices):
    model = tiny_model("llama", "AutoModelForCausalLM")
    expected, last = scored(model), torch.device(DEVICE, devices - 1)
    _, middle, top = model.to(DEVICE).model.layers
    for part, place in (
        (middle, "cpu"),
        (top, last),
        (model.model.norm, last),
        (model.lm_head, last),
    ):

        def moved(_, *given, place=place):
            return tree_map_only(torch.Tensor, lambda own: own.to(place), given)

        part.to(place).register_forward_pre_hook(moved, with_kwargs=True)
    np.testing.assert_allclose(scored(model), expected, atol=1e-4)
