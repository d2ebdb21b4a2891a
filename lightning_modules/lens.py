"""Training and scoring the probes on all layers of a model."""

from dataclasses import asdict, fields, replace
from typing import Any, Protocol, cast

from torch import Tensor
from torch.optim import Optimizer

from lightning_modules.base import UDModule
from lightning_modules.data import Data
from udlens._util.devices import run_seed
from udlens._util.errors import UdlensError
from udlens._util.fitting import Schedule
from udlens._util.precision import full_precision
from udlens._util.staggering import Job
from udlens.bottleneck.evaluation import Columns
from udlens.data.needs import Needs
from udlens.heads import choose_heads, restore_labels
from udlens.probing import training
from udlens.probing.examples import DEFAULT_TARGETS, LensBatch, LensExamples, labels_of
from udlens.probing.layers import LensSizes, ProbeSettings
from udlens.probing.network import LensNetwork
from udlens.probing.pipeline import untrained_probes
from udlens.probing.reader import LayerReader
from udlens.probing.scores import Tally, choose_on_dev, tally, tally_batch
from udlens.probing.tables import layer_rows, sentence_columns
from udlens.results.measures import PREFIXES
from udlens.runtime.old_reading import reading_of
from udlens.storage.checkpoint import Checkpoint
from udlens.storage.record import HeadRecord, Record, SourceRecord


class LensData(Data, Protocol):
    @property
    def subject(self) -> LayerReader: ...

    def examples(self, split: str) -> LensExamples: ...


