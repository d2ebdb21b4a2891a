"""A dictionary on a device gives the CPU's tables, wherever a user's own object is."""

import agreeing
import numpy as np
import planted_features as planted
import pytest
from helpers import DEVICE
from test_feature_circuits import SMALL, keeping
from test_features import FEW

from udlens.lens import circuit, probe

pytestmark = pytest.mark.gpu


def test_features_are_ranked_as_on_the_cpu(tmp_path):
    (model, tokenizer), folder = planted.model(), planted.signs().save(tmp_path)
    options = {"tokenizer": tokenizer, "pdi": FEW, "dictionary": folder}
    here, there = (probe(model.to(d), planted.treebank(), **options) for d in ("cpu", DEVICE))
    assert there.device == DEVICE
    for name in ("dictionary", "units"):
        first, second = (getattr(own, name).select_dtypes("number") for own in (here, there))
        np.testing.assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize("saved", [True, False])
def test_the_error_has_its_planted_share(saved, tmp_path):
    (model, tokenizer), own = agreeing.planted(), keeping(0.6)
    dictionary = own.save(tmp_path, "blocks.1.hook_resid_pre") if saved else own
    options = {"tokenizer": tokenizer, "layers": [1], "settings": SMALL, "dictionary": dictionary}
    found = circuit(model.to(DEVICE), agreeing.treebank(100), **options)
    assert found.dictionary.error_share[0] == pytest.approx(0.4, abs=0.01)
