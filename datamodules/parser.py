"""Data for the parser: trees, and word vectors from the cache."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.treebank import TreebankDataModule
from udlens.checkpoint import Checkpoint
from udlens.embeddings.cache import CachedVectors
from udlens.embeddings.lookup import DEFAULT_EMBEDDINGS, open_source, restore_source
from udlens.embeddings.source import EmbeddingSource, Layer, Pooling
from udlens.errors import UdlensError
from udlens.examples import ParserExamples
from udlens.treebank import Sentence
from udlens.treebank.gold import check_tags, check_trees


class ParserDataModule(TreebankDataModule):
    """A treebank with its word vectors.

    Args:
        embeddings: A Hugging Face encoder (name or folder), an ELMo folder, or a tagger's run or
            checkpoint.
        layer: A layer, or a list to average. Unset: 5 to 9 of a 12-layer transformer, and 1 of
            ELMo or a tagger.
        pooling: How a word's pieces become one vector.
    """

    def __init__(
        self,
        treebank: str,
        embeddings: str = DEFAULT_EMBEDDINGS,
        layer: Layer = None,
        pooling: Pooling = "mean",
        **kwargs: Any,
    ) -> None:
        super().__init__(treebank, **kwargs)
        path = Path(embeddings).expanduser()
        self.embeddings = str(path.resolve()) if path.exists() else embeddings
        self.layer, self.pooling = layer, pooling
        #: Cleared by a parser that reads gold UPOS, so that no encoder is touched.
        self.with_vectors = True

    @cached_property
    def source(self) -> EmbeddingSource:
        return open_source(self.embeddings, self.layer, self.pooling)

    def adopt(self, checkpoint: Checkpoint, training: bool = False) -> None:
        super().adopt(checkpoint, training)
        if saved := checkpoint.record["source"]:
            moved = self.embeddings not in (
                saved["location"],
                checkpoint.record["data"]["embeddings"],
            )
            self.source = restore_source(saved, self.embeddings if moved else None)
            asked = [self.layer] if isinstance(self.layer, int) else self.layer or saved["layers"]
            if sorted(set(asked)) != saved["layers"] or self.pooling != saved["pooling"]:
                raise UdlensError(
                    f"{checkpoint.path} reads layers {saved['layers']} with {saved['pooling']} "
                    "pooling; its weights fit no others"
                )

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"embeddings": self.embeddings}

    def locations(self) -> dict[str, str]:
        return super().locations() | {"embeddings": self.embeddings}

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        check_trees(sentences)

    def make_examples(self, sentences: Sequence[Sentence]) -> ParserExamples:
        if not self.with_vectors:
            check_tags(sentences)
            return ParserExamples(sentences, self.vocabulary, None)
        device = self.trainer.strategy.root_device if self.trainer else "cpu"
        return ParserExamples(
            sentences, self.vocabulary, CachedVectors(self.source, sentences, device)
        )

    def prepare_vectors(self) -> None:
        """Fill the cache for every split while the encoder is loaded, and then free it."""
        for split in ("train", "dev", "test"):
            if getattr(self.treebank, split):
                self.examples(split)
        self.source.unload()
