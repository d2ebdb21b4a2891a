"""What the DataModules that read an embedding source share: opening it, and filling the store."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from lightning import LightningDataModule

from datamodules.treebank import TreebankDataModule
from udlens._util.devices import CPU
from udlens._util.errors import UdlensError
from udlens.embeddings.lookup import (
    DEFAULT_EMBEDDINGS,
    bound_for,
    open_as,
    restore_source,
    trained_on,
    transformer_of,
)
from udlens.embeddings.source import Bands, EmbeddingSource, Layer
from udlens.runtime.spec import ReadingSpec
from udlens.storage.checkpoint import read_checkpoint
from udlens.storage.record import DataRecord, SourceRecord
from udlens.store.filling import Workers, fill_together
from udlens.store.vectors import StoredVectors
from udlens.treebank import Sentence

_SPLITS = {"fit": ("train", "dev", "test"), "validate": ("dev",), "test": ("test",)}


def located(name: str) -> str:
    """An option in a form that works from any folder."""
    path = Path(name).expanduser()
    return str(path.resolve() if path.exists() else name)


class RunsAModel(LightningDataModule):
    #: Where the model is to run, for as long as there is no Trainer to ask.
    planned_device = CPU

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else self.planned_device


class _Reads(RunsAModel):
    """It stands last among a class's bases, and so takes the options that no other has."""

    def __init__(self, **reading: Any) -> None:
        super().__init__()
        self.spec = ReadingSpec(**reading)
        self.save_hyperparameters(asdict(self.spec))


class EmbeddedDataModule(TreebankDataModule, _Reads):
    """A subclass says with `_ask_for` which embeddings its options name."""

    _embeddings: str | None
    #: The splits whose vectors all processes are about to compute together.
    _due: tuple[str, ...] = ()
    _kept: dict[str, list[StoredVectors]]
    _kept_for: tuple[object, ...] = ()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As Lightning's, from a file or a run folder, once it is seen to import nothing new."""
        kwargs["_instantiator"] = None
        return super().load_from_checkpoint(read_checkpoint(checkpoint_path).path, *args, **kwargs)

    def _ask_for(self, embeddings: str | None) -> None:
        embeddings = embeddings and located(embeddings)
        self.save_hyperparameters({"embeddings": embeddings})
        self._embeddings = embeddings

    @property
    def _trained_on(self) -> str | None:
        record = self.needs.trained_on
        return record.get("embeddings") if record else None

    @property
    def embeddings(self) -> str:
        return self._embeddings or self._trained_on or DEFAULT_EMBEDDINGS

    def _named_source(self, layer: Layer = None, bands: Bands | None = None) -> EmbeddingSource:
        """The source that the options name."""
        source = bound_for(open_as(self.spec, self.embeddings, layer, bands), self._device)
        return trained_on(source, lambda: self.treebank.train)

    def _saved_source(self, saved: SourceRecord) -> EmbeddingSource:
        """The source that a model was trained on. An option that names another place moves it."""
        moved = self._embeddings not in (None, saved["location"], self._trained_on)
        return restore_source(saved, self._embeddings if moved else None, self.spec)

    @staticmethod
    def _refuse_change(name: str, given: object, trained: object, default: object = None) -> None:
        if given not in (default, trained):
            raise UdlensError(f"this model was trained with --data.{name} {trained}; keep it")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        # Not yet: the module and the callbacks should refuse a run before the encoder's long pass.
        self._due = _SPLITS.get(stage, ())

    @property
    def _read_by(self) -> object:
        """What makes the vectors, or None if the model needs none."""
        raise NotImplementedError

    def _new_stores(self, split: str) -> list[StoredVectors]:
        raise NotImplementedError

    def _stores(self, split: str) -> list[StoredVectors]:
        """They are kept from stage to stage, and with them the vectors that are on the device."""
        made_for = (self._read_by, self.treebank)
        if [*map(id, made_for)] != [*map(id, self._kept_for)]:
            self._kept, self._kept_for = {}, made_for
        if split not in self._kept:
            self._kept[split] = self._new_stores(split)
        return self._kept[split]

    def _fill_due(self) -> None:
        """A collective the first time after `setup`, which Lightning reaches on every process."""
        due, self._due = self._due, ()
        if (splits := [split for split in due if getattr(self.treebank, split)]) and self._read_by:
            stores = [store for split in splits for store in self._stores(split)]
            self._filled(stores, self._workers(stores[0].source), free=True)

    def _filled(
        self, stores: list[StoredVectors], workers: Workers | None = None, free: bool = False
    ) -> list[StoredVectors]:
        tasks = [task for store in stores for task in store.tasks()]
        alone = Workers(neighbours=self.trainer.num_devices if self.trainer else 1)
        fill_together(tasks, self._device, workers or alone, free)
        return stores

    def _split_of(self, sentences: Sequence[Sentence]) -> str | None:
        return next((s for s in _SPLITS["fit"] if getattr(self.treebank, s) is sentences), None)

    def _workers(self, source: EmbeddingSource) -> Workers:
        if (trainer := self.trainer) is None:
            return Workers()
        inner = transformer_of(source)
        if inner and inner.transformer.spec.encoder_device_map:
            rank = None if trainer.local_rank else trainer.node_rank  # one copy takes a machine
            return Workers(rank, trainer.num_nodes, trainer.world_size, trainer.num_devices)
        return Workers(
            trainer.global_rank, trainer.world_size, trainer.world_size, trainer.num_devices
        )

    def examples(self, split: str) -> Any:
        self._fill_due()
        return super().examples(split)

    def describe(self) -> DataRecord:
        return {**super().describe(), "embeddings": self.embeddings}

    def locations(self) -> dict[str, Any]:
        return super().locations() | {"embeddings": self.embeddings}
