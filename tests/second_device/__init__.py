"""A torch device, `sim`, that computes on the CPU and refuses what CUDA and NCCL refuse.

    python -m tests.second_device fit --config tagger --data.treebank T --trainer.accelerator sim

Importing this package adds the device to the process for good, and must come before the process's
first backward pass. It rests on private parts of torch 2.13. docs/gpus.md lists what it simulates.
"""

from . import autocast, collectives, copies, kernels, memory, meter, trainer

__all__ = ["autocast", "collectives", "copies", "kernels", "memory", "meter", "trainer"]
