"""The training glue that the tagger and the parser share."""

import os
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from lightning_modules.metrics import SentenceTotals, WordMean
from lightning_modules.schedules import Schedule, learning_rate_factor, total_steps
from udlens.checkpoint import RECORD, Checkpoint, network_record
from udlens.errors import UdlensError, require_at_least, require_positive


class UDModule(LightningModule):
    """The network is built in `configure_model`, once the DataModule knows the vocabularies."""

    task: ClassVar[str]
    network: Any

    def __init__(self, learning_rate: float, weight_decay: float, schedule: Schedule) -> None:
        super().__init__()
        require_positive(learning_rate=learning_rate)
        require_at_least(0, weight_decay=weight_decay)
        self.learning_rate, self.weight_decay, self.schedule = learning_rate, weight_decay, schedule
        self.train_loss = WordMean()
        #: Weights to start from or to evaluate, loaded as soon as the network is built.
        self.initial: Checkpoint | None = None
        #: The latest evaluation's figures, such as `val/las`, and its sums by sentence.
        self.figures: dict[str, float] = {}
        self.by_sentence: dict[str, Tensor] = {}
        self._steps = 1.0
        self._totals: list[SentenceTotals] = []

    def build_network(self, training: bool) -> None:
        raise NotImplementedError

    def summed_loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        """What to differentiate and what to report, both summed over the batch's words."""
        raise NotImplementedError

    def measure(self, batch: Any) -> dict[str, Tensor]:
        """Sums for each sentence of the batch."""
        raise NotImplementedError

    def summarise(self, totals: dict[str, float]) -> dict[str, float]:
        """Figures from the sums over a whole split."""
        return {name: total / totals["words"] for name, total in totals.items() if name != "words"}

    def make_optimizer(self) -> Optimizer:
        raise NotImplementedError

    def selection_score(self) -> float | None:
        """The latest validation's merit (higher is better), or None if it may not be chosen."""
        raise NotImplementedError

    @property
    def data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def progress(self) -> float:
        return min(1.0, self.trainer.global_step / self._steps)

    def configure_model(self) -> None:
        if not hasattr(self, "network"):
            self.build_network(training=self.trainer.state.fn == "fit")
            if self.initial:
                self.initial.load_into(self.network)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go back to a checkpoint of this run."""
        checkpoint.load_into(self.network)

    def adamw(self, groups: Any, betas: tuple[float, float]) -> Optimizer:
        # A fused optimiser unscales float16 gradients itself, which would be too late for clipping.
        fused = getattr(self.trainer.precision_plugin, "scaler", None) is None
        return torch.optim.AdamW(
            groups, self.learning_rate, betas, weight_decay=self.weight_decay, fused=fused
        )

    def configure_optimizers(self) -> Any:
        steps = self._steps = total_steps(self.trainer, len(self.data.training_shares()))
        optimizer = self.make_optimizer()
        rates = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: learning_rate_factor(self.schedule, step, steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": rates, "interval": "step"}}

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip each parameter group on its own, so that one's gradient never shrinks another's."""
        if gradient_clip_val:
            clip = (
                torch.nn.utils.clip_grad_value_
                if gradient_clip_algorithm == "value"
                else torch.nn.utils.clip_grad_norm_
            )
            for group in optimizer.param_groups:
                clip(group["params"], gradient_clip_val, foreach=True)

    @staticmethod
    def seed_for(*purpose: int) -> int:
        """A seed that follows from the run's own and from `purpose` alone."""
        key = [int(os.environ.get("PL_GLOBAL_SEED", 0)), *purpose]
        return int(np.random.SeedSequence(key).generate_state(1)[0])

    def on_train_epoch_start(self) -> None:
        """Seed each epoch afresh, so that a run resumed at its start repeats the same draws."""
        torch.manual_seed(self.seed_for(self.current_epoch, self.global_rank))
        self.train_loss.reset()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss, reported = self.summed_loss(batch)
        if batch.weight:
            self.train_loss.update(reported, sum(batch.inputs.layout.lengths))
        return loss * self.loss_weight(batch)

    def loss_weight(self, batch: Any) -> float:
        return batch.weight

    def training_figures(self) -> dict[str, float]:
        """This epoch's mean loss. A collective, which stops the run if training has diverged."""
        loss = self.train_loss.compute()
        if not (loss.isfinite() and all(p.isfinite().all() for p in self.network.parameters())):
            raise UdlensError(
                f"the loss turned NaN or infinite in epoch {self.current_epoch + 1}, so training "
                "stopped. "
                "The checkpoints saved before it are kept. Lower --model.learning_rate"
            )
        return {
            "train/loss": loss.item(),
            "train/learning_rate": self.trainer.optimizers[0].param_groups[0]["lr"],
        }

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.training_figures()

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._evaluate(batch, "dev")

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._evaluate(batch, "test")

    def _evaluate(self, batch: Any, split: str) -> None:
        # Always in float32, so that the figures are those of `udlens predict`.
        with torch.autocast(self.device.type, enabled=False):
            values = {"words": batch.inputs.layout.sizes} | self.measure(batch)
        if not self._totals:
            self._totals = [
                SentenceTotals(len(self.data.sentences(split)), list(values)).to(self.device)
            ]
        self._totals[0].update(
            batch.sentence_ids, {name: v * batch.weight for name, v in values.items()}
        )

    def on_validation_epoch_end(self) -> None:
        self._finish("val")

    def on_test_epoch_end(self) -> None:
        self._finish("test")

    def _finish(self, prefix: str) -> None:
        self.by_sentence = self._totals.pop().columns()
        totals = {name: column.sum().item() for name, column in self.by_sentence.items()}
        figures = self.summarise(totals) | {"words": round(totals["words"])}
        self.figures = {f"{prefix}/{name}": value for name, value in figures.items()}
        self.log_dict({name: float(value) for name, value in self.figures.items()})

    def describe(self) -> dict[str, Any]:
        """What a run folder says of this run, with the settings worked out from the data."""
        treebank, training = self.data.treebank, self.trainer.state.fn == "fit"
        info = {
            "task": self.task,
            "method": self.task,
            "treebank": treebank.name,
            "note": treebank.note,
            "fingerprints": self.data.fingerprints(),
            "parameters": sum(p.numel() for p in self.network.parameters()),
        }
        return info | (
            {"epochs": self.trainer.max_epochs, "batch_words": self.data.batch_words}
            if training
            else {}
        )

    def record(self) -> dict[str, Any]:
        """What a checkpoint says of its weights."""
        return network_record(self.network) | {"data": self.data.describe()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[RECORD] = checkpoint.get(RECORD, {}) | self.record()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint[RECORD]["vocabulary"] != self.network.vocabulary.to_dict():
            raise UdlensError(
                "the checkpoint has other vocabularies than this data; "
                "call datamodule.adopt(read_checkpoint(path)) first"
            )
