"""A bottleneck with its heads: how it is built and scored, whatever weighs its loss."""

from dataclasses import asdict
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_modules.backlog import Backlog
from lightning_modules.base import UDModule
from lightning_modules.data import VectorData
from udlens._util.devices import evaluating_on
from udlens._util.fitting import Schedule
from udlens._util.precision import full_precision
from udlens._util.staggering import Job
from udlens.bottleneck import Bottleneck, InputSizes, evaluation
from udlens.bottleneck.evaluation import Columns
from udlens.bottleneck.finished import Finished, fit_sequences
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.refitting import refit_bounds
from udlens.bottleneck.sequences import TagSequences
from udlens.bottleneck.shared_words import many_shared
from udlens.data.examples import ParserBatch, ParserExamples
from udlens.data.needs import Needs
from udlens.embeddings.lookup import restore_source
from udlens.embeddings.source import same_source
from udlens.heads import Head, restore_labels
from udlens.models.annotating import annotate
from udlens.networks.biaffine import ParserSettings
from udlens.networks.features import FeatureSettings
from udlens.results.sentences import counted
from udlens.stats.limits import rests_on_entropy
from udlens.storage.checkpoint import Checkpoint
from udlens.storage.record import HeadRecord, Record, SourceRecord
from udlens.treebank.sampling import capped

_OTHERS_WORDS = 20_000


