"""Training and scoring the probes on all layers of a model."""

from dataclasses import asdict, replace
from typing import Any, Protocol, cast

from torch import Tensor
from torch.optim import Optimizer

from lightning_modules.base import UDModule
from lightning_modules.data import Data
from udlens._util.errors import UdlensError
from udlens._util.fitting import Schedule
from udlens._util.version import FORMAT_VERSION
from udlens.bottleneck.evaluation import Columns
from udlens.data.needs import Needs
from udlens.embeddings.spec import reading_of
from udlens.heads import choose_heads, restore_labels
from udlens.lens import training
from udlens.lens.examples import DEFAULT_TARGETS, LensBatch, LensExamples, labels_of
from udlens.lens.network import LensNetwork
from udlens.lens.scores import Tally, choose_on_dev, layer_rows, tally, tally_batch
from udlens.lens.subject import Subject
from udlens.probes.layers import LensSizes, ProbeSettings
from udlens.storage.record import HeadRecord, Record, SourceRecord


class LensData(Data, Protocol):
    @property
    def subject(self) -> Subject: ...

    def examples(self, split: str) -> LensExamples: ...


class LensModule(UDModule[LensBatch]):
    """Linear probes on every layer. A split's figures are those of the layer that dev chose.

    Args:
        targets: Any of tree, upos, xpos, feats, feats:NAME, deprel, misc:KEY and column:NAME.
            Unset: tree and upos.
        rank: Of the bilinear score between a word and its head.
        dropout: On the probes' inputs.
        learning_rate: The peak of the schedule. Inputs are scaled to a length of about 1.
        weight_decay: Decoupled, as in AdamW.
        schedule: The course of the learning rate.
    """

    task = "lens"
    network: LensNetwork

    def __init__(
        self,
        targets: list[str] | None = None,
        rank: int = ProbeSettings.rank,
        dropout: float = ProbeSettings.dropout,
        learning_rate: float = training.LEARNING_RATE,
        weight_decay: float = training.WEIGHT_DECAY,
        schedule: Schedule = "one-cycle",
    ) -> None:
        super().__init__(learning_rate, weight_decay, schedule)
        self.save_hyperparameters()
        self.settings = ProbeSettings(rank, dropout)
        #: These name and check the targets, and hold their labels. Their own layers are not built.
        self.heads = choose_heads(DEFAULT_TARGETS if targets is None else targets)
        self.source: SourceRecord | None = None
        #: The latest validation's counts, and the fingerprint of its dev.
        self._dev: tuple[Tally, str | None] | None = None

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
        if self.initial:
            record = self.initial.record
            restore_labels(self.heads, record["heads"])
            self.source, sizes = record["source"], LensSizes(**record["sizes"])
        else:
            learnt = labels_of(self.data.sentences("train"), [head.name for head in self.heads])
            for head in self.heads:
                head.labels = learnt[head.name]
            self.source = self.data.subject.describe()
            sizes = LensSizes.of(self.data.subject.layers, self.data.examples("train").trained)
        assert self.source is not None
        labels = {head.name: head.labels for head in self.heads}
        vocabulary = self.starting_vocabulary(training)
        self.network = LensNetwork(labels, sizes, self.settings, self.source["lens"]["control"])
        self.network.vocabulary = vocabulary
        if not self.initial:
            self.network.calibrate(self.data.examples("train"))

    def fits(self, record: Record) -> bool:
        labels = [head["labels"] for head in record["heads"]]
        return super().fits(record) and labels == list(self.network.labels.values())

    def record(self) -> Record:
        return {
            "format_version": FORMAT_VERSION,
            "task": self.task,
            "vocabulary": self.network.vocabulary.to_dict(),
            "settings": asdict(self.settings),
            "sizes": asdict(self.network.sizes),
            "heads": [HeadRecord(**head.describe(), labels=head.labels) for head in self.heads],
            "source": self.source,
            "temperatures": {},
            "data": self.trained_on or self.data.describe(),
            "settled": self.settled,
        }

    def make_optimizer(self) -> Optimizer:
        return self.adamw(self.parameters(), training.BETAS)

    def on_train_batch_start(self, batch: LensBatch, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        self._dev = None
        self.network.best.fill_(-1)

    def summed_loss(self, batch: LensBatch) -> tuple[Tensor, Tensor]:
        """What is reported is the mean over probes."""
        loss = self.network.loss(batch)
        return loss, loss / self.network.logit_scale[:, 0].numel()

    def predict_step(self, batch: LensBatch, batch_idx: int = 0) -> None:
        raise UdlensError("a lens annotates nothing; train a parser or a tagger to predict")

    def measure(self, batch: LensBatch) -> Columns:
        counts = tally_batch(self.network, batch).flat().to(self.device)
        return {f"count {i}": column for i, column in enumerate(counts.t())}

    def dev_counts(self) -> Tally:
        """Each dev sentence's counts for the present weights. It is no collective."""
        fingerprint = self.data.describe()["val"]
        if self._dev is None or self._dev[1] != fingerprint:
            self._dev = tally(self.network, self.data.examples("dev")), fingerprint
        return self._dev[0]

    def on_test_epoch_start(self) -> None:
        super().on_test_epoch_start()
        if self.network.best.min() < 0:  # these weights were never validated
            choose_on_dev(self.network, self.dev_counts())

    def results_of(self, columns: Columns) -> dict[str, float]:
        flat = [column for name, column in columns.items() if name.startswith("count ")]
        counts = Tally.from_flat(flat, self.network)
        whole = len(columns["words"]) == len(self.by_sentence["words"])
        if whole and not self.trainer.testing:
            choose_on_dev(self.network, counts)
            complete = bool(columns["words"].all())
            self._dev = (counts, self.data.describe()["val"]) if complete else None
        rows, layers = layer_rows(self.network, counts), self.network.sizes.layers
        results: dict[str, float] = {}
        for i, (head, score) in enumerate(zip(self.heads, self.score_names, strict=True)):
            place = int(self.network.best[i])
            row = rows[i * len(layers) + place]
            results |= {score: float(row["score"]), f"best_layer/{head.name}": layers[place]}
            results |= {f"{k}/{head.name}": float(row[k]) for k in ("information", "beyond_word")}
            if whole:
                self.by_sentence[score] = counts.right[:, 0, i, place]
        return results

    def selection_score(self) -> float:
        return self.results[f"val/{self.score_names[0]}"]

    def describe(self) -> dict[str, Any]:
        targets = [head.name for head in self.heads]
        own = {"layers": self.network.sizes.layers, "reading": reading_of(self.source)}
        return super().describe() | {"targets": targets} | own
