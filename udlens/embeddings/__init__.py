"""Word vectors from a transformer, ELMo or a trained tagger, and their cache."""

from udlens.embeddings.lookup import open_source
from udlens.embeddings.source import EmbeddingSource
from udlens.embeddings.spacing import SpacedWords

__all__ = ["EmbeddingSource", "SpacedWords", "open_source"]
