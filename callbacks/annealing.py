"""Deterministic annealing inside one `fit`."""

import logging
import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging

from callbacks.analysis import after_training_validation
from callbacks.checkpoints import Checkpoints
from callbacks.hierarchy import annealing_figures, clusters_of
from callbacks.information_plane import plane_point
from callbacks.modules import module_of
from callbacks.reporter import Reporter
from lightning_modules import ParserModule
from udlens._util.errors import UdlensError, require_at_least, require_fraction, require_positive
from udlens.bottleneck.annealing import Separation, separation
from udlens.bottleneck.tags import encoded_batches, tag_words
from udlens.figures.information import annealing_curves

log = logging.getLogger(__name__)

SAMPLE_WORDS = 20_000
MERGE_THRESHOLDS = {"information": 0.004, "gap": 0.01}


@dataclass
class _Round:
    """Where the loop stands. A checkpoint holds this, so a run resumes inside a round."""

    beta: float
    number: int = 0
    phase: str = "settling"  # then "due" to split, "training", "settling" again, or "finished"
    pairs: list[list[int]] = field(default_factory=list)
    merges: int = 0
    validations: int = 0
    stale: int = 0
    best: float = math.inf
    log: list[dict[str, float]] = field(default_factory=list)


class Annealing(Callback):
    """Split every cluster, lower beta, train until converged, merge the pairs that stayed together.

    After any merge comes one more epoch, so each round ends on a settled state. That state is
    logged and becomes the best checkpoint. The first process decides, and the others follow.

    Args:
        beta_start: Beta for the single first cluster. It replaces model.beta.
        beta_min: Stop before beta would fall below this.
        alpha: Each round divides beta by this.
        max_clusters: Stop at this many clusters. Unset: the bottleneck's size.
        perturbation: The noise that parts two halves, relative to an initial weight row. Much
            below 1, SGD takes many epochs to leave the saddle where they are equal.
        min_share: A cluster with less of the probability mass than this is not split.
        tolerance: A validation is stale unless the dev objective falls by this many nats a word.
        patience: A round has converged after this many stale validations in a row.
        max_round_epochs: The most validations in a round before it counts as converged.
        merge_rule: Merge on the information in the choice between a pair, or on the paper's
            largest gap.
        merge_threshold: Unset: 0.004 nats a word, or a gap of 0.01.
    """

    #: A run under this callback needs no set length.
    ends_training = True

    def __init__(
        self,
        beta_start: float = 1.6,
        beta_min: float = 0.01,
        alpha: float = 2.0,
        max_clusters: int | None = None,
        perturbation: float = 1.0,
        min_share: float = 0.005,
        tolerance: float = 0.01,
        patience: int = 1,
        max_round_epochs: int = 3,
        merge_rule: Literal["information", "gap"] = "information",
        merge_threshold: float | None = None,
    ) -> None:
        require_positive(beta_start=beta_start, beta_min=beta_min)
        require_at_least(
            0, perturbation=perturbation, tolerance=tolerance, merge_threshold=merge_threshold
        )
        require_at_least(
            1, max_clusters=max_clusters, patience=patience, max_round_epochs=max_round_epochs
        )
        require_fraction(min_share=min_share)
        if not alpha > 1 or beta_min > beta_start:
            raise UdlensError(
                "beta must fall: give --anneal.alpha above 1, and beta_min no higher than "
                "beta_start"
            )
        self.beta_min, self.alpha, self.max_clusters = beta_min, alpha, max_clusters
        self.perturbation, self.min_share = perturbation, min_share
        self.tolerance, self.patience, self.max_round_epochs = tolerance, patience, max_round_epochs
        self.merge_rule = merge_rule
        self.merge_threshold = (
            MERGE_THRESHOLDS[merge_rule] if merge_threshold is None else merge_threshold
        )
        self.beta_start, self.round = beta_start, _Round(beta_start)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        module = module_of(pl_module, ParserModule)
        clusters = clusters_of(module)
        if (self.max_clusters or 0) > clusters.size:
            raise UdlensError(
                f"max_clusters is above the bottleneck's {clusters.size} places; "
                "raise --model.bottleneck.size"
            )
        if module.beta_warmup:
            raise UdlensError("annealing sets beta itself; leave --model.beta_warmup at 0")
        if any(isinstance(c, WeightAveraging) for c in trainer.callbacks):  # type: ignore[attr-defined]
            raise UdlensError(
                "weights cannot be averaged across splits and merges; leave averaging out"
            )
        self.clusters, self.cap = clusters, self.max_clusters or clusters.size

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if checkpoints := Checkpoints.find(trainer):
            checkpoints.chosen_elsewhere = True
        if not trainer.ckpt_path:
            self.round = _Round(self.beta_start)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module_of(pl_module, ParserModule).beta = self.round.beta
        trainer.should_stop = self.round.phase == "finished"

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.round.phase == "due":
            self._split(trainer, module_of(pl_module, ParserModule))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not after_training_validation(trainer):
            return
        module = module_of(pl_module, ParserModule)
        if self.round.phase == "training" and self._converged(module.results["val/objective"]):
            self._merge(trainer, module)
            self.round.phase = "settling"
            if self.round.merges:
                return
        if self.round.phase == "settling":
            self._settle(trainer, module)

    def _converged(self, objective: float) -> bool:
        state = self.round
        state.validations += 1
        state.stale = 0 if objective < state.best - self.tolerance else state.stale + 1
        state.best = min(state.best, objective)
        return state.stale >= self.patience or state.validations >= self.max_round_epochs

    @torch.no_grad()
    def _log_probabilities(self, module: ParserModule) -> np.ndarray:
        training = module.training
        batches = encoded_batches(module.network.eval(), module.examples("train"), SAMPLE_WORDS)
        values = torch.cat([code.value.cpu() for _, code in batches]).numpy()
        module.train(training)
        return values

    def _split(self, trainer: Trainer, module: ParserModule) -> None:
        chosen: list[int] = []
        if trainer.is_global_zero:  # the heaviest clusters first, if there is no room for all
            mass = np.exp(self._log_probabilities(module)).mean(0)
            heavy = sorted(
                (c for c in self.clusters.paths if mass[c] >= self.min_share),
                key=lambda c: -mass[c],
            )
            chosen = heavy[: self.cap - len(self.clusters.paths)]
        state = self.round = _Round(
            self.round.beta / self.alpha, self.round.number + 1, "training", log=self.round.log
        )
        module.beta = state.beta
        noise = torch.Generator().manual_seed(module.seed_for(state.number))
        for cluster in trainer.strategy.broadcast(chosen):
            state.pairs.append(
                [cluster, self.clusters.split(cluster, state.beta, self.perturbation, noise)]
            )
            self._reset_optimizer(trainer, *state.pairs[-1])

    def _merge(self, trainer: Trainer, module: ParserModule) -> None:
        apart: list[Separation] = []
        if trainer.is_global_zero:
            log_probabilities = self._log_probabilities(module)
            apart = [separation(log_probabilities, *pair) for pair in self.round.pairs]
        for pair, result in zip(self.round.pairs, trainer.strategy.broadcast(apart), strict=True):
            if getattr(result, self.merge_rule) <= self.merge_threshold:
                self.clusters.merge(pair[0], pair[1], result.share)
                self._reset_optimizer(trainer, *pair)
                self.round.merges += 1

    def _reset_optimizer(self, trainer: Trainer, cluster: int, sibling: int) -> None:
        """Drop the pair's momentum. The gradient's scale is kept: at zero, Adam would leap."""
        for parameter in (*self.clusters.cluster_weights, *self.clusters.cluster_logits):
            if moments := trainer.optimizers[0].state.get(parameter):
                moments["exp_avg"][[cluster, sibling]] = 0
                moments["exp_avg_sq"][sibling] = moments["exp_avg_sq"][cluster]

    def _settle(self, trainer: Trainer, module: ParserModule) -> None:
        state, k = self.round, len(self.clusters.paths)
        last = k >= self.cap or state.beta / self.alpha < self.beta_min * (1 - 1e-9)
        state.phase = "finished" if last else "due"
        trainer.should_stop |= last
        row: dict[str, float] = {}
        if trainer.is_global_zero:
            row = annealing_figures(module, tag_words(module.network, module.examples("dev")))
            own = {"round": state.number, "splits": len(state.pairs), "merges": state.merges}
            row |= {f"anneal/{name}": value for name, value in (own | plane_point(module)).items()}
        row = trainer.strategy.broadcast(row)
        Reporter.of(trainer).scalars(row)
        state.log.append({key.partition("/")[2]: value for key, value in row.items()})
        log.info(
            "Round %d: beta %.3g, %d splits, %d merges, %d clusters",
            state.number,
            state.beta,
            len(state.pairs),
            state.merges,
            k,
        )
        if checkpoints := Checkpoints.find(trainer):
            checkpoints.save_best(trainer, state.number)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        reporter, rows = Reporter.of(trainer), self.round.log
        score = module_of(pl_module, ParserModule).heads[0].score
        if trainer.is_global_zero and rows:
            reporter.table("annealing", rows)
            reporter.figure("annealing", annealing_curves(rows, score))
            for name, y, title in (
                ("i_yt", "i_yt", "I(Y;T), at least"),
                (score, f"{score}_sampled", f"{score} of sampled tags"),
            ):
                points = [row for row in rows if y in row]
                title = f"Annealing: {title}, against I(X;T), at most"
                reporter.chart(f"annealing_{name}", points, "i_xt", y, title)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.round)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.round = _Round(**state_dict)
