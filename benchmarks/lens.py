"""A lens run from an empty cache, against the time that it spends inside the encoder.

    python -m benchmarks.lens --data.treebank Hungarian-Szeged --run_dir runs/lens

Both are CPU time of this process, imports included. Options go to `udlens fit --config lens`.
"""

import os
import sys
import tempfile
import time

from torch import nn

from udlens_cli.main import main as udlens


class EncoderClock:
    """Counts only the forward calls of whole Hugging Face models."""

    def __init__(self) -> None:
        self.seconds = 0.0
        nn.modules.module.register_module_forward_pre_hook(lambda m, _: self._tick(m, -1))
        # A pass that stops below the top layer ends in an exception.
        nn.modules.module.register_module_forward_hook(
            lambda m, *_: self._tick(m, 1), always_call=True
        )

    def _tick(self, module: nn.Module, sign: int) -> None:
        if hasattr(module, "save_pretrained"):
            self.seconds += sign * time.process_time()


def main() -> int:
    clock = EncoderClock()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["UDLENS_CACHE"] = cache
        status = udlens(["fit", "--config", "lens", *sys.argv[1:]])
    if status == 0:
        total = time.process_time()
        print(
            f"run {total:.0f} s, encoder {clock.seconds:.0f} s: {total / clock.seconds:.2f} times"
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