class LensModule(UDModule[LensBatch]):
    """Linear probes on every layer. A split's figures are those of the layer that dev chose.

    Args:
        targets: Any of tree, upos, xpos, feats, feats:NAME, deprel, misc:KEY and column:NAME.
            Unset: tree and upos.
        learning_rate: The peak of the schedule. Inputs are scaled to a length of about 1.
        weight_decay: Decoupled, as in AdamW.
        schedule: The course of the learning rate.
        settings: The options of `udlens.lens.ProbeSettings`.
    """

    task = "lens"
    network: LensNetwork

    def __init__(
        self,
        targets: list[str] | None = None,
        *,
        learning_rate: float = training.LEARNING_RATE,
        weight_decay: float = training.WEIGHT_DECAY,
        schedule: Schedule = "one-cycle",
        **settings: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, schedule)
        self.save_hyperparameters()
        self.settings = ProbeSettings(**settings)
        self.save_hyperparameters(asdict(self.settings))
        #: These name and check the targets, and hold their labels. Their own layers are not built.
        self.heads = choose_heads(DEFAULT_TARGETS if targets is None else targets)
        self.source: SourceRecord | None = None
        #: The present weights' counts on each split that they have scored, by its fingerprint.
        self._counts: dict[str, Tally] = {}
        self._latest: Tally | None = None

    @property
    def data(self) -> LensData:
        if not hasattr(type(data := super().data), "subject"):
            raise UdlensError("a LensModule needs a LensDataModule")
        return cast(LensData, data)

    @property
    def score_names(self) -> list[str]:
        return [head.score for head in self.heads]

    def needs(self) -> Needs:
        given = super().needs()
        return replace(given, source=self.source or given.source, heads=self.heads)

    def build_network(self, training: bool) -> None:
        vocabulary = self.starting_vocabulary(training)
        self.network = self._restored(self.initial.record) if self.initial else self._untrained()
        self.network.vocabulary = vocabulary

    def _restored(self, record: Record) -> LensNetwork:
        restore_labels(self.heads, record["heads"])
        tuning_words = record["settings"]["tuning_words"]  # which shapes the weights
        if not (tuning_words and self.settings.tuning_words):
            self.settings = replace(self.settings, tuning_words=tuning_words)
        self.source = record["source"]
        assert self.source is not None
        labels = {head.name: head.labels for head in self.heads}
        sizes = LensSizes(**record["sizes"])
        return LensNetwork(labels, sizes, self.settings, self.source["lens"]["control"])

    def _untrained(self) -> LensNetwork:
        labels = labels_of(self.data.sentences("train"), [head.name for head in self.heads])
        for head in self.heads:
            head.labels = labels[head.name]
        reader, self.source = self.data.subject, self.data.subject.describe()
        return untrained_probes(reader, self.data.examples("train"), labels, self.settings)

    def configure_model(self) -> None:
        super().configure_model()
        if self.attached:
            self.network.has_types = self.data.subject.source.has_types

    def fits(self, record: Record) -> bool:
        labels = [head["labels"] for head in record["heads"]]
        return super().fits(record) and labels == list(self.network.labels.values())

    def record(self) -> Record:
        heads = [HeadRecord(**head.describe(), labels=head.labels) for head in self.heads]
        own: Record = {"sizes": asdict(self.network.sizes), "heads": heads, "source": self.source}
        return super().record() | own

    def make_optimizer(self) -> Optimizer:
        return self.adamw(self.parameters(), training.BETAS)

    def take(self, checkpoint: Checkpoint, training: bool = False) -> None:
        super().take(checkpoint, training)
        self._counts = {}

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.trainer.ckpt_path:
            return
        epochs = max(0, self.trainer.max_epochs or 0) or training.EPOCHS
        train, rates = self.data.examples("train"), (self.learning_rate, self.weight_decay)
        with full_precision(self.device):
            training.Training(train, run_seed(), epochs, *rates).tune(self.network)
        if self.trainer.world_size == 1:
            return
        for buffer in self.network.buffers():  # a near tie may fall otherwise on another device
            buffer.copy_(self.trainer.strategy.broadcast(buffer.cpu()))

    def on_train_batch_start(self, batch: LensBatch, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        self._counts = {}
        self.network.best.fill_(-1)

    def summed_loss(self, batch: LensBatch) -> tuple[Tensor, Tensor]:
        """What is reported is the mean over probes."""
        loss = self.network.loss(batch)
        return loss, loss / self.network.logit_scale[:, 0].numel()

    def predict_step(self, batch: LensBatch, batch_idx: int = 0) -> None:
        raise UdlensError("a lens annotates nothing; train a parser or a tagger to predict")

    def measuring(self, batch: LensBatch) -> Job[Columns]:
        counts = yield from tally_batch(self.network, batch)
        return {f"tally/{name}": sums for name, sums in vars(counts).items()}

    def _key(self, split: str) -> str:
        self.data.sentences(split)
        return self.data.fingerprints()[PREFIXES[split]]

    def counts(self, split: str) -> Tally:
        """Each sentence's counts for the present weights. It is no collective."""
        if (key := self._key(split)) not in self._counts:
            self._counts[key] = tally(self.network, self.data.examples(split))
        if split == "dev" and self.network.best.min() < 0:  # these weights were never validated
            self._choose(self._counts[key])
        return self._counts[key]

    def dev_counts(self) -> Tally:
        return self.counts("dev")

    def _choose(self, dev: Tally) -> None:
        """Only the dev of the probes' own treebank chooses their layers and logit scales."""
        own, data = self.trained_on or self.data.describe(), self.data.describe()
        unchosen = self.network.best.min() < 0
        if own["train"] == data["train"] and (unchosen or own["val"] == data["val"]):
            choose_on_dev(self.network, dev)
        elif unchosen:
            raise UdlensError(
                "these probes were never validated, so no layer has been chosen for them; "
                "finish their run, or score them on the treebank that they were trained on"
            )

    def on_test_epoch_start(self) -> None:
        super().on_test_epoch_start()
        if self.network.best.min() < 0:
            self.dev_counts()

    def results_of(self, columns: Columns) -> dict[str, float]:
        counts = Tally(*(columns[f"tally/{field.name}"] for field in fields(Tally)))
        if whole := len(columns["words"]) == len(self.by_sentence["words"]):
            split, self._latest = "test" if self.trainer.testing else "dev", counts
            if split == "dev":
                self._choose(counts)
            if columns["words"].all():
                self._counts[self._key(split)] = counts
        results: dict[str, float] = {}
        chosen = (row for row in layer_rows(self.network, counts) if row["best"])
        for i, (head, row) in enumerate(zip(self.heads, chosen, strict=True)):
            results[head.score] = float(row["score"])
            results[f"best_layer/{head.name}"] = int(row["layer"])
            figures = ["information", "beyond_word"]
            if 0 < float(row["shared_words"]) < 1:
                figures += ["shared_words", "unshared_score"]
            results |= {f"{k}/{head.name}": float(row[k]) for k in figures if k in row}
            if whole:
                self.by_sentence[head.score] = counts.right[:, 0, i, int(self.network.best[i])]
        return results

    def sentence_columns(self) -> Columns:
        assert self._latest is not None
        return sentence_columns(self.network, self._latest) | super().sentence_columns()

    def selection_score(self) -> float:
        return self.results[f"val/{self.score_names[0]}"]

    def describe(self) -> dict[str, Any]:
        source = self.data.subject.source
        return super().describe() | {
            "targets": [head.name for head in self.heads],
            "layers": self.network.sizes.layers,
            "reading": reading_of(self.source),
            "whitening": any(self.network.trained.linear.tokens.counts),
            "depth": source.depth,
            "vectors": source.key(),
        }
