"""What a model asks of its data. It is how one DataModule serves any number of models in turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from udlens.heads import Head
from udlens.storage.checkpoint import Checkpoint
from udlens.storage.record import DataRecord, SourceRecord
from udlens.treebank.vocabulary import Vocabulary


@dataclass(frozen=True)
class Needs:
    """What is unset is left to the data, as it is for a model that has yet to be built."""

    vocabulary: Vocabulary | None = None
    trained_on: DataRecord | None = None
    #: The embedding source, as it describes itself.
    source: SourceRecord | None = None
    heads: Sequence[Head] = ()
    vectors: bool = True

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Needs":
        source = checkpoint.record.get("source")
        return cls(checkpoint.vocabulary, checkpoint.record["data"], source, (), bool(source))


@runtime_checkable
class Consumer(Protocol):
    def needs(self) -> Needs: ...
