"""The simulated process group itself, with a thread for each of two ranks."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
from helpers import DEVICE
from torch.distributed import AllreduceOptions, BroadcastOptions, HashStore, ReduceOp

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE != "sim", reason="NCCL itself would hang")]


def on_two_ranks(first, second=None):
    """What each rank's function gives, or raises."""
    from second_device.collectives import LikeNccl

    store = HashStore()

    def run(rank, function):
        return function(LikeNccl(store, rank, 2, timedelta(seconds=20)))

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run, *each) for each in enumerate([first, second or first])]
    return [future.exception() or future.result() for future in futures]


def reducing(by=ReduceOp.SUM, size=2, **options):
    def reduce(group):
        tensor = torch.full([size], 1 + 2 * group.rank(), **{"device": DEVICE} | options)
        (chosen := AllreduceOptions()).reduceOp = by
        group.allreduce([tensor], chosen).wait()
        return tensor.tolist()

    return reduce


def broadcasting(group):
    tensor = torch.full([2], 1 + 2 * group.rank(), device=DEVICE)
    (chosen := BroadcastOptions()).rootRank = 1
    group.broadcast([tensor], chosen).wait()
    return tensor.tolist()


@pytest.mark.parametrize(
    "call, value",
    [
        (reducing(), 4),
        (reducing(ReduceOp.MAX), 3),
        (reducing(ReduceOp.AVG, dtype=torch.float64), 2),
        (broadcasting, 3),
    ],
)
def test_the_data_moves(call, value):
    assert on_two_ranks(call) == [[value] * 2] * 2


@pytest.mark.parametrize(
    "calls, cause",
    [
        ([reducing(device="cpu")], "device type cpu"),
        ([reducing(dtype=torch.int16)], "takes no torch.int16"),
        ([reducing(ReduceOp.BAND)], "cannot reduce"),
        ([reducing(), broadcasting], "out of step"),
        ([reducing(), reducing(size=3)], "out of step"),
        ([reducing(), reducing(dtype=torch.float32)], "out of step"),
    ],
)
def test_what_nccl_cannot_do_is_refused(calls, cause):
    assert all(cause in str(error) for error in on_two_ranks(*calls))
