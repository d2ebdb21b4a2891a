"""Word vectors from a transformer, ELMo, a tagger or a file, and the store that keeps them."""

from udlens.embeddings.lookup import open_source
from udlens.embeddings.source import EmbeddingSource
from udlens.text.alignment import Alignment
from udlens.text.spacing import SpacedWords

__all__ = ["Alignment", "EmbeddingSource", "SpacedWords", "open_source"]
