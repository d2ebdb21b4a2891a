"""Which model a run reads its vectors from."""

from datamodules import LensDataModule, ParserDataModule
from datamodules.lens import SamplesDataModule
from datamodules.pairs import StudyDataModule
from udlens.embeddings.lookup import transformer_of
from udlens.embeddings.source import EmbeddingSource


def source_of(data: object) -> EmbeddingSource | None:
    """None where there is none: a tagger reads letters, and `gold-pos` reads labels."""
    if isinstance(data, StudyDataModule | SamplesDataModule):
        return data.source
    if isinstance(data, LensDataModule):
        return data.subject.source
    return data.source if isinstance(data, ParserDataModule) and data.with_vectors else None


def model_read(data: object) -> dict[str, str]:
    """For `run.json`. The revision is a commit on the hub, or else a hash of the model's files."""
    if (source := source_of(data)) is None:
        return {}
    record = source.describe()
    found = {"model": record["location"], "revision": record.get("revision", record["version"])}
    return found | {"precision": source.precision} if transformer_of(source) else found
