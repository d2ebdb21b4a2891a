"""Data for the lens: a capped sample of each split, with every layer's vectors from the cache."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from torch.utils.data import DataLoader

from datamodules.embedded import EmbeddedDataModule
from datamodules.loaders import job_loader
from udlens._util.errors import UdlensError
from udlens.embeddings.source import EmbeddingSource, Pooling, Precision
from udlens.embeddings.spec import DeviceMap
from udlens.heads import TreeHead
from udlens.probing import training
from udlens.probing.examples import MAX_DEV_WORDS, MAX_WORDS, LensExamples
from udlens.probing.reader import LayerReader
from udlens.runtime.sites import Stream
from udlens.storage.record import SourceRecord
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
        pooling: How a word's pieces become one vector.
        encoder_precision: bf16 loads a transformer in half the memory, and runs it faster on
            hardware that has it.
        as_written: Whether a transformer reads each sentence's text whole, or its words one by one
            with a space before each. Unset: as in training, or else whole.
        language: For a model that marks each text with its language, such as NLLB. Unset: the
            one that the names of the treebank's files give.
        encoder_device_map: Spread a transformer that is too large for one device over several.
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
        pooling: Pooling = "mean",
        encoder_precision: Precision = "32",
        as_written: bool | None = None,
        language: str | None = None,
        encoder_device_map: DeviceMap | None = None,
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
        self.pooling, self.encoder_precision = pooling, encoder_precision
        self.as_written, self.language = as_written, language
        self.encoder_device_map = encoder_device_map
        self._subject: LayerReader | None = None

    @property
    def subject(self) -> LayerReader:
        """What trained probes read, or else what the options name."""
        saved = self.needs.source
        if self._subject is None or (saved and not self._subject.matches(saved)):
            self._subject = self._restore(saved) if saved else self._open()
        return self._subject

    def _open(self) -> LayerReader:
        return LayerReader(self._named_source(), self.layers, self.stream, self.control)

    def _restore(self, saved: SourceRecord) -> LayerReader:
        source = self._saved_source(saved)
        subject = LayerReader(source, **saved["lens"])
        self._check_unchanged(subject, source)
        return subject

    def _check_unchanged(self, subject: LayerReader, source: EmbeddingSource) -> None:
        self._refuse_changes(
            ("layers", self.layers and sorted({*self.layers}), None, subject.layers),
            ("stream", self.stream, "residual", subject.stream),
            ("control", self.control, False, subject.control),
            ("pooling", self.pooling, "mean", source.pooling),
        )

    def usual_batch_words(self) -> int:
        return training.batch_words(self.train_words)

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        for head in self.needs.heads:
            head.check(sentences)

    def _fill(self, splits: list[str], together: bool) -> None:
        texts, subject = [self.sentences(split) for split in splits], self.subject
        subject.fill(texts, self._device, self._team(subject.source, together))

    def make_examples(self, sentences: Sequence[Sentence]) -> LensExamples:
        if not self.needs.heads:
            raise UdlensError("a LensDataModule serves a LensModule; give both to one Trainer")
        (caches,) = self.subject.cache([sentences], self._device)
        return LensExamples(sentences, {h.name: h.labels for h in self.needs.heads}, *caches)


class AttentionDataModule(LensDataModule):
    """The same samples of a treebank, and a transformer whose attention is read. Nothing is cached.

    Args:
        stream: What turns a lens into this study.
    """

    task = "attention"

    def __init__(
        self, treebank: str | list[str], stream: Literal["attention"] = "attention", **kwargs: Any
    ) -> None:
        super().__init__(treebank, **kwargs)
        self._caps = (*self._caps[:2], 0)  # dev has no part in any choice, so test is not needed

    @cached_property
    def source(self) -> EmbeddingSource:
        return self._named_source()

    @property
    def title(self) -> str:
        return self.treebank.name

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        TreeHead().check(sentences)

    def val_dataloader(self) -> DataLoader:
        return job_loader(self.trainer, spread=bool(self.encoder_device_map))
