"""Training and scoring the parser, behind any bottleneck."""

from dataclasses import asdict
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_modules.base import UDModule
from lightning_modules.schedules import Schedule
from udlens.analysis.word_blind import WordBlindModel
from udlens.checkpoint import Checkpoint
from udlens.embeddings.lookup import restore_source
from udlens.errors import UdlensError, require_at_least, require_fraction, require_positive
from udlens.examples import ParserBatch
from udlens.networks import Bottleneck, Gaussian, InputSizes, VariationalBottleneck
from udlens.networks.biaffine import ParserSettings
from udlens.networks.parser import Parse, ParserNetwork
from udlens.treebank.vocabulary import base_relation, label_ids

_RECIPE_NAMES = {
    "Gaussian": "vib-continuous",
    "Categorical": "vib-discrete",
    "Clusters": "anneal",
    "Identity": "iden",
    "PCA": "pca",
    "MLP": "mlp",
    "GoldPOS": "gold-pos",
}


class ParserModule(UDModule):
    """The information bottleneck parser.

    Args:
        bottleneck: What turns a word vector into a tag. Unset: udlens.networks.Gaussian.
        beta: Weight of KL(p || r), the bound on I(X;T), in the loss of each word.
        gamma: Weight of KL(p || s), the information taken from context. Unset: equal to beta.
        beta_warmup: Share of training over which beta and gamma rise from 0.
        samples: Tags drawn for each word in a step.
        loss: Normalise over single-root trees, or over each word's heads. Evaluation always uses
            trees.
        select_by: Choose the best checkpoint by dev LAS, or by the dev objective, as sweeps of
            beta should.
        finetune: Train the encoder too.
        encoder_learning_rate: The encoder's peak learning rate when it is trained.
        lstm_units: Units in each direction of the parser's LSTM.
        lstm_layers: Layers of the parser's LSTM.
        arc_size: Width of the arc scorer.
        label_size: Width of the label scorer.
        dropout: Inside the parser.
        input_dropout: On the word vectors.
        tag_dropout: On the tags, as the parser reads them.
        learning_rate: The peak of the schedule, for AdamW.
        weight_decay: Decoupled weight decay.
        schedule: The course of the learning rate.
    """

    task = "parser"
    network: ParserNetwork

    def __init__(
        self,
        bottleneck: Bottleneck | None = None,
        beta: float = 0.001,
        gamma: float | None = None,
        beta_warmup: float = 0.0,
        samples: int = 1,
        loss: Literal["tree", "head"] = "tree",
        select_by: Literal["las", "objective"] = "las",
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
    ) -> None:
        super().__init__(learning_rate, weight_decay, schedule)
        require_at_least(0, beta=beta, gamma=gamma)
        require_at_least(1, samples=samples)
        require_fraction(beta_warmup=beta_warmup)
        require_positive(encoder_learning_rate=encoder_learning_rate)
        # In a list, so that only the network registers it.
        self._bottleneck = [bottleneck or Gaussian()]
        if finetune and not self.bottleneck.reads_vectors:
            raise UdlensError("finetune needs word vectors, and this bottleneck reads none")
        self.settings = ParserSettings(
            lstm_units, lstm_layers, arc_size, label_size, dropout, input_dropout, tag_dropout
        )
        self.beta, self.gamma, self.beta_warmup, self.samples = beta, gamma, beta_warmup, samples
        self.tree_loss, self.select_by = loss == "tree", select_by
        self.finetune, self.encoder_learning_rate = finetune, encoder_learning_rate

    @property
    def bottleneck(self) -> Bottleneck:
        return self._bottleneck[0]

    def build_network(self, training: bool) -> None:
        data, bottleneck = self.data, self.bottleneck
        vocabulary = data.vocabulary
        data.with_vectors = bottleneck.reads_vectors
        if training and bottleneck.reads_vectors:
            data.prepare_vectors()
        vectors = None if self.initial else data.examples("train").vectors
        if self.initial:
            sizes = InputSizes(**self.initial.record["sizes"])
        else:
            tokens, types = (vectors.tokens.shape[1], vectors.types.shape[1]) if vectors else (0, 0)
            sizes = InputSizes(tokens, types, len(vocabulary.upos))
        self.network = ParserNetwork(vocabulary, sizes, bottleneck, self.settings)
        if vectors:
            self.network.calibrate(vectors)
        # A copy, so that tuned weights can never reach the cache of frozen vectors.
        if self.finetune:
            self.network.attach_encoder(restore_source(data.source.describe()))
            if self.initial and not self.initial.record["finetune"]:  # it holds no encoder
                pretrained = self.network.encoder_weights.state_dict(prefix="encoder_weights.")
                self.initial.weights.update(pretrained)
        if self.initial and not training:
            self.beta = self.initial.record["beta"]
            self.word_blind = WordBlindModel(**self.initial.record["word_blind"])
        else:
            self.word_blind = WordBlindModel.fit(data.sentences("train"), vocabulary.relations)
        bases = label_ids(vocabulary.base_relations, map(base_relation, vocabulary.relations))
        self.register_buffer("base_relations", torch.tensor(bases), persistent=False)

    def restore(self, checkpoint: Checkpoint) -> None:
        super().restore(checkpoint)
        self.beta = checkpoint.record["beta"]  # which annealing moves

    def make_optimizer(self) -> Optimizer:
        bottleneck = self.network.bottleneck
        groups: list[dict[str, Any]] = []
        if isinstance(bottleneck, VariationalBottleneck):
            groups.append({"params": list(bottleneck.bound_parameters())})
        if self.finetune:
            groups.append(
                {"params": list(self.network.encoder_weights), "lr": self.encoder_learning_rate}
            )
        apart = {id(p) for group in groups for p in group["params"]}
        return self.adamw(
            [{"params": [p for p in self.parameters() if id(p) not in apart]}, *groups], (0.9, 0.9)
        )

    def _weights(self, warming: bool = False) -> tuple[float, float]:
        """Beta and gamma."""
        share = min(1.0, self.progress / self.beta_warmup) if warming and self.beta_warmup else 1.0
        return share * self.beta, share * (self.beta if self.gamma is None else self.gamma)

    def summed_loss(self, batch: ParserBatch) -> tuple[Tensor, Tensor]:
        network, layout = self.network, batch.inputs.layout
        bottleneck, code = network.bottleneck, network.encode(batch.inputs)
        variational = isinstance(bottleneck, VariationalBottleneck)
        losses = []
        for _ in range(self.samples if variational else 1):
            scores = network.score(bottleneck.for_training(code, self.progress), layout)
            losses.append(
                network.parser.loss(
                    scores, batch.heads, batch.relations, layout, self.tree_loss
                ).sum()
            )
        parsing = torch.stack(losses).mean()
        if not isinstance(bottleneck, VariationalBottleneck):
            return parsing, parsing
        beta, gamma = self._weights(warming=True)
        rate, context = (
            kl.sum()
            for kl in bottleneck.bounds(code, network.encode_types(batch.inputs), beta, gamma)
        )
        return parsing + rate + context, parsing + beta * rate + gamma * context

    def measure(self, batch: ParserBatch) -> dict[str, Tensor]:
        network, layout = self.network, batch.inputs.layout
        bottleneck, code = network.bottleneck, network.encode(batch.inputs)
        parse = network.parse(bottleneck.likeliest(code), layout)
        values = {"uas": parse.heads == batch.heads, "las": self._labelled_right(parse, batch)}
        if isinstance(bottleneck, VariationalBottleneck):
            parse = network.parse(network.sample(code, batch.inputs), layout)
            values["las_sampled"] = self._labelled_right(parse, batch)
            values["i_xt"], values["i_context"] = bottleneck.bounds(
                code, network.encode_types(batch.inputs)
            )
        trees = zip(
            batch.heads.cpu().split(layout.lengths),
            batch.relations.cpu().split(layout.lengths),
            strict=True,
        )
        blind = [
            self.word_blind.loss(heads.tolist(), relations.tolist()) for heads, relations in trees
        ]
        return {name: layout.sum(value.double()) for name, value in values.items()} | {
            "h_y_given_t": network.parser.loss(parse.scores, batch.heads, batch.relations, layout),
            "h_y": torch.tensor(blind, dtype=torch.float64, device=self.device),
        }

    def _labelled_right(self, parse: Parse, batch: ParserBatch) -> Tensor:
        bases = self.get_buffer("base_relations")[parse.relations] * (parse.heads > 0)  # 0 is root
        return (parse.heads == batch.heads) & (bases == batch.base_relations)

    def summarise(self, totals: dict[str, float]) -> dict[str, float]:
        figures = super().summarise(totals)
        beta, gamma = self._weights()
        penalty = beta * figures.get("i_xt", 0) + gamma * figures.get("i_context", 0)
        return figures | {
            "i_yt": figures["h_y"] - figures["h_y_given_t"],
            "objective": figures["h_y_given_t"] + penalty,
        }

    def selection_score(self) -> float | None:
        if self.progress < self.beta_warmup:
            return None
        return (
            self.figures["val/las"] if self.select_by == "las" else -self.figures["val/objective"]
        )

    def describe(self) -> dict[str, Any]:
        bottleneck = self.network.bottleneck
        name = type(bottleneck).__name__
        return super().describe() | {
            "method": "finetune" if self.finetune else _RECIPE_NAMES.get(name, name),
            "discrete": bottleneck.discrete,
            "layers": self.data.source.layers if self.data.with_vectors else None,
        }

    def record(self) -> dict[str, Any]:
        return super().record() | {
            "source": self.data.source.describe() if self.data.with_vectors else None,
            "beta": self.beta,
            "word_blind": asdict(self.word_blind),
        }
