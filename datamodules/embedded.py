"""What the DataModules that read an embedding source share: finding a trained model's own."""

from pathlib import Path
from typing import Any

from datamodules.treebank import TreebankDataModule
from udlens._util.errors import UdlensError
from udlens.embeddings.lookup import DEFAULT_EMBEDDINGS, restore_source
from udlens.embeddings.source import EmbeddingSource
from udlens.storage.record import DataRecord, SourceRecord


class EmbeddedDataModule(TreebankDataModule):
    _embeddings: str | None

    def _ask_for(self, embeddings: str | None) -> None:
        """Keep the option in a form that works from any folder."""
        if embeddings is not None:
            path = Path(embeddings).expanduser()
            embeddings = str(path.resolve() if path.exists() else embeddings)
        self.save_hyperparameters({"embeddings": embeddings})
        self._embeddings = embeddings

    @property
    def _trained_on(self) -> str | None:
        record = self.needs.trained_on
        return record.get("embeddings") if record else None

    @property
    def embeddings(self) -> str:
        return self._embeddings or self._trained_on or DEFAULT_EMBEDDINGS

    def _saved_source(self, saved: SourceRecord) -> EmbeddingSource:
        """The source that a model was trained on. An option that names another place moves it."""
        moved = self._embeddings not in (None, saved["location"], self._trained_on)
        return restore_source(saved, self._embeddings if moved else None)

    @staticmethod
    def _refuse_changes(*options: tuple[str, object, object, object]) -> None:
        """Each is an option's name, its value, its default, and its value in training."""
        for name, given, usual, trained in options:
            if given not in (usual, trained):
                raise UdlensError(f"this model was trained with --data.{name} {trained}; keep it")

    def describe(self) -> DataRecord:
        return {**super().describe(), "embeddings": self.embeddings}

    def locations(self) -> dict[str, Any]:
        return super().locations() | {"embeddings": self.embeddings}
