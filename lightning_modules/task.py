"""What a run folder asks of any module, whether it trains a network or studies a frozen one."""

from typing import Any

from lightning import LightningModule

from udlens._util.devices import run_seed
from udlens._util.errors import UdlensError

_TRAINER_OPTIONS = ("max_epochs", "max_steps", "gradient_clip_val", "accumulate_grad_batches")


class TaskModule(LightningModule):
    task: str

    def __init__(self) -> None:
        super().__init__()
        #: The latest evaluation's figures, such as `val/upos`.
        self.results: dict[str, float] = {}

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
