"""Data for the lens: a capped sample of each split, with every layer's vectors from the cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from torch.utils.data import DataLoader

from datamodules.embedded import EmbeddedDataModule
from datamodules.loaders import job_loader
from udlens._util.devices import run_seed
from udlens._util.errors import UdlensError
from udlens.embeddings.source import EmbeddingSource, same_source
from udlens.features.study import with_head
from udlens.heads import TreeHead
from udlens.jobs import Inputs
from udlens.probing import training
from udlens.probing.examples import MAX_DEV_WORDS, MAX_WORDS, LensExamples
from udlens.probing.reader import LayerReader
from udlens.runtime.sites import Stream
from udlens.storage.record import SourceRecord
from udlens.store.vectors import StoredVectors
from udlens.treebank import Sentence


class LensDataModule(EmbeddedDataModule):
    """A treebank with the vectors of every layer of a model.

    Args:
        embeddings: A Hugging Face encoder or decoder (name or folder), an ELMo folder, or a
            tagger's run or checkpoint. Unset: trained probes' own, or else XLM-R base.
        layers: The layers to probe. Unset: all.
        stream: A layer's output, or the hidden units of its feed-forward block. On the command
            line, attention scores the attention heads and trains no probes.
        control: Also probe the same architecture with random weights, at twice the cost.
        max_words: Read at most this many words of each treebank's train, in random sentences.
        max_dev_words: The same for dev.
        max_test_words: The same for test. 0 leaves test out.
    """

    def __init__(
        self,
        treebank: str | list[str],
        embeddings: str | None = None,
        layers: list[int] | None = None,
        stream: Stream = "residual",
        control: bool = False,
        max_words: int | None = MAX_WORDS,
        max_dev_words: int | None = MAX_DEV_WORDS,
        max_test_words: int | None = MAX_DEV_WORDS,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            treebank,
            max_words=max_words,
            max_dev_words=max_dev_words,
            max_test_words=max_test_words,
            **kwargs,
        )
        self._ask_for(embeddings)
        self.layers, self.stream, self.control = layers, stream, control
        self._reader: LayerReader | None = None

    @property
    def subject(self) -> LayerReader:
        """What trained probes read, or else what the options name."""
        saved = self.needs.source
        if self._reader is None or (saved and not same_source(self._reader.describe(), saved)):
            self._reader = self._restore(saved) if saved else self._open()
        return self._reader

    def _open(self) -> LayerReader:
        return LayerReader(self._named_source(), self.layers, self.stream, self.control)

    def _restore(self, saved: SourceRecord) -> LayerReader:
        reader = LayerReader(self._saved_source(saved), **saved["lens"])
        self._refuse_change("layers", self.layers and sorted({*self.layers}), reader.layers)
        self._refuse_change("stream", self.stream, reader.stream, default="residual")
        self._refuse_change("control", self.control, reader.control, default=False)
        return reader

    def usual_batch_words(self) -> int:
        return training.batch_words(self.train_words)

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        for head in self.needs.heads:
            head.check(sentences)

    @property
    def _read_by(self) -> LayerReader:
        return self.subject

    def _new_stores(self, split: str) -> list[StoredVectors]:
        return self.subject.stores(self.sentences(split))

    def make_examples(self, sentences: Sequence[Sentence]) -> LensExamples:
        if not self.needs.heads:
            raise UdlensError("a LensDataModule serves a LensModule; give both to one Trainer")
        split = self._split_of(sentences)
        stores = self._stores(split) if split else self.subject.stores(sentences)
        caches = self._filled(stores, free=True)
        caches[0].report()
        return LensExamples(sentences, {h.name: h.labels for h in self.needs.heads}, *caches)


class SamplesDataModule(LensDataModule):
    """The same samples of a treebank, for a study that trains no probes. Nothing is cached."""

    def __init__(self, treebank: str | list[str], **kwargs: Any) -> None:
        super().__init__(treebank, **kwargs)
        self._caps = (*self._caps[:2], 0)  # what is scored has no part in any choice

    @cached_property
    def source(self) -> EmbeddingSource:
        return self._named_source()

    @property
    def title(self) -> str:
        return self.treebank.name

    def inputs(self) -> Inputs:
        self.check_splits()
        source, sample = self.source, self.treebank
        return Inputs(source, self._device, None, self.layers, sample, control=self.control)

    def val_dataloader(self) -> DataLoader:
        return job_loader(self.trainer, spread=bool(self.spec.encoder_device_map))


class AttentionDataModule(SamplesDataModule):
    """Samples of a treebank, and a transformer whose attention is read.

    Args:
        stream: What turns a lens into this study.
    """

    reads = "samples"

    def __init__(
        self, treebank: str | list[str], stream: Literal["attention"] = "attention", **kwargs: Any
    ) -> None:
        super().__init__(treebank, **kwargs)

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        TreeHead().check(sentences)


class DictionaryDataModule(SamplesDataModule):
    """Samples of a treebank, and a transformer that a sparse dictionary was trained on.

    Args:
        layers: Those whose dictionaries are studied, or the layer of one that names none.
    """

    reads = "words"

    def __init__(
        self, treebank: str | list[str], layers: list[int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(treebank, layers=layers, **kwargs)

    def inputs(self) -> Inputs:
        return replace(
            super().inputs(), model=with_head(self.source, self._device), seed=run_seed()
        )