class HeadsModule(UDModule[ParserBatch]):
    """A subclass sets the attributes below from its options."""

    network: ParserNetwork
    #: In a list and a tuple, so that only the network registers them.
    _bottleneck: list[Bottleneck]
    heads: tuple[Head, ...]
    settings: ParserSettings
    mix_bands: bool
    character_units: int
    finetune: bool
    encoder_learning_rate: float

    def __init__(self, learning_rate: float, weight_decay: float, schedule: Schedule) -> None:
        super().__init__(learning_rate, weight_decay, schedule)
        #: The embedding source, as it describes itself.
        self.source: SourceRecord | None = None
        self._entropies: dict[str, Columns] = {}
        self.backlog, self._without_entropy = Backlog(), False
        self._columns: Columns = {}
        #: Set by a callback, to try the tighter I(Y;T) even where it is unlikely to help.
        self.tighten = False
        self._was_tightened = False
        self._finished: Finished | None = None

    @property
    def bottleneck(self) -> Bottleneck:
        return self._bottleneck[0]

    @property
    def data(self) -> VectorData:
        return cast(VectorData, super().data)

    @property
    def score_names(self) -> list[str]:
        return [score for head in self.heads for score in head.scores]

    def sentence_columns(self) -> Columns:
        own = {score: f"counted {head.name}" for head in self.heads for score in head.scores}
        own |= {f"{head.score}_sampled": f"counted {head.name}" for head in self.heads}
        columns = super().sentence_columns()
        return columns | {counted(n): self.by_sentence[own[n]] for n in columns if n in own}

    def examples(self, split: str) -> ParserExamples:
        return cast(ParserExamples, self.data.examples(split))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._entropies, self.backlog.owed, self._without_entropy = {}, [], False

    def needs(self) -> Needs:
        given = super().needs()
        source = self.source if self.built else given.source
        return Needs(
            given.vocabulary, given.trained_on, source, self.heads, self.bottleneck.reads_vectors
        )

    def build_network(self, training: bool) -> None:
        vocabulary, saved = self.starting_vocabulary(training), self.initial and self.initial.record
        if saved:
            restore_labels(self.heads, saved["heads"])
        else:
            for head in self.heads:
                head.labels = head.learn(self.data.sentences("train"), vocabulary)
        if training:  # before the encoder's long pass
            self.backlog.begin(self.trainer, self.heads, self.data.parts)
        if saved:
            self.source, sizes, vectors = saved["source"], InputSizes(**saved["sizes"]), None
        else:
            vectors = self.data.vectors("train") if self.bottleneck.reads_vectors else None
            tokens, types = (vectors.tokens.shape[1], vectors.types.shape[1]) if vectors else (0, 0)
            sizes = InputSizes(tokens, types, len(vocabulary.upos))
        if self.attached and self.bottleneck.reads_vectors:
            self.source = self.data.source.describe()  # which knows if it has moved
        bands = self.source.get("bands") if self.source and self.mix_bands else None
        features = FeatureSettings(len(bands) if bands else 1, self.character_units)
        self.network = ParserNetwork(
            vocabulary, sizes, self.bottleneck, self.settings, self.heads, features
        )
        if vectors:
            self.network.calibrate(vectors)
        if training and self.bottleneck.reads_vectors:
            train = self.data.sentences("train")
            words = [sum(map(len, train[span])) for span in self.data.spans("train").values()]
            self.network.own_forms = many_shared(vectors or self.data.vectors("train"), words)
        if self.finetune and self.source:
            # A copy, so that tuned weights can never reach the cache of frozen vectors.
            self.network.attach_encoder(restore_source(self.source))
            if self.initial and not self.initial.record["finetune"]:  # it holds no encoder
                pretrained = self.network.encoder_weights.state_dict(prefix="encoder_weights.")
                self.initial.weights.update(pretrained)

    def configure_model(self) -> None:
        super().configure_model()
        if self.attached and self.bottleneck.reads_vectors:
            self.network.has_types = self.data.source.has_types

    def fits(self, record: Record) -> bool:
        return (
            super().fits(record)
            and [head["labels"] for head in record["heads"]] == [h.labels for h in self.heads]
            and same_source(record["source"], self.source)
        )

    def record(self) -> Record:
        own: Record = {
            "sizes": asdict(self.network.sizes),
            "features": asdict(self.network.features.settings),
            "bottleneck": self.bottleneck.describe(),
            "heads": [HeadRecord(**head.describe(), labels=head.labels) for head in self.heads],
            "finetune": self.network.tuned_source is not None,
            "source": self.source,
            "tightened": self.tighten or self._was_tightened,
        }
        return super().record() | self.network.sequences.record() | own

    def take(self, checkpoint: Checkpoint, training: bool = False) -> None:
        super().take(checkpoint, training)
        self.network.sequences, self._finished = TagSequences.read(checkpoint.record), None
        # A new run from these weights may need what theirs did not. A resumed one is taken again.
        own_forms = checkpoint.record["features"]["own_forms"]
        self.network.own_forms = bool(own_forms) or (training and self.network.own_forms)
        self._was_tightened = not training and checkpoint.record["tightened"]

    def on_train_batch_start(self, batch: ParserBatch, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        self.network.sequences, self._finished = TagSequences(), None  # of earlier weights

    def make_optimizer(self) -> Optimizer:
        groups = self.bottleneck.bound_groups(self.learning_rate)
        if self.finetune:
            encoder = list(self.network.encoder_weights)
            groups.append({"params": encoder, "lr": self.encoder_learning_rate})
        apart = {id(p) for group in groups for p in group["params"]}
        rest = [p for p in self.parameters() if id(p) not in apart]
        return self.adamw([{"params": rest}, *groups], (0.9, 0.9))

    def target_loss(self, tags: Tensor, batch: ParserBatch) -> Tensor:
        """-log q(y|t), summed over words and heads."""
        layout, gold = batch.inputs.layout, batch.gold
        outputs = self.network.outputs(tags, layout)
        parts = zip(self.network.heads, outputs, gold.answers, gold.partial, strict=True)
        losses = [head.loss(output, answer, layout, gaps) for head, output, answer, gaps in parts]
        return torch.stack(losses).sum()

    def predict_step(self, batch: ParserBatch, batch_idx: int = 0) -> list[str]:
        """Each sentence as CoNLL-U."""
        with full_precision(self.device):
            code = self.network.encode(batch.inputs)
            annotated = annotate(self.network, batch.sentences, code, batch.inputs.layout)
        return [sentence.to_conllu() for sentence in annotated if batch.weight]

    def refit(self) -> None:
        if self.network.variational is not None:
            refit_bounds(self.network, self.examples("train"), self.examples("dev"))
            fit_sequences(self.network, self.examples("train"))

    def settle(self) -> None:
        super().settle()
        if self.network.variational and not self.network.sequences.prior and self.on_own_data:
            # No migration can fit a prior. These get no counts, which their file would lack.
            fit_sequences(self.network, self.examples("train"), counting=False)

    @property
    def tightens(self) -> bool:
        """A model is scored on its own data as its run scored it."""
        return self.tighten or (self._was_tightened and self.on_own_data)

    @property
    def finished(self) -> Finished:
        if self._finished is None or self._finished.treebanks is not self.data.parts:
            self._finished = Finished(self.network, self.data.parts, self.examples, self._readable)
        return self._finished

    def _readable(self) -> ParserExamples:
        """Another treebank's train has no stored vectors yet, so only a part of it is read."""
        if self.on_own_data:
            return self.examples("train")
        return self.data.make_examples(capped(self.data.sentences("train"), _OTHERS_WORDS))

    def finished_columns(self, columns: Columns, split: str) -> Columns:
        with evaluating_on(self.device):
            return self.finished.extend(columns, split, self.tightens)

    def finished_results(self) -> dict[str, float]:
        """What `validate` would give for the weights as they stand. No collective."""
        with evaluating_on(self.device):
            return self.split_results("dev", self.finished.measure("dev", self.tightens))

    def measure(self, batch: ParserBatch) -> Columns:
        return evaluation.measure(self.network, batch)

    def measuring(self, batch: ParserBatch) -> Job[Columns]:
        if type(self).measure is not HeadsModule.measure:  # a subclass adds sums of its own
            return super().measuring(batch)
        return evaluation.measuring(self.network, batch)

    def constant_columns(self, split: str) -> Columns:
        if split not in self._entropies and not self._without_entropy:
            self._entropies[split] = evaluation.entropies(self.heads, self.data.parts, split)
        voids = evaluation.voids(self.heads, self.data.sentences(split))
        return self._entropies.get(split, {}) | voids

    def on_validation_epoch_end(self) -> None:
        if self.trainer.state.fn == "fit" and "dev" not in self._entropies:
            self._without_entropy = self.backlog.goes_on_without(self.trainer)
            if not self._without_entropy:
                self.backlog.complete(self)
        super().on_validation_epoch_end()
        if self._without_entropy and self.validating_in_training:
            sums = evaluation.for_information(self.heads, self.by_sentence)
            self.backlog.owe(self.trainer, self.results, sums)
        self._without_entropy = False

    def on_train_end(self) -> None:
        self.backlog.complete(self)

    def on_fit_end(self) -> None:
        self.backlog.complete(self)  # a resumed run may have had no training left

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.backlog.owed:
            checkpoint["backlog"] = self.backlog.owed

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.attached and self.trainer.state.fn == "fit":
            self.backlog.owed = checkpoint.get("backlog", [])

    def results_of(self, columns: Columns) -> dict[str, float]:
        self._columns = columns
        return super().results_of(columns)

    def summarise(self, totals: dict[str, float]) -> dict[str, float]:
        """The objective has the heads' losses alone. Intervals read the sums behind `totals`."""
        columns = self._columns
        # A subclass may add to `measure`. The sums that are only means to an end have a space.
        known = {"words", *self.score_names, *(f"{head.score}_sampled" for head in self.heads)}
        added = [name for name in totals if name not in known and " " not in name]
        results = {name: totals[name] / totals["words"] for name in added}
        results |= evaluation.summarise(self.heads, columns)
        if evaluation.entropy_column(self.heads[0]) not in columns:  # it is still being fitted
            results = {key: value for key, value in results.items() if not rests_on_entropy(key)}
        losses = sum(totals[evaluation.loss_column(head)] for head in self.heads)
        return results | {"objective": losses / totals["words"]}
