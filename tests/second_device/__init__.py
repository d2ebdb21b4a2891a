"""A torch device, `sim`, that computes on the CPU and refuses what CUDA and NCCL refuse.

    python -m tests.second_device fit --config tagger --data.treebank T --trainer.accelerator sim

Importing this package adds the device to the process for good, and must come before the process's
first backward pass. It rests on private parts of torch 2.13. It is like CUDA in five ways.

- It refuses tensors of two devices in one operation, `.numpy()`, a CPU generator, a product of
  integer matrices, an LSTM's gradient in evaluation mode, and an operation in a forked process.
- It has its own stream of random numbers, which `torch.manual_seed` reseeds.
- Autocast follows CUDA's lists of operations, and tensors really are bfloat16 or float16.
- A `non_blocking` copy to the host holds garbage until the host waits.
- Real processes run torch's own DDP, under NCCL's rules for collectives.

`metered` counts what would cost time on a GPU, and under `memory_of` it can run out of memory.
docs/gpus.md says what it cannot show.
"""

from . import autocast, collectives, copies, kernels, memory, meter, trainer

__all__ = ["autocast", "collectives", "copies", "kernels", "memory", "meter", "trainer"]
