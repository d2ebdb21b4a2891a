"""Call a module's `main`, and print what it cost from a network's first pass on.

    python benchmarks/measured.py DEVICE MODULE [ARGUMENT ...]

That leaves out imports and loading. It needs nothing of this checkout but the simulated device, so
it can measure another.
"""

import json
import sys
import time
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import torch

COUNTS = ("bytes_in", "bytes_out", "waits", "operations", "host_seconds")


def main(device: str, module: str, *arguments: str) -> None:
    meter = import_module("second_device.meter") if device == "sim" else None
    cost: dict[str, Any] = {}
    stack, counts = ExitStack(), None

    def begin(*_: object) -> None:
        nonlocal counts
        first_pass.remove()
        cost["began"], counts = time.time(), meter and stack.enter_context(meter.metered())

    first_pass = torch.nn.modules.module.register_module_forward_pre_hook(begin)
    with stack:
        if status := import_module(module).main([*arguments]):
            sys.exit(status)
        if device == "cuda":
            torch.cuda.synchronize()
        cost["ended"] = time.time()
        if writer := sys.modules.get("udlens.store.writer"):
            writer.finish_writing()  # which holds nothing up, but is to be counted
    print("COST", json.dumps(cost | {name: getattr(counts, name) for name in COUNTS if counts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
