"""Deterministic annealing inside one `fit`."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging

from callbacks.checkpoints import Checkpoints
from callbacks.hierarchy import annealing_figures, clusters_of
from callbacks.information_plane import plane_point
from callbacks.modules import module_of
from callbacks.reporter import Reporter
from lightning_modules import ParserModule
from udlens._util.errors import UdlensError
from udlens._util.fitting import assign
from udlens.bottleneck.annealing import Annealer, Round, cluster_log_probabilities
from udlens.bottleneck.refitting import refit_bounds
from udlens.bottleneck.tags import tag_words
from udlens.figures.information import annealing_curves
from udlens.results.measures import chart_title

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(eq=False)
class Annealing(Annealer, Callback):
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

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        module = module_of(pl_module, ParserModule)
        self.grow(clusters_of(module))
        if module.beta_policy.warmup:
            raise UdlensError("annealing sets beta itself; leave --model.beta_warmup at 0")
        if any(isinstance(c, WeightAveraging) for c in trainer.callbacks):  # type: ignore[attr-defined]
            raise UdlensError(
                "weights cannot be averaged across splits and merges; leave averaging out"
            )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if checkpoints := Checkpoints.find(trainer):
            checkpoints.chosen_elsewhere = True
        if not trainer.ckpt_path:
            self.round = Round(self.beta_start)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module_of(pl_module, ParserModule).beta = self.round.beta
        trainer.should_stop = self.round.phase == "finished"

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = module_of(pl_module, ParserModule)
        if self.round.phase == "due":
            chosen = _decided(trainer, module, self.worth_splitting)
            self.split(chosen, trainer.optimizers[0], module.seed_for(self.round.number + 1))
            module.beta = self.round.beta

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = module_of(pl_module, ParserModule)
        if not module.validating_in_training:
            return
        if self.round.phase == "training" and self.converged(module.results["val/objective"]):
            self.merge(_decided(trainer, module, self.separations), trainer.optimizers[0])
            if self.round.merges:
                return
        if self.round.phase == "settling":
            trainer.should_stop |= self.end_round()
            self._keep_round(trainer, module)

    def _keep_round(self, trainer: Trainer, module: ParserModule) -> None:
        state, row = self.round, {}
        if trainer.is_global_zero:
            row = annealing_figures(module, tag_words(module.network, module.examples("dev")))
            counts = {"round": state.number, "splits": len(state.pairs), "merges": state.merges}
            point = plane_point(module, _as_if_finished(module))
            row |= {f"anneal/{name}": value for name, value in (counts | point).items()}
        row = trainer.strategy.broadcast(row)
        Reporter.of(trainer).scalars(row)
        state.log.append({key.partition("/")[2]: value for key, value in row.items()})
        message = "Round %d: beta %.3g, %d splits, %d merges, %d clusters"
        log.info(message, state.number, state.beta, len(state.pairs), state.merges, row["anneal/k"])
        if checkpoints := Checkpoints.find(trainer):
            checkpoints.save_best(trainer, state.number)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        reporter, rows = Reporter.of(trainer), self.round.log
        score = module_of(pl_module, ParserModule).heads[0].score
        if trainer.is_global_zero and rows:
            reporter.table("annealing", rows)
            reporter.figure("annealing", annealing_curves(rows, score))
            for name, y in (("i_yt", "i_yt"), (score, f"{score}_sampled")):
                title = f"Annealing: {chart_title('val/i_xt', f'val/{y}')}"
                points = [row for row in rows if y in row]
                reporter.chart(f"annealing_{name}", points, "i_xt", y, title)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.round)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.round = Round(**state_dict)


def _as_if_finished(module: ParserModule) -> dict[str, float]:
    """The figures that the run would end with if it stopped now. Training is left as it was."""
    bounds = list(clusters_of(module).bound_parameters())
    before = [weights.detach().clone() for weights in bounds]
    refit_bounds(module.network, module.examples("train"), module.examples("dev"))
    results = module.finished_results()
    assign(bounds, before)
    return results


def _decided(
    trainer: Trainer, module: ParserModule, decide: Callable[[np.ndarray], list[T]]
) -> list[T]:
    """What the first process makes of the words' clusters. A collective."""
    decision = []
    if trainer.is_global_zero:
        decision = decide(cluster_log_probabilities(module.network, module.examples("train")))
    return trainer.strategy.broadcast(decision)
