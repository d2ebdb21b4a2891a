"""What every trial would import, loaded once in the process that trials are forked from.

Nothing here may start threads or touch CUDA, since neither survives a fork.
"""

import gc
import importlib
import os

import torch

from udlens.networks.decoding import decode

_MODULES = (
    "udlens_cli.training.session",
    "udlens_cli.sweeps.local",
    "matplotlib.backends.backend_agg",
    "pandas",
    "threadpoolctl",
    "torch._dynamo",  # which the first optimiser imports
    "wandb",
)

# Without this, a module that asks whether there is a GPU starts CUDA.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
gc.set_threshold(50_000)  # as the command does
for _name in _MODULES:
    importlib.import_module(_name)
decode(torch.zeros(1, 2, 2), [1])  # Numba loads its own tables with the first compiled loop
gc.freeze()  # or each trial's first collection would walk, and so copy, every page
