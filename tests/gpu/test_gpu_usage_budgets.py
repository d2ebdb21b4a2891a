"""What `judge` and `causal` cost on a device, in bytes, waits and operations."""

import agreeing
import numpy as np
import pandas as pd
import pytest
import torch
from architectures import tiny_model
from helpers import DEVICE
from test_language_models import with_mask

from udlens.embeddings import LoadingSpec
from udlens.embeddings.lookup import open_language_model
from udlens.jobs import Inputs, mined_pairs
from udlens.pairs.records import pairs_of
from udlens.runtime import head
from udlens.runtime.texts import Texts
from udlens.runtime.windows import Windows
from udlens.usage.interventions import EditSettings, Interventions
from udlens.usage.judging import Judging

pytestmark = pytest.mark.gpu

LOADERS = {"llama": "AutoModelForCausalLM", "bert": "AutoModelForMaskedLM"}


def measured(metered, kind, model, tokenizer, settings=None, **given):
    """The study, what its first job gives, and its counts once the shortcuts have been tried."""
    source, opened = open_language_model(LoadingSpec(), model.to(DEVICE), tokenizer)
    inputs = Inputs(source, torch.device(DEVICE), opened, **given)
    with inputs.running():
        study = kind(inputs, settings)
        for shortcut in ("skips", "context_bytes", "narrows"):
            getattr(opened.passes, shortcut)
        getattr(study, "_silencers", None)
        with metered() as counts:
            found = study.run(study.jobs[0])
    return study, found, counts


def judged(metered, kind, count, **given):
    words = np.random.default_rng(0).choice(["a", "be", "cat", "does"], (count, 4))
    records = [{"good": " ".join(own), "bad": " ".join(own) + "s"} for own in words]
    pairs = pairs_of(enumerate(records, 1), "<pairs>", "pairs")
    model = tiny_model(kind, LOADERS[kind])
    return measured(metered, Judging, model, with_mask(), pairs=pairs, **given)


def in_batches_of(pieces, monkeypatch):
    monkeypatch.setattr(Windows, "_device_pieces", lambda _: pieces)


@pytest.mark.parametrize("kind", LOADERS)
def test_judge_waits_once_a_job_and_its_batches_change_no_score(kind, metered, monkeypatch):
    count = 60 if kind == "llama" else 5
    study, whole, few = judged(metered, kind, count, layers=[1])
    in_batches_of(128 if kind == "llama" else 1024, monkeypatch)
    _, parted, many = judged(metered, kind, count, layers=[1])
    assert len(study.jobs) == 1
    assert many.operations > 1.5 * few.operations
    assert (few.waits, many.waits) == (1, 1), many.waited_at
    assert few.bytes_out <= 16 * sum(len(text.ids) for text in study._scored)
    np.testing.assert_allclose(parted, whole, atol=1e-4)


def test_judge_sends_no_mask_and_no_operation_for_a_piece(metered):
    (_, _, few), (study, _, many) = (judged(metered, "llama", count) for count in (5, 200))
    assert many.operations < 1.2 * few.operations
    # Ids and indices. A row of a tree's mask alone has 128 bytes a piece, or more.
    assert many.bytes_in < 64 * sum(len(text.ids) for text in study._scored)
    assert many.bytes_out == 8 * len(study._scored)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_head_gives_float32_logits_with_no_wide_copy_of_its_weights(dtype, memory_of):
    states, weight, bias = (torch.randn(size).to(dtype) for size in ((1, 3, 64), (500, 64), (500,)))
    expected = torch.nn.functional.linear(states.double(), weight.double(), bias.double())
    given = [part.to(DEVICE) for part in (states, weight, bias)]
    with memory_of() as memory, head._Through(head._widening):
        found = torch.nn.functional.linear(*given)
    torch.testing.assert_close(found.cpu(), expected.float())
    assert memory.peak < 2 * weight.nbytes


def edited(metered, layers=None, **settings):
    small = {"max_pairs": 24, "das_steps": 2, "ranking_words": 2000} | settings
    options = EditSettings(["nsubj_Number"], **small)
    banks = [agreeing.treebank(dev=2)]
    given = {"pairs": mined_pairs(banks), "ranked_on": banks, "layers": layers}
    return measured(metered, Interventions, *agreeing.planted(), options, **given)


def test_a_job_of_edits_waits_a_few_times_and_no_vector_comes_back(metered, monkeypatch):
    study, whole, few = edited(metered)
    in_batches_of(256, monkeypatch)
    _, parted, many = edited(metered)
    assert study.jobs == [(0, [0, 1, 2])]
    assert many.operations > 1.2 * few.operations
    assert few.waits == many.waits <= 6, many.waited_at
    # For each layer and pair, 20 margins of edits and 20 of silenced units.
    assert few.bytes_out < 3 * 24 * 45 * 8
    for name in ("interventions", "silencing"):
        tables = (study.tables([found])[name] for found in (whole, parted))
        figures = [pd.DataFrame(rows).filter(like="effect") for rows in tables]
        pd.testing.assert_frame_equal(*figures, atol=1e-3)


def test_a_step_of_das_serves_all_layers_and_folds_and_never_waits(metered):
    def step(layers, folds):
        options = {"methods": ["das"], "silenced": [], "folds": folds}
        one, two = (edited(metered, layers, das_steps=n, **options)[2] for n in (1, 2))
        assert one.waits == two.waits
        return two.operations - one.operations

    assert step([0, 1, 2], 3) < 1.1 * step([0], 2)


def test_the_pieces_before_an_edit_are_kept_only_where_they_fit(memory_of):
    model = tiny_model("llama", LOADERS["llama"]).to(DEVICE)
    opened, texts = open_language_model(LoadingSpec(), model, with_mask())[1], [range(2, 22)] * 300
    with opened.running(DEVICE):
        size = opened.passes.context_bytes * 20 * 300
        for room, kept in ((8 * size, True), (size, False)):
            with memory_of(room):
                assert bool(opened.pause(Texts.of(texts), 1, for_edits=True).context) == kept
