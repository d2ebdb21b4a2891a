"""What the DataModules that read an embedding source share: opening it, and filling the store."""

from pathlib import Path
from typing import Any, Self

import torch

from datamodules.treebank import TreebankDataModule
from udlens._util.errors import UdlensError
from udlens.embeddings.lookup import (
    DEFAULT_EMBEDDINGS,
    note_language,
    open_source,
    restore_source,
    transformer_of,
)
from udlens.embeddings.source import Bands, EmbeddingSource, Layer, Pooling, Precision
from udlens.embeddings.spec import DeviceMap
from udlens.storage.checkpoint import read_checkpoint
from udlens.storage.record import DataRecord, SourceRecord
from udlens.store.vectors import Workers

_SPLITS = {"fit": ("train", "dev", "test"), "validate": ("dev",), "test": ("test",)}


def located(name: str) -> str:
    """An option in a form that works from any folder."""
    path = Path(name).expanduser()
    return str(path.resolve() if path.exists() else name)


class EmbeddedDataModule(TreebankDataModule):
    """A subclass sets the attributes below from its options."""

    _embeddings: str | None
    pooling: Pooling
    encoder_precision: Precision
    as_written: bool | None
    language: str | None = None
    encoder_device_map: DeviceMap | None = None
    #: The splits whose vectors all processes are about to compute together.
    _due: tuple[str, ...] = ()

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
        source = open_source(
            self.embeddings,
            layer,
            self.pooling,
            bands=bands,
            precision=self.encoder_precision,
            as_written=self.as_written,
            language=self.language,
            device_map=self.encoder_device_map,
        )
        note_language(source, lambda: self.treebank.train)
        return source

    def _saved_source(self, saved: SourceRecord) -> EmbeddingSource:
        """The source that a model was trained on. An option that names another place moves it."""
        moved = self._embeddings not in (None, saved["location"], self._trained_on)
        source = restore_source(saved, self._embeddings if moved else None)
        self._refuse_changes(
            ("encoder_precision", self.encoder_precision, "32", source.precision),
            ("as_written", self.as_written, None, source.as_written),
        )
        if transformer := transformer_of(source):
            transformer.device_map = self.encoder_device_map or transformer.device_map
            transformer.language = self.language or transformer.language
        return source

    @staticmethod
    def _refuse_changes(*options: tuple[str, object, object, object]) -> None:
        """Each is an option's name, its value, its default, and its value in training."""
        for name, given, usual, trained in options:
            if given not in (usual, trained):
                raise UdlensError(f"this model was trained with --data.{name} {trained}; keep it")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        # Not yet: the module and the callbacks should refuse a run before the encoder's long pass.
        self._due = _SPLITS.get(stage, ())

    def _fill(self, splits: list[str], together: bool) -> None:
        """Fill the store for these splits, while the encoder is loaded once."""

    def _fill_due(self, together: bool = True) -> None:
        """A collective the first time after `setup`, which Lightning reaches on every process."""
        due, self._due = self._due, ()
        if splits := [split for split in due if getattr(self.treebank, split)]:
            self._fill(splits, together)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _team(self, source: EmbeddingSource, together: bool) -> Workers:
        if (trainer := self.trainer) is None or not together:
            return Workers()
        transformer = transformer_of(source)
        if transformer and transformer.device_map:  # one copy takes all of a machine's devices
            rank = None if trainer.local_rank else trainer.node_rank
            return Workers(rank, trainer.num_nodes, trainer.world_size)
        return Workers(trainer.global_rank, trainer.world_size, trainer.world_size)

    def examples(self, split: str) -> Any:
        self._fill_due()
        return super().examples(split)

    def describe(self) -> DataRecord:
        return {**super().describe(), "embeddings": self.embeddings}

    def locations(self) -> dict[str, Any]:
        return super().locations() | {"embeddings": self.embeddings}
