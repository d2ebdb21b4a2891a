"""Trainers under which a module's figures would be wrong. They are refused before training."""

from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from udlens._util.errors import UdlensError


def check_trainer(trainer: Trainer) -> None:
    if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
        raise UdlensError(
            "weights are kept in float32; use --trainer.precision 32-true, bf16-mixed or 16-mixed"
        )
    strategy = trainer.strategy
    # Spawned processes would build and train a network that the caller's module never gets.
    spawns = "MultiProcessing" in type(strategy.launcher).__name__
    whole = isinstance(strategy, SingleDeviceStrategy | DDPStrategy)
    if spawns or not whole or isinstance(strategy, DeepSpeedStrategy):
        raise UdlensError("use --trainer.strategy ddp or auto; in a notebook, use one device")
    if strategy.root_device.type == "mps":
        raise UdlensError("Apple's MPS lacks float64; use --trainer.accelerator cpu")


def check_length(trainer: Trainer, schedules: list[str]) -> None:
    """`schedules` names the options in force that move from a run's start to its end."""
    if trainer.max_epochs == -1 and trainer.max_steps == -1 and schedules:
        raise UdlensError(
            f"this run has no set length, so {' and '.join(schedules)} would never move; give "
            "--trainer.max_epochs or max_steps (max_time may stand beside them)"
        )
