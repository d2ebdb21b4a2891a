"""Words that share a vector are told apart on a GPU as they are on the CPU."""

import numpy as np
import pytest
from helpers import DEVICE, ON_DEVICE, udlens
from test_shared_words import write_contracted

from udlens import load
from udlens.treebank import read

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("recipe", ["iden", pytest.param("finetune", marks=pytest.mark.thorough)])
def test_shared_words_get_the_same_tags(recipe, small, tmp_path):
    write_contracted(treebank := tmp_path / "contracted", train=30, dev=6)
    options = [f"--data.treebank={treebank}", "--data.as_written=true", "--trainer.max_epochs=1"]
    udlens(*small(recipe), *ON_DEVICE, *options, "--run_dir", tmp_path / "run")
    found = []
    for device in (DEVICE, "cpu"):
        model = load(tmp_path / "run", device=device)
        assert model.network.own_forms
        tags = model.stream_tags(read(treebank / "dev.conllu"))
        found.append(np.concatenate([own.vectors for own in tags]))
    np.testing.assert_allclose(*found, atol=0.02)
