"""A circuit's heads and neurons are described alike on any device, and with few waits."""

import pytest
import torch
from helpers import DEVICE
from planted_nodes import planted
from test_circuit_descriptions import TEXT, described

pytestmark = pytest.mark.gpu


def test_more_text_takes_no_more_waits_and_the_rows_are_the_cpus(metered):
    model, tokenizer = planted()
    expected, waits = described(model, tokenizer), []
    model.to(DEVICE)
    for sentences in (TEXT[:180], TEXT):
        with metered() as counts:
            found = described(model, tokenizer, sentences, device=torch.device(DEVICE))
        waits.append(counts.waits)
    assert waits[0] == waits[1]
    assert sum(found, []) == [*map(pytest.approx, sum(expected, []))]
