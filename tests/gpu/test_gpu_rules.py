"""What the simulated device claims of CUDA. On a real GPU, these check the claims themselves."""

import pytest
import torch
from helpers import DEVICE
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader

pytestmark = pytest.mark.gpu


def lstm_backward_in_evaluation(there, here):
    lstm = torch.nn.LSTM(2, 2).to(DEVICE).eval()
    lstm(pack_sequence([there]))[0].data.sum().backward()


def in_a_loaders_worker(there, here):
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    list(DataLoader([0], collate_fn=lambda _: (there + 1).tolist(), **options))


REFUSED = {
    "two devices": lambda there, here: there + here,
    "numpy": lambda there, here: there.numpy(),
    "a CPU generator": lambda there, here: there.normal_(generator=torch.Generator()),
    "indices for a CPU tensor": lambda there, here: here[there.long()],
    "CPU indices for index_select": lambda there, here: there.index_select(0, here[0].long()),
    "a CPU number in a stack": lambda there, here: torch.stack([there.sum(), here.sum()]),
    "writing to a CPU number": lambda there, here: here.sum().add_(there.sum()),
    "a product of integers": lambda there, here: there.long() @ there.long(),
    "an LSTM's gradient in evaluation": lstm_backward_in_evaluation,
    "a forked process": in_a_loaders_worker,
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses(name):
    with pytest.raises((RuntimeError, TypeError), match=f"(?i){DEVICE}|device|training mode"):
        REFUSED[name](torch.ones(2, 2, device=DEVICE), torch.ones(2, 2))


def test_it_takes_numbers_and_indices_from_the_cpu():
    there = torch.arange(3.0, device=DEVICE)
    assert (there * torch.tensor(2.0))[torch.tensor([2, 1])].tolist() == [4, 2]


def test_it_has_a_random_stream_of_its_own():
    torch.manual_seed(0)
    before, there = torch.get_rng_state(), torch.rand(5, device=DEVICE)
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(there.cpu(), torch.rand(5))
    torch.manual_seed(0)
    assert torch.equal(there, torch.rand(5, device=DEVICE))
    assert not torch.equal(there, torch.rand(5, device=DEVICE))


@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16])
def test_its_mixed_precision_is_not_the_cpus(low):
    there = torch.ones(2, 2, device=DEVICE)
    with torch.autocast(DEVICE, low):
        product = there @ there
        widened = product.exp(), product.sum(), product.softmax(0), product.addcmul(there, there)
        assert product.dtype == product.tanh().dtype == low
        assert {tensor.dtype for tensor in widened} == {torch.float32}
        assert (there.double() @ there.double()).dtype == torch.float64


def test_a_module_keeps_its_parameters_as_it_moves():
    layer = torch.nn.Linear(2, 2)
    weight = layer.weight
    assert layer.to(DEVICE).weight is weight and weight.device.type == DEVICE
    assert layer.cpu().weight is weight and weight.is_cpu
