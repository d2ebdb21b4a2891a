"""A module's life around its checkpoints: built from data or from a record, and saved with one."""

import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self, cast

from lightning_modules.data import Data
from lightning_modules.task import TaskModule
from udlens._util.devices import cpu_by_default
from udlens._util.errors import UdlensError
from udlens._util.version import FORMAT_VERSION
from udlens.bottleneck.network import ParserNetwork
from udlens.data.needs import Needs
from udlens.networks.tagger import TaggerNetwork
from udlens.probing.network import LensNetwork
from udlens.storage.checkpoint import Checkpoint, read_checkpoint
from udlens.storage.record import RECORD, DataRecord, Record
from udlens.treebank.vocabulary import Vocabulary


class StoredModule(TaskModule):
    """The network is built late, because its size depends on the data or on a checkpoint."""

    network: TaggerNetwork | ParserNetwork | LensNetwork

    def __init__(self) -> None:
        super().__init__()
        #: Weights to start from or to evaluate, loaded as soon as the network is built.
        self.initial: Checkpoint | None = None
        self.trained_on: DataRecord | None = None
        #: Whether all that is fitted to frozen weights has been fitted to the present ones.
        self.settled = False
        #: The entries of the record that say which run these weights come from.
        self._provenance: Record = {}

    def build_network(self, training: bool) -> None:
        """Set `network`. With `initial` and no `training`, there may be no data to ask."""
        raise NotImplementedError

    @property
    def built(self) -> bool:
        return hasattr(self, "network")

    @property
    def data(self) -> Data:
        return cast(Data, self._datamodule(having="examples"))

    @property
    def attached(self) -> bool:
        """Whether a Trainer is running this module, or has run it."""
        try:
            return self.trainer is not None
        except RuntimeError:
            return False

    def needs(self) -> Needs:
        if self.built:
            return Needs(self.network.vocabulary, self.trained_on)
        return Needs.of(self.initial) if self.initial else Needs()

    def starting_vocabulary(self, training: bool) -> Vocabulary:
        if not self.initial:
            return self.data.vocabulary
        vocabulary = self.initial.vocabulary
        if not training:
            return vocabulary
        forms = {form for sentence in self.data.sentences("train") for form in sentence.forms}
        return replace(vocabulary, words=sorted(forms.union(vocabulary.words)))

    def configure_model(self) -> None:
        if self.attached and not self.built:
            training = self.trainer.state.fn == "fit"
            with cpu_by_default():  # Lightning calls this hook with the GPU as the default device
                self.build_network(training)
                if self.initial:
                    self.take(self.initial, training)

    def take(self, checkpoint: Checkpoint, training: bool = False) -> None:
        """Load a checkpoint's weights, and what its record says of them."""
        checkpoint.load_into(self.network)
        record = checkpoint.record
        self.network.temperatures = record["temperatures"]
        self.trained_on, self.settled = record["data"], record["settled"]
        kept = {"config", "run_id", "start", "origin", "step", "epoch"}
        self._provenance = cast(Record, {k: v for k, v in record.items() if k in kept})

    def fits(self, record: Record) -> bool:
        """Whether the network has the symbols that a checkpoint's weights are about."""
        return self.built and record["vocabulary"] == self.network.vocabulary.to_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        path = self.trainer.ckpt_path if self.attached else None
        loaded = Checkpoint.of(checkpoint, Path(path or "the checkpoint"))
        if loaded.task != self.task:
            raise UdlensError(f"{loaded.path} holds a {loaded.task}, and this is a {self.task}")
        if not self.fits(loaded.record):
            if self.built:
                del self.network
            self.initial = loaded
            with cpu_by_default():
                self.build_network(training=False)
        self.take(loaded)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As Lightning's, and also from a run folder or from a checkpoint of an earlier format."""
        if isinstance(checkpoint_path, str | Path) and "://" not in str(checkpoint_path):
            checkpoint = read_checkpoint(checkpoint_path)
            checkpoint_path, kwargs = checkpoint.path, checkpoint.hyperparameters | kwargs
        kwargs["_instantiator"] = None  # a function that Lightning would import by its stored name
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def on_fit_start(self) -> None:
        self.trained_on = self.data.describe()
        if not self.trainer.ckpt_path:
            self._provenance = {"run_id": self.trainer.strategy.broadcast(uuid.uuid4().hex[:12])}

    def record(self) -> Record:
        """What a checkpoint says of its weights."""
        return {
            "format_version": FORMAT_VERSION,
            "task": self.task,
            "vocabulary": self.network.vocabulary.to_dict(),
            "settings": asdict(self.network.settings),
            "temperatures": self.network.temperatures,
            "data": self.trained_on or self.data.describe(),
            "settled": self.settled,
        }

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self.settled = False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trainer = self.trainer
        if trainer.global_step or "step" not in self._provenance:  # this Trainer made the weights
            self._provenance |= {
                "step": trainer.global_step,
                "epoch": trainer.fit_loop.epoch_progress.current.ready,
                "config": self.config(),
            }
        run: Record = {"run_id": "untrained", "origin": {}} | self._provenance
        # A Reporter has filled in the run's own id and settings, if there is one.
        checkpoint[RECORD] = run | checkpoint.get(RECORD, {}) | self.record()
