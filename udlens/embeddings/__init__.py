"""Word vectors from a transformer, ELMo, a tagger or a file."""

from udlens.embeddings.lookup import open_source
from udlens.embeddings.source import EmbeddingSource
from udlens.runtime.spec import LoadingSpec, ReadingSpec
from udlens.text.alignment import Alignment
from udlens.text.spacing import SpacedWords

__all__ = [
    "Alignment",
    "EmbeddingSource",
    "LoadingSpec",
    "ReadingSpec",
    "SpacedWords",
    "open_source",
]
