"""The simulated device's meter, on single operations whose costs are known."""

import subprocess
import sys

import pytest
import torch
from helpers import DEVICE
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence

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
#: Calls in which CUDA waits though no value seems to be read, beside their forms that do not.
HIDDEN_WAITS = {
    "a number put in rows": (lambda x, rows: x.__setitem__(rows, 0), 1),
    "a number put in a mask": (lambda x, rows: x.__setitem__(x > 0, 0), 0),
    "a number put in a slice": (lambda x, rows: x.__setitem__(slice(2), 0), 0),
    "rows put in rows": (lambda x, rows: x.__setitem__(rows, x[rows] + 1), 0),
    "a solution": (lambda x, rows: torch.linalg.solve(x, x), 1),
    "a solution, unchecked": (lambda x, rows: torch.linalg.solve_ex(x, x), 0),
    "an inverse, checked": (lambda x, rows: torch.linalg.inv_ex(x, check_errors=True), 1),
    "a pseudo-inverse": (lambda x, rows: torch.linalg.pinv(x), 1),
}


@pytest.mark.parametrize("name", HIDDEN_WAITS)
def test_a_hidden_wait_is_counted(name, metered):
    call, expected = HIDDEN_WAITS[name]
    x, rows = torch.eye(4, device=DEVICE), ROWS.to(DEVICE)
    with metered() as counts:
        call(x, rows)
    assert counts.waits == expected


def test_lengths_to_pack_by_must_be_on_the_host():
    with pytest.raises(RuntimeError, match="lengths"):
        pack_padded_sequence(torch.ones(2, 2, 1, device=DEVICE), ROWS.flip(0).to(DEVICE))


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


@pytest.mark.thorough
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="only real GPUs have contexts")
def test_a_copy_from_the_second_gpu_takes_no_memory_on_the_first():
    program = (
        "import torch; from udlens._util.transfers import to_host; "
        "assert to_host(torch.ones(1, device='cuda:1'))() == 1; "
        "assert not torch._C._cuda_hasPrimaryContext(0)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_memory_runs_out_and_comes_back(memory_of):
    with memory_of(1000) as memory:
        x = HERE.to(DEVICE)
        assert (free_memory(x.device), len(x[:2])) == (840, 2)
        with pytest.raises(torch.OutOfMemoryError):
            x.repeat(6, 1)
        assert x.repeat(5, 1).shape == (50, 4)
        assert (memory.used, memory.peak) == (160, 960)
