"""What a run folder asks of any module, whether it trains a network or studies a frozen one."""

from typing import Any

from lightning import LightningModule
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from udlens._util.devices import run_seed
from udlens._util.errors import UdlensError

_TRAINER_OPTIONS = ("max_epochs", "max_steps", "gradient_clip_val", "accumulate_grad_batches")


class TaskModule(LightningModule):
    task: str

    def __init__(self) -> None:
        super().__init__()
        #: The latest evaluation's figures, such as `val/upos`.
        self.results: dict[str, float] = {}

    def setup(self, stage: str) -> None:
        """Refuse a Trainer under which the figures would be wrong."""
        if self.trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
            raise UdlensError(
                "weights are kept in float32; use --trainer.precision 32-true, bf16-mixed or "
                "16-mixed"
            )
        strategy = self.trainer.strategy
        # Spawned processes would build and train a network that the caller's module never gets.
        spawns = "MultiProcessing" in type(strategy.launcher).__name__
        whole = isinstance(strategy, SingleDeviceStrategy | DDPStrategy)
        if spawns or not whole or isinstance(strategy, DeepSpeedStrategy):
            raise UdlensError("use --trainer.strategy ddp or auto; in a notebook, use one device")
        if strategy.root_device.type == "mps":
            raise UdlensError("Apple's MPS lacks float64; use --trainer.accelerator cpu")

    def _datamodule(self, having: str = "locations") -> Any:
        data = getattr(self.trainer, "datamodule", None)
        if not hasattr(data, having):
            raise UdlensError("give the Trainer one of udlens's DataModules, as datamodule=")
        return data

    def describe(self) -> dict[str, Any]:
        """What a run folder says of this run."""
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """The options with which the command would repeat this run."""
        model, data = (
            {key: value for key, value in part.hparams.items() if not key.startswith("_")}
            for part in (self, self._datamodule())
        )
        return {
            "task": self.task,
            "seed_everything": run_seed(),
            "model": model,
            "data": data | self._datamodule().locations(),
            "trainer": {key: getattr(self.trainer, key) for key in _TRAINER_OPTIONS},
        }
