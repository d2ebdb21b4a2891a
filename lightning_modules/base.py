"""The steps that every module shares: the optimiser, the loss's weighting, and evaluation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from lightning_modules.metrics import SentenceTotals, WordMean
from lightning_modules.schedules import check_length, total_steps
from lightning_modules.stored import StoredModule
from udlens._util.devices import derived_seed, run_seed
from udlens._util.errors import UdlensError, require_at_least, require_positive
from udlens._util.fitting import Schedule, learning_rate_factor
from udlens._util.precision import full_precision
from udlens._util.staggering import Job, Staggered
from udlens._util.transfers import to_device
from udlens.bottleneck.evaluation import Columns
from udlens.data.examples import B
from udlens.results.measures import PREFIXES


class UDModule(StoredModule, Generic[B]):
    """A subclass gives a loss summed over words, and sums for each held-out sentence."""

    def __init__(self, learning_rate: float, weight_decay: float, schedule: Schedule) -> None:
        super().__init__()
        require_positive(learning_rate=learning_rate)
        require_at_least(0, weight_decay=weight_decay)
        self.learning_rate, self.weight_decay, self.schedule = learning_rate, weight_decay, schedule
        self.train_loss = WordMean()
        #: The latest evaluation's sums by sentence.
        self.by_sentence: Columns = {}
        self._steps = 1.0
        self._totals: list[SentenceTotals] = []  # in a list, so that it is no submodule
        self._evaluations: Staggered[None] = Staggered()
        self._validated_step = -1

    def summed_loss(self, batch: B) -> tuple[Tensor, Tensor]:
        """What to differentiate and what to report, both summed over the batch's words."""
        raise NotImplementedError

    def measure(self, batch: B) -> Columns:
        """Sums for each sentence of the batch."""
        raise NotImplementedError

    def measuring(self, batch: B) -> Job[Columns]:
        """The same as a job, for a module whose sums would have to wait for the device."""
        yield from ()
        return self.measure(batch)

    def summarise(self, totals: dict[str, float]) -> dict[str, float]:
        """Figures from the sums over a whole split."""
        return {name: total / totals["words"] for name, total in totals.items() if name != "words"}

    def results_of(self, columns: Columns) -> dict[str, float]:
        """The same from each sentence's sums, for figures that need more than their totals."""
        return self.summarise({name: column.sum().item() for name, column in columns.items()})

    def constant_columns(self, split: str) -> Columns:
        """Sums for each sentence of a split that do not depend on the weights."""
        return {}

    def finished_columns(self, columns: Columns, split: str) -> Columns:
        """An evaluation's sums, with any that are too slow to work out during training."""
        return columns

    def sentence_columns(self) -> Columns:
        """The sums of the latest evaluation by which runs are compared, sentence by sentence."""
        given = {key.partition("/")[2] for key in self.results}
        names = ("words", *self.score_names, *self.by_sentence)
        return {name: self.by_sentence[name] for name in names if name in given}

    def make_optimizer(self) -> Optimizer:
        raise NotImplementedError

    def selection_score(self) -> float | None:
        """The latest validation's merit (higher is better), or None if it may not be chosen."""
        raise NotImplementedError

    def calibrate(self) -> None:
        """Fit what is cheap enough to follow the weights at every validation."""

    def refit(self) -> None:
        """Fit what is worth fitting only to finished weights."""

    @property
    def score_names(self) -> Sequence[str]:
        """The sums that count right answers, the headline first."""
        return ()

    @property
    def progress(self) -> float:
        return min(1.0, self.trainer.global_step / self._steps)

    @property
    def _annealed(self) -> bool:
        """Whether a callback ends the run itself, which then needs no set length."""
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        return any(getattr(callback, "ends_training", False) for callback in callbacks)

    def schedules(self) -> list[str]:
        """The options in force that move over the length of a run."""
        return [] if self.schedule == "constant" or self._annealed else ["the learning rate"]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            check_length(self.trainer, self.schedules())

    def adamw(self, groups: ParamsT, betas: tuple[float, float]) -> Optimizer:
        return torch.optim.AdamW(
            groups, self.learning_rate, betas, weight_decay=self.weight_decay, fused=True
        )

    def configure_optimizers(self) -> OptimizerLRScheduler:
        steps = self._steps = total_steps(self.trainer, len(self.data.training_shards()))
        optimizer = self.make_optimizer()
        rates = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: learning_rate_factor(self.schedule, step, steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": rates, "interval": "step"}}

    def optimizer_step(
        self,
        epoch: int,
        batch_idx: int,
        optimizer: Any,
        optimizer_closure: Callable[[], Any] | None = None,
    ) -> None:
        """A fused optimiser skips an overflow of float16 with no wait, but unscales too late."""
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)

        def unscaled() -> Any:
            loss = optimizer_closure and optimizer_closure()
            if loss is not None and scaler and optimizer.defaults.get("fused"):
                scaler.unscale_(optimizer.optimizer)
            return loss

        optimizer.step(closure=unscaled)

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip each parameter group on its own, so that one's gradient never shrinks another's."""
        if gradient_clip_val:
            clip = clip_grad_value_ if gradient_clip_algorithm == "value" else clip_grad_norm_
            for group in optimizer.param_groups:
                clip(group["params"], gradient_clip_val, foreach=True)

    @staticmethod
    def seed_for(*purpose: int) -> int:
        """A seed that follows from the run's own and from `purpose` alone."""
        return derived_seed(run_seed(), *purpose)

    def log_results(self, results: Mapping[str, float]) -> None:
        """Log figures that are the same on every process, to the last bit. A collective."""
        # On the module's device: `log` moves no tensor, and NCCL takes none from the CPU.
        values = to_device(np.array([*results.values()], np.float64), self.device)
        exact = dict(zip(results, values, strict=True))
        self.log_dict(exact, sync_dist=True, reduce_fx="max", on_step=False, on_epoch=True)

    def on_train_start(self) -> None:
        self.train()  # a loaded or evaluated module may have been left without dropout
        self._validated_step = -1

    def on_train_epoch_start(self) -> None:
        """Seed each epoch afresh, so that a run resumed at its start repeats the same draws."""
        torch.manual_seed(self.seed_for(self.current_epoch, self.global_rank))
        self.train_loss.reset()

    def training_step(self, batch: B, batch_idx: int) -> Tensor:
        loss, reported = self.summed_loss(batch)
        if batch.weight:
            self.train_loss.update(reported, sum(batch.inputs.layout.lengths))
        return loss * self.loss_weight(batch)

    def loss_weight(self, batch: B) -> float:
        return batch.weight

    def training_results(self) -> dict[str, float]:
        """This epoch's mean loss. A collective, which stops the run if training has diverged."""
        loss = self.train_loss.compute()
        if not torch.stack([t.isfinite().all() for t in (loss, *self.network.parameters())]).all():
            raise self._divergence()
        return {
            "train/loss": loss.item(),
            "train/learning_rate": self.trainer.optimizers[0].param_groups[0]["lr"],
        }

    def _divergence(self) -> UdlensError:
        return UdlensError(
            f"the loss turned NaN or infinite in epoch {self.current_epoch + 1}, so training "
            "stopped. The checkpoints saved before it are kept. Lower --model.learning_rate"
        )

    def on_train_epoch_end(self) -> None:
        if self._validated_step != self.trainer.global_step:
            self.log_results(self.training_results())

    @property
    def validating_in_training(self) -> bool:
        return self.trainer.state.fn == "fit" and not self.trainer.sanity_checking

    @property
    def on_own_data(self) -> bool:
        seen, data = self.trained_on, self.data.describe()
        return seen is not None and (seen["train"], seen["val"]) == (data["train"], data["val"])

    def settle(self) -> None:
        """Refit and calibrate finished weights, once. Only their own train and dev may do it."""
        if not self.settled and self.on_own_data:
            with full_precision(self.device):
                self.refit()
                self.calibrate()
            self.settled = True

    def on_validation_epoch_start(self) -> None:
        self._totals, self._evaluations = [], Staggered()
        if self.validating_in_training:
            # With the validation's figures, so that they share a row and any callback sees both.
            self.log_results(self.training_results())
            self._validated_step = self.trainer.global_step
            self.calibrate()
        elif not self.trainer.sanity_checking:
            self.settle()

    def on_test_epoch_start(self) -> None:
        self._totals, self._evaluations = [], Staggered()
        self.settle()

    def validation_step(self, batch: B, batch_idx: int) -> None:
        trainer = self.trainer
        counts = (
            trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        )
        self._evaluate(batch, "dev", last=batch_idx + 1 == counts[0])

    def test_step(self, batch: B, batch_idx: int) -> None:
        self._evaluate(batch, "test", last=batch_idx + 1 == self.trainer.num_test_batches[0])

    def _evaluate(self, batch: B, split: str, last: bool) -> None:
        # Always in float32, so that the figures are those of `udlens predict`.
        with full_precision(self.device):
            self._evaluations.add(self._add_up(batch, split))
            if last:  # and no later, since a callback may then swap the weights
                self._evaluations.finish()

    def _add_up(self, batch: B, split: str) -> Job[None]:
        values = {"words": batch.inputs.layout.sizes} | (yield from self.measuring(batch))
        if not self._totals:
            totals = SentenceTotals(len(self.data.sentences(split)), values)
            self._totals = [totals.to(self.device)]
        weighted = {name: sums * batch.weight for name, sums in values.items()}
        self._totals[0].update(batch.sentence_ids, weighted)

    def on_validation_epoch_end(self) -> None:
        self._finish("dev")

    def on_test_epoch_end(self) -> None:
        self._finish("test")

    def _finish(self, split: str) -> None:
        measured = self._totals.pop().columns()
        # The loss on train is from before the last step, which may be the one that overflows.
        if self.validating_in_training and any(sums.isnan().any() for sums in measured.values()):
            raise self._divergence()
        self.by_sentence = measured | self.constant_columns(split)
        if self.trainer.state.fn != "fit":
            self.by_sentence = self.finished_columns(self.by_sentence, split)
        self.results = self.split_results(split, self.by_sentence)
        self.log_results(self.results)

    def split_results(self, split: str, by_sentence: Columns) -> dict[str, float]:
        """The figures of `dev` or `test` under their keys, with those of each treebank."""
        found: dict[str, float] = {}
        spans = {"": slice(None)}
        if len(self.data.parts) > 1:
            spans |= {f"/{name}": span for name, span in self.data.spans(split).items()}
        for suffix, span in spans.items():
            columns = {name: column[span] for name, column in by_sentence.items()}
            if words := round(columns["words"].sum().item()):
                results = self.results_of(columns) | {"words": words}
                found |= {f"{PREFIXES[split]}/{key}{suffix}": v for key, v in results.items()}
        return found

    def describe(self) -> dict[str, Any]:
        """What a run folder says of this run, with the settings worked out from the data."""
        treebank = self.data.treebank
        info = {
            "task": self.task,
            "method": self.task,
            "score": next(iter(self.score_names), None),
            "scores": list(self.score_names),
            "treebank": treebank.name,
            "treebanks": [part.name for part in self.data.parts],
            "note": treebank.note,
            "skipped": len(treebank.skipped),
            "fingerprints": self.data.fingerprints(),
            "parameters": sum(p.numel() for p in self.network.parameters()),
        }
        if self.trainer.state.fn == "fit":
            info |= {"epochs": self.trainer.max_epochs, "batch_words": self.data.batch_words}
        return info
