"""Who starts a run's processes: torchrun, SLURM's srun, or else Lightning itself.

Lightning takes any SLURM variable to mean srun. Here srun counts only where it has started several
tasks for a run that asks for several processes, and torchrun goes first, since it runs inside srun.
"""

import logging
import os
from typing import Any

from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from udlens._util.errors import UdlensError, first_line
from udlens_cli.training.spelling import as_list

log = logging.getLogger(__name__)

_EVERY_DEVICE = (-1, "-1", "auto")


def place_processes(options: dict[str, Any]) -> int:
    """Complete the Trainer's options from the launcher's environment, and count the processes."""
    plugins = as_list(options["plugins"])
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        if TorchElasticEnvironment.detect():
            _under_torchrun(options)
        elif SLURMEnvironment.detect():
            options["plugins"] = [*plugins, _under_slurm(options)]
    return _devices(options) * options["num_nodes"]


def _devices(options: dict[str, Any]) -> int:
    """How many devices the options name on this machine."""
    accelerator, devices = options["accelerator"], options["devices"]
    if isinstance(accelerator, str):
        name = "cuda" if accelerator in ("auto", "gpu") else accelerator
        accelerator = AcceleratorRegistry.get(name) if name in AcceleratorRegistry else None
    if not (accelerator and accelerator.is_available()):
        return 1  # the Trainer says what is wrong
    try:
        parsed = accelerator.parse_devices(
            accelerator.auto_device_count() if devices == "auto" else devices
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UdlensError(f"--trainer.devices does not work here: {first_line(error)}") from None
    return parsed if isinstance(parsed, int) else len(parsed or ())


def _under_torchrun(options: dict[str, Any]) -> None:
    world = int(os.environ["WORLD_SIZE"])
    each = int(os.environ.get("LOCAL_WORLD_SIZE") or _devices(options))
    if options["devices"] in (1, "1", *_EVERY_DEVICE):
        options["devices"] = each
    if options["num_nodes"] == 1:
        options["num_nodes"] = max(1, world // each)
    if (_devices(options), options["num_nodes"] * each) != (each, world):
        raise UdlensError(
            f"torchrun started {world} processes, {each} on this machine, but {_asked(options)}; "
            "leave --trainer.devices and --trainer.num_nodes out, or change --nproc-per-node "
            "and --nnodes"
        )


def _under_slurm(options: dict[str, Any]) -> ClusterEnvironment:
    tasks, devices = int(os.environ["SLURM_NTASKS"]), _devices(options)
    in_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    if tasks == 1 or in_batch_script:
        if options["num_nodes"] > 1 and "NODE_RANK" not in os.environ:
            raise UdlensError(
                f"SLURM started this one process, but {_asked(options)}; "
                "start it with srun --nodes and --ntasks-per-node"
            )
        return LightningEnvironment()
    every_device = options["devices"] in _EVERY_DEVICE
    if devices * options["num_nodes"] == 1 and options["strategy"] == "auto" and not every_device:
        log.warning(
            "Each of SLURM's %d tasks makes a run of its own. For one run on all of them, add "
            "--config multi-gpu.",
            tasks,
        )
        return LightningEnvironment()
    if options["num_nodes"] == 1:
        options["num_nodes"] = int(os.environ.get("SLURM_NNODES", 1))
    each = os.environ.get("SLURM_NTASKS_PER_NODE")
    if each != str(devices) or tasks != devices * options["num_nodes"]:
        found = f"{each} on each machine" if each else "with no --ntasks-per-node"
        raise UdlensError(
            f"SLURM started {tasks} tasks, {found}, but {_asked(options)}; give srun "
            "--nodes, --gpus-per-node and as many --ntasks-per-node, in place of --ntasks and "
            "--gpus-per-task"
        )
    return SLURMEnvironment(auto_requeue=False)  # last.ckpt is the way back in


def _asked(options: dict[str, Any]) -> str:
    return f"the trainer has devices={_devices(options)} and num_nodes={options['num_nodes']}"
