"""Surprisals on a device are the CPU's, and a chunk of text costs one wait."""

import numpy as np
import pandas as pd
import pytest
from helpers import DEVICE, udlens
from test_language_models import language_model, model_of, with_mask

from udlens.lens import surprisal
from udlens.runtime.backbone import Backbone
from udlens.treebank import Sentence
from udlens.usage.surprisal import Surprisals

pytestmark = pytest.mark.gpu

WORDS = np.random.default_rng(0).choice(["a", "be", "cat", "does"], (8, 4)).tolist()


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_the_command_and_the_call_take_the_device(kind, tmp_path, monkeypatch):
    for part in (model_of(kind), with_mask()):
        part.save_pretrained(tmp_path / "model")
    expected = surprisal(tmp_path / "model", WORDS, context=1, device="cpu").surprisal
    devices, run = set(), Backbone.run

    def spy(backbone, *arguments, **options):
        devices.add(backbone.device.type)
        return run(backbone, *arguments, **options)

    monkeypatch.setattr(Backbone, "run", spy)
    (tmp_path / "in").write_text("\n".join(map(" ".join, WORDS)))
    files = "--input", tmp_path / "in", "--output", tmp_path / "out.csv"
    udlens("surprisal", tmp_path / "model", *files, "--context=1")
    called = surprisal(tmp_path / "model", WORDS, context=1)
    for found in (called, pd.read_csv(tmp_path / "out.csv")):
        np.testing.assert_allclose(found.surprisal, expected, atol=1e-3)
    assert devices == {called.attrs["device"]} == {DEVICE}


def test_a_chunk_waits_once_and_two_numbers_come_back_for_a_piece(metered):
    model = language_model(model_of("llama").to(DEVICE), with_mask())
    sentences = [*map(Sentence.from_words, WORDS)]
    with model.running(DEVICE):
        scorer = Surprisals(model, "space", 0)
        scorer.score(sentences[:1])  # which tries the shortcuts
        with metered() as counts:
            found = scorer.score(sentences)
    assert counts.waits == 1, counts.waited_at
    assert counts.bytes_out == 16 * sum(1 + sum(row["pieces"] for row in own) for own in found)
