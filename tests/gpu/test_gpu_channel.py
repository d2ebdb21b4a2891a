"""The channel on a device: the CPU's figures, with waits that do not grow with the work."""

import agreeing
import pandas as pd
import pytest
import torch
from architectures import tiny_model
from helpers import DEVICE
from test_circuits import written
from test_gpu_usage_budgets import in_batches_of, measured
from test_language_models import with_mask
from torch.utils._pytree import tree_map_only

from udlens.channel.study import Channels
from udlens.jobs import mined_pairs
from udlens.lens import ChannelSettings, channel

pytestmark = pytest.mark.gpu


def test_a_masked_model_in_memory_has_the_cpu_s_curves():
    model = tiny_model("bert", "AutoModelForMaskedLM", initializer_range=0.3)
    settings = ChannelSettings(["pairs", "whole_prediction"], [2], draws=1, crossed_rates=[])
    here, there = (
        channel(model.to(device), written(), tokenizer=with_mask(), layers=[1], settings=settings)
        for device in ("cpu", DEVICE)
    )
    columns = ["margin", "kl", "directions"]
    pd.testing.assert_frame_equal(here.channel[columns], there.channel[columns], atol=2e-3)


def test_a_model_that_is_spread_over_devices_has_the_cpu_s_curves(devices):
    model = tiny_model("llama", "AutoModelForCausalLM", initializer_range=0.3)
    settings = ChannelSettings(["pairs", "whole_prediction"], [2], draws=1, crossed_rates=[])

    def curves():
        found = channel(model, written(), tokenizer=with_mask(), layers=[1, 3], settings=settings)
        return found.channel[["margin", "kl", "directions"]]

    expected, last = curves(), torch.device(DEVICE, devices - 1)
    _, middle, top = model.to(DEVICE).model.layers
    for part in (middle, top, model.model.norm, model.lm_head):
        place = "cpu" if part is middle else last

        def moved(_, *given, place=place):
            return tree_map_only(torch.Tensor, lambda own: own.to(place), given)

        part.to(place).register_forward_pre_hook(moved, with_kwargs=True)
    pd.testing.assert_frame_equal(curves(), expected, atol=2e-3)


def test_a_job_s_waits_do_not_grow_with_its_rates_or_batches(metered, monkeypatch):
    bank, waits = agreeing.treebank(100), []
    for rates in ([64], [1, 4, 64]):
        model, tokenizer = agreeing.planted()
        settings = ChannelSettings(["nsubj_Number"], rates, draws=1, targets=["feats:Number"])
        given = {"pairs": mined_pairs([bank]), "ranked_on": [bank], "layers": [1]}
        model = model.to(torch.bfloat16)
        _, found, counts = measured(metered, Channels, model, tokenizer, settings, **given)
        assert (found.outcomes["behaviour"][-2] > 0).all()
        waits.append(counts.waits)
        in_batches_of(128, monkeypatch)
    assert waits[0] == waits[1] <= 20, counts.waited_at
