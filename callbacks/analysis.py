"""The base of callbacks that study a finished model."""

import hashlib
from typing import ClassVar, Generic, TypeVar, cast

from lightning import Callback, LightningModule, Trainer

from callbacks.modules import module_of
from callbacks.outputs import Outputs
from callbacks.reporter import Reporter
from datamodules import ParserDataModule, TreebankDataModule
from lightning_modules import ParserModule, UDModule
from udlens._util.devices import ending_together, evaluating_on
from udlens._util.errors import UdlensError
from udlens._util.fitting import eval_mode

M = TypeVar("M", bound=UDModule)
D = TypeVar("D", bound=TreebankDataModule)


class Analysis(Callback, Generic[M, D]):
    """Runs after `fit`, `validate` or `test`, once for the same weights on the same data.

    It runs on the first process alone, on whole splits, so it must use no collective. Held-out
    words are always dev's, so that its figures are the same whenever it is run.
    """

    #: The modules that it can study.
    module_type: ClassVar[type[UDModule]] = UDModule
    #: Cleared by `udlens fit`, which analyses its best checkpoint and not its last weights.
    after_fit = True
    _analysed: str | None = None

    def analyse(self, module: M, data: D, reporter: Outputs) -> None:
        raise NotImplementedError

    def why_idle(self, module: M, data: D) -> str | None:
        """Why it would find nothing in this run, if that is known before any training."""
        return None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        module = module_of(pl_module, self.module_type)
        if why := self.why_idle(cast(M, module), cast(D, module.data)):
            raise UdlensError(f"{type(self).__name__} would have no effect: {why}. Leave it out")

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.after_fit:
            return
        left_on = pl_module.device  # Lightning has already taken it off the GPU
        try:
            self._run_once(trainer, pl_module.to(trainer.strategy.root_device))
        finally:
            pl_module.to(left_on)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._run_once(trainer, pl_module)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run_once(trainer, pl_module)

    def _run_once(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = module_of(pl_module, self.module_type)
        with evaluating_on(module.device), eval_mode(module), ending_together(trainer.world_size):
            module.settle()
            if trainer.is_global_zero and (digest := _digest(module)) != self._analysed:
                self.analyse(cast(M, module), cast(D, module.data), Reporter.of(trainer))
                self._analysed = digest


class ParserAnalysis(Analysis[ParserModule, ParserDataModule]):
    module_type = ParserModule


def _digest(module: UDModule) -> str:
    digest = hashlib.sha256(str(module.data.fingerprints()).encode())
    for weights in module.parameters():
        digest.update(weights.detach().cpu().numpy().tobytes())
    return digest.hexdigest()
