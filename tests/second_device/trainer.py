"""`Trainer(accelerator="sim")`, with any number of devices and in any mixed precision.

Lightning chooses a strategy and a precision plugin by the names of the accelerators that it knows,
so both choices are amended here. Each process sees its device as `sim:0`.
"""

import torch
from lightning.pytorch.accelerators import AcceleratorRegistry, CPUAccelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector

from .backend import SIM
from .collectives import BACKEND


class Sim(CPUAccelerator):
    def setup_device(self, device):
        pass

    @staticmethod
    def get_parallel_devices(devices):
        return [SIM] * devices


class _Alone(SingleDeviceStrategy):
    """It holds a logged tensor to NCCL's first rule, which so needs no second process."""

    is_distributed = True  # or `log` would ignore `sync_dist`

    def reduce(self, tensor, *args, **kwargs):
        if isinstance(tensor, torch.Tensor) and tensor.is_cpu:
            raise RuntimeError("No backend type associated with device type cpu")
        return tensor


class _Together(DDPStrategy):
    def determine_ddp_device_ids(self):
        return None  # with any, Lightning opens a CUDA stream


def _init_strategy(connector, usual=_AcceleratorConnector._init_strategy):
    usual(connector)
    if isinstance(connector.accelerator, Sim):
        several = isinstance(connector.strategy, DDPStrategy)
        connector.strategy = _Together(process_group_backend=BACKEND) if several else _Alone(SIM)


def _init_precision(connector, usual=_AcceleratorConnector._check_and_init_precision):
    precision = connector._precision_flag
    if not (isinstance(connector.accelerator, Sim) and precision.endswith("-mixed")):
        return usual(connector)
    scaler = torch.amp.GradScaler(SIM.type) if precision == "16-mixed" else None
    return MixedPrecision(precision, SIM.type, scaler)


AcceleratorRegistry.register(SIM.type, Sim)
_AcceleratorConnector._init_strategy = _init_strategy
_AcceleratorConnector._check_and_init_precision = _init_precision
