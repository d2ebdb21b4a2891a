"""Judging and editing a language model on one GPU and on two, against the CPU."""

import agreeing
import pandas as pd
import pytest
import torch
from architectures import tiny_model
from forks import two_tasks
from helpers import DEVICE, ON_DEVICE, udlens, write_conllu
from test_gpu_calls import as_a_caller_left_it
from test_gpu_training import ON_CPU
from test_language_models import PAIRS, offset_logits, with_mask

from udlens.lens import EditSettings, intervene, judge, pairs

pytestmark = pytest.mark.gpu

SMALL = {"phenomena": ["nsubj_Number"], "max_pairs": 20, "das_steps": 2, "ranking_words": 600}


def assert_alike(first, second):
    """One pair whose margin is near zero may fall on either side."""
    exact = [name for name in first if not any(part in name for part in ("accuracy", "readable"))]
    pd.testing.assert_frame_equal(first[exact], second[exact], atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("study", ["judge", "causal", "circuit", "channel", "lens"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_study_finds_what_it_finds_on_the_cpu(study, count, tmp_path, request):
    for part in agreeing.planted_circuit() if study == "circuit" else agreeing.planted():
        part.save_pretrained(tmp_path / "model")
    bank = write_conllu(tmp_path / "x.conllu", agreeing.treebank().train)
    fit = ["fit", f"--config={study}", f"--data.embeddings={tmp_path / 'model'}"]
    fit += [f"--data.treebank={bank}"]
    own = [f"--model.{name}={value}" for name, value in SMALL.items()] + ["--data.layers=[1, 2]"]
    judged = ["--data.max_pairs=10", "--data.layers=all"]
    circuit = [*own[:2], "--model.steps=2", "--model.exact=2"]
    channel = [*own[:2], own[-1], "--model.rates=[0.5, 8]", "--model.targets=[feats:Number]"]
    options = {"causal": own, "judge": judged, "circuit": circuit, "channel": channel}
    fit += options.get(study, ["--data.stream=attention"])
    if count == 1:
        udlens(*fit, *ON_DEVICE, "--run_dir", tmp_path / "device")
    else:
        two_tasks(*fit, *request.getfixturevalue("on_two"), "--run_dir", tmp_path / "device")
    udlens(*fit, *ON_CPU, "--run_dir", tmp_path / "cpu")
    tables = list((tmp_path / "cpu").glob("tables/*.csv"))
    for table in tables:
        assert_alike(pd.read_csv(table), pd.read_csv(tmp_path / "device/tables" / table.name))
    assert len(tables) >= 2


def test_a_head_in_bfloat16_is_widened_on_the_device():
    model, margins = offset_logits(tiny_model("gpt2", "AutoModelForCausalLM")), []
    for place in (("cpu", torch.float32), (DEVICE, torch.bfloat16)):
        margins.append(judge(model.to(*place), PAIRS, tokenizer=with_mask()).pairs.margin.tolist())
    assert margins[1] == pytest.approx(margins[0], abs=0.04)
    settings = EditSettings(**SMALL, methods=["das"], silenced=[])
    bank, options = agreeing.treebank(60), {"tokenizer": with_mask(), "settings": settings}
    assert intervene(model, bank, layers=[1], **options).interventions.effect.abs().max() > 0


@pytest.mark.parametrize("default", ["cpu", pytest.param(DEVICE, marks=pytest.mark.thorough)])
def test_the_calls_on_a_masked_model_in_memory(default):
    model, bank, found = tiny_model("bert", "AutoModelForMaskedLM"), agreeing.treebank(60), []
    options, settings = {"tokenizer": with_mask()}, EditSettings(**SMALL, silenced=[])
    for device in ("cpu", DEVICE):
        model.to(device)
        with as_a_caller_left_it(default):
            judged = judge(model, pairs(bank)[:4], **options)
            edited = intervene(model, bank, layers=[1], settings=settings, **options)
        found.append((judged.pairs, edited.interventions))
    for here, there in zip(*found, strict=True):
        assert_alike(here, there)
