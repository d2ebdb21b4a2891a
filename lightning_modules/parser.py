"""The information bottleneck: its options, and when its objective and beta's policy are called."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from inspect import signature
from statistics import fmean
from typing import Any, Literal

from torch import Tensor

from lightning_modules.heads import HeadsModule
from udlens._util.errors import UdlensError, require_at_least, require_fraction, require_positive
from udlens._util.fitting import Schedule
from udlens.bottleneck import Bottleneck, Gaussian, VariationalBottleneck
from udlens.bottleneck.objective import objective
from udlens.bottleneck.policy import DEFAULT_BETA, RateRange, TargetRate, Weights, policy_for
from udlens.bottleneck.rates import RateTable, check_rate, require_rate_table
from udlens.data.examples import ParserBatch
from udlens.embeddings.lookup import restore_source
from udlens.heads import Head, LabelHead, TreeHead, choose_heads
from udlens.models.parser import Parser
from udlens.networks.biaffine import ParserSettings
from udlens.runtime.old_reading import reading_of
from udlens.storage.checkpoint import Checkpoint
from udlens.storage.record import Record

_RECIPE_NAMES = {
    "Gaussian": "vib-continuous",
    "Categorical": "vib-discrete",
    "GaussianCurve": "vib-curve",
    "CategoricalCurve": "vib-curve-discrete",
    "Clusters": "anneal",
    "Identity": "iden",
    "PCA": "pca",
    "MLP": "mlp",
    "GoldPOS": "gold-pos",
}


class ParserModule(HeadsModule):
    """The information bottleneck, for parsing or for any other targets.

    Args:
        bottleneck: What turns a word vector into a tag. Unset: udlens.bottleneck.Gaussian.
        beta: Weight of KL(p || r), the bound on I(X;T), in the loss of each word.
        gamma: Weight of KL(p || s), the information taken from context. Unset: equal to beta.
        beta_warmup: Share of training over which beta and gamma rise from 0.
        samples: Tags drawn for each word in a step.
        loss: Normalise the tree's loss over single-root trees, or over each word's heads.
            Evaluation always uses trees.
        select_by: Choose the best checkpoint by the mean of the targets' dev scores (las is
            another name for that), or by the dev objective, as sweeps of beta should.
        finetune: Train the encoder too.
        encoder_learning_rate: The encoder's peak learning rate when it is trained.
        lstm_units: Units in each direction of a head's LSTM.
        lstm_layers: Layers of the tree's LSTM.
        arc_size: Width of the arc scorer.
        label_size: Width of the label scorer.
        dropout: Inside the heads.
        input_dropout: On the word vectors.
        tag_dropout: On the tags, as the heads read them.
        learning_rate: The peak of the schedule, for AdamW.
        weight_decay: Decoupled weight decay.
        schedule: The course of the learning rate.
        targets: What the tags are for: any of tree, upos, xpos, feats, feats:NAME, deprel,
            misc:KEY and column:NAME. Unset: the tree, unless there is a head.
        head: A head by class path, for a target of your own. It comes before the targets.
        label_layers: Layers of a label target's LSTM. With 0, it reads each word's tag alone.
        mix_bands: Learn a mix of the bands of --data.bands, which otherwise stand side by side.
        character_units: Join a character LSTM's states, this many a direction, to the vectors.
        target_rate: The i_xt to reach on dev, in nats a word. Beta is steered to meet it, and
            the last weights are kept as the best.
    """

    task = "parser"
    #: Set by the command, which refuses idle options itself but lets those of stored runs pass.
    options_checked = False

    def __init__(
        self,
        bottleneck: Bottleneck | None = None,
        beta: float = DEFAULT_BETA,
        gamma: float | None = None,
        beta_warmup: float = 0.0,
        samples: int = 1,
        loss: Literal["tree", "head"] = "tree",
        select_by: Literal["score", "objective", "las"] = "score",
        finetune: bool = False,
        encoder_learning_rate: float = 5e-5,
        lstm_units: int = 200,
        lstm_layers: int = 2,
        arc_size: int = 200,
        label_size: int = 64,
        dropout: float = 0.33,
        input_dropout: float = 0.3,
        tag_dropout: float = 0.0,
        learning_rate: float = 0.003,
        weight_decay: float = 0.1,
        schedule: Schedule = "one-cycle",
        targets: list[str] | str | None = None,
        head: Head | None = None,
        label_layers: int = 1,
        mix_bands: bool = False,
        character_units: int = 0,
        target_rate: float | None = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay, schedule)
        require_at_least(0, beta=beta, gamma=gamma, character_units=character_units)
        require_at_least(1, samples=samples)
        require_fraction(beta_warmup=beta_warmup)
        require_positive(encoder_learning_rate=encoder_learning_rate)
        # Among the hyperparameters, both stand as class path and options.
        if isinstance(bottleneck, Mapping):
            bottleneck = Bottleneck.restore(bottleneck)
        if isinstance(head, Mapping):
            head = Head.restore(head)
        bottleneck = bottleneck or Gaussian()
        self.save_hyperparameters(ignore=["bottleneck", "head"])
        self.save_hyperparameters(
            {"bottleneck": bottleneck.describe(), "head": head and head.describe()}
        )
        self._bottleneck, self.heads = [bottleneck], choose_heads(targets, head, loss, label_layers)
        if finetune and not bottleneck.reads_vectors:
            raise UdlensError("finetune needs word vectors, and this bottleneck reads none")
        self.settings = ParserSettings(
            lstm_units, lstm_layers, arc_size, label_size, dropout, input_dropout, tag_dropout
        )
        self.beta_policy = policy_for(bottleneck, beta, gamma, beta_warmup, target_rate)
        self.beta, self.samples = beta, samples
        self.select_by, self.mix_bands, self.character_units = select_by, mix_bands, character_units
        self.finetune, self.encoder_learning_rate = finetune, encoder_learning_rate

    @property
    def beta(self) -> float:
        """The value in force, which annealing and steering move."""
        return self.beta_policy.beta

    @beta.setter
    def beta(self, beta: float) -> None:
        self.beta_policy.beta = beta

    @property
    def steered(self) -> bool:
        """Whether beta follows from a rate, and is not given."""
        return self.beta_policy.steered

    def schedules(self) -> list[str]:
        moving = super().schedules()
        if self.beta_policy.warmup:
            moving.append("beta's warm-up")
        if self.bottleneck.scheduled:
            moving.append("the tags' temperature")
        return moving

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            return
        if self.steered and self._annealed:
            raise UdlensError("annealing sets beta itself; leave out --model.target_rate")
        if self.options_checked or self.built or self.initial:
            return
        usual = signature(ParserModule).parameters
        for name, why in self.idle_options(self._annealed).items():
            if self.hparams.get(name, usual[name].default) != usual[name].default:
                raise UdlensError(f"{name} would have no effect: {why}. Leave it out")

    def idle_options(self, annealed: bool) -> dict[str, str]:
        """Why this model reads none of some options, whatever their values."""
        bottleneck, policy = self.bottleneck, self.beta_policy
        kind, noisy = type(bottleneck).__name__, isinstance(bottleneck, VariationalBottleneck)
        users_head = self.hparams.get("head") is not None
        heads = {type(head) for head in (self.heads[1:] if users_head else self.heads)}
        no_tree = "the tree is no target"
        rules = [
            (not noisy, "beta gamma beta_warmup samples", f"{kind} has no noise and no KL"),
            (isinstance(policy, TargetRate), "beta", f"{kind} has its beta steered to target_rate"),
            (isinstance(policy, RateRange), "beta beta_warmup", f"{kind} steers its own betas"),
            (annealed, "beta", "annealing sets beta itself"),
            (annealed or self.steered, "select_by", "the last weights are kept"),
            (not bottleneck.reads_vectors, "input_dropout", "this bottleneck reads no vectors"),
            (LabelHead not in heads, "label_layers", "no target is a label"),
            (TreeHead not in heads, "loss", no_tree),
            (TreeHead not in heads and not users_head, "lstm_layers arc_size label_size", no_tree),
        ]
        return {name: why for holds, names, why in rules if holds for name in names.split()}

    def take(self, checkpoint: Checkpoint, training: bool = False) -> None:
        super().take(checkpoint, training)
        if not training and checkpoint.hyperparameters.get("beta") == self.hparams["beta"]:
            self.beta = checkpoint.record["beta"]
        self.beta_policy.rate_table = RateTable.read(checkpoint.record)
        self.beta_policy.turn(self.network)

    def record(self) -> Record:
        table = self.beta_policy.rate_table
        rates = table.record() if table else None
        return super().record() | {"beta": self.beta, "rate_table": rates}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["beta_policy"] = self.beta_policy.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if state := checkpoint.get("beta_policy"):
            self.beta_policy.load_state_dict(state)

    def use_rate(self, rate: float | None) -> None:
        """Have a curve model validate, test and predict at this many nats a word."""
        if self.built and rate is not None:
            check_rate(self.beta_policy.rate_table, rate)
        self.beta_policy.rate = rate
        if self.built:
            self.beta_policy.turn(self.network)

    @contextmanager
    def at(self, position: float) -> Iterator[None]:
        """Hold a validated curve model at a position, from 0 at its highest rate to 1."""
        require_rate_table(self.beta_policy.rate_table).turn(self.network, position)
        try:
            yield
        finally:
            self.beta_policy.turn(self.network)

    def to_model(self) -> Parser:
        """These weights as `udlens.load` would give them."""
        source = self.network.tuned_source or (restore_source(self.source) if self.source else None)
        return Parser(self.network.eval(), source, self.beta_policy.rate_table)

    def weights(self, warming: bool = False) -> tuple[float, float]:
        """Beta and gamma."""
        return self.beta_policy.weights(self.progress if warming else 1.0)

    def on_train_batch_start(self, batch: ParserBatch, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        self.beta_policy.rate_table = None  # it was of earlier weights
        if self.steered:
            dev, step = self.examples("dev"), self.trainer.global_step
            self.beta_policy.follow(self.network, dev, step, self._steps)

    def training_step(self, batch: ParserBatch, batch_idx: int) -> Tensor:
        with self.beta_policy.training_step(self.trainer.global_step) as weight:
            return weight * super().training_step(batch, batch_idx)

    def summed_loss(self, batch: ParserBatch) -> tuple[Tensor, Tensor]:
        def weigh(rate: Tensor) -> Weights:
            batch_rate = partial(self._mean_by_word, rate, batch)
            return self.beta_policy.steer(self.progress, batch_rate, self._steps)

        return objective(self.network, batch, self.target_loss, weigh, self.progress, self.samples)

    def _mean_by_word(self, total: Tensor, batch: ParserBatch) -> Tensor:
        """Over the whole batch, of which this process may have only a part. A collective."""
        if self.trainer.world_size == 1:
            return total / len(batch.inputs.words)
        return self.trainer.strategy.reduce(total * batch.weight, reduce_op="mean")

    def calibrate(self) -> None:
        self.beta_policy.calibrate(self.network, self.examples("dev"), self.validating_in_training)

    def summarise(self, totals: dict[str, float]) -> dict[str, float]:
        results, (beta, gamma) = super().summarise(totals), self.weights()
        results["objective"] += beta * results.get("i_xt", 0) + gamma * results.get("i_context", 0)
        return results | {"beta": beta} if self.steered else results

    def on_validation_end(self) -> None:
        trained_here = self.trained_on and self.trained_on["val"] == self.data.describe()["val"]
        if trained_here and self.trainer.state.fn != "fit" and "val/i_xt" in self.results:
            self.beta_policy.warn_if_missed(self.results["val/i_xt"])

    def selection_score(self) -> float | None:
        if self.steered:  # a score can only be compared with those at the same rate
            return self.trainer.global_step
        if self.progress < self.beta_policy.warmup:
            return None
        if self.select_by == "objective":
            return -self.results["val/objective"]
        return fmean(self.results.get(f"val/{head.score}", 0.0) for head in self.heads)

    def describe(self) -> dict[str, Any]:
        name = type(self.bottleneck).__name__
        return super().describe() | {
            "method": "finetune" if self.finetune else _RECIPE_NAMES.get(name, name),
            "targets": [head.name for head in self.heads],
            "discrete": self.bottleneck.discrete,
            "layers": self.source and self.source["layers"],
            "reading": reading_of(self.source),
        }
