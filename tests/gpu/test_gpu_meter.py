"""The simulated device's meter, on single operations whose costs are known."""

import pytest
import torch
from helpers import DEVICE
from torch.nn.utils.rnn import pack_sequence

from udlens._util.devices import free_memory
from udlens._util.transfers import to_device, to_host

pytestmark = pytest.mark.gpu

HERE = torch.ones(10, 4)
ROWS = torch.tensor([1, 2])

#: Each call gets the tensors above on the device. It costs: bytes in, bytes out, waits, operations.
COSTS = {
    "a copy in": (lambda x, rows: HERE.to(DEVICE), (160, 0, 1, 1)),
    "a copy that is not pinned": (lambda x, _: HERE.to(DEVICE, non_blocking=True), (160, 0, 1, 1)),
    "a queued copy in": (lambda x, rows: to_device(HERE, DEVICE), (160, 0, 0, 1)),
    "a copy out": (lambda x, rows: x.cpu(), (0, 160, 1, 1)),
    "a queued copy out": (lambda x, rows: x.to("cpu", non_blocking=True), (0, 160, 0, 1)),
    "a copy out, at once": (lambda x, rows: to_host(x)(), (0, 160, 1, 1)),
    "a copy out, later": (lambda x, rows: (to_host(x), x + 1)[0](), (0, 160, 0, 2)),
    "a new tensor": (lambda x, rows: torch.tensor([1.0], device=DEVICE), (4, 0, 1, 1)),
    "a list": (lambda x, rows: x.tolist(), (0, 160, 1, 0)),
    "a number": (lambda x, rows: x.sum().item(), (0, 0, 1, 2)),
    "a view": (lambda x, rows: x.T[1], (0, 0, 0, 0)),
    "a product": (lambda x, rows: x @ x.T, (0, 0, 0, 1)),
    "rows from the host": (lambda x, rows: x[ROWS], (16, 0, 1, 1)),
    "rows on the device": (lambda x, rows: x[rows], (0, 0, 0, 1)),
    "a mask": (lambda x, rows: x[x > 0], (0, 0, 1, 2)),
    "an unknown size": (lambda x, rows: rows.repeat_interleave(rows), (0, 0, 1, 2)),
    "a known size": (lambda x, rows: rows.repeat_interleave(rows, output_size=3), (0, 0, 0, 2)),
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("name", COSTS)
def test_an_operation_is_counted(name, inference, metered):
    call, expected = COSTS[name]
    x, rows = HERE.to(DEVICE), ROWS.to(DEVICE)
    with torch.inference_mode(inference), metered() as counts:
        call(x, rows)
    assert (counts.bytes_in, counts.bytes_out, counts.waits, counts.operations) == expected


def test_the_simulation_of_an_lstm_moves_nothing(metered):
    lstm, packed = torch.nn.LSTM(4, 3).to(DEVICE), pack_sequence([HERE.to(DEVICE)])
    with metered() as counts:
        lstm(packed)[0].data.sum().backward()
    assert lstm.weight_ih_l0.grad.any()
    assert (counts.bytes_in, counts.bytes_out, counts.waits) == (0, 0, 0)


def test_a_queued_copy_is_garbage_until_the_host_waits(metered):
    x = HERE.to(DEVICE)
    early = x.to("cpu", non_blocking=True)
    assert early.isnan().all()
    x.sum().item()
    assert torch.equal(early, HERE)


def test_copies_with_no_wait_keep_their_values():
    there = to_device(torch.arange(3.0).expand(2, 3), DEVICE)
    back = to_host(there)
    there += 1
    assert back().tolist() == [[0, 1, 2]] * 2


def test_memory_runs_out_and_comes_back(memory_of):
    with memory_of(1000) as memory:
        x = HERE.to(DEVICE)
        assert (free_memory(x.device), len(x[:2])) == (840, 2)
        with pytest.raises(torch.OutOfMemoryError):
            x.repeat(6, 1)
        assert x.repeat(5, 1).shape == (50, 4)
        assert (memory.used, memory.peak) == (160, 960)
