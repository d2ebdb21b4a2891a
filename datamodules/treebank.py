"""What the tagger's and the parser's DataModules share."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from datamodules.sharding import Share, TrainingShares, evaluation_shares
from udlens.batching import EVALUATION_WORDS
from udlens.checkpoint import Checkpoint
from udlens.errors import UdlensError, require_at_least
from udlens.examples import Batch, Examples
from udlens.treebank import Sentence, Treebank, load_treebank
from udlens.treebank.download import DEFAULT_RELEASE
from udlens.treebank.gold import check_text
from udlens.treebank.sentence import fingerprint
from udlens.treebank.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class TreebankDataModule(LightningDataModule):
    """A treebank's splits, in batches of similar length.

    Args:
        treebank: A folder, one CoNLL-U file, a UD name such as Tamil-TTB, or generated:MORPHOLOGY.
        release: The UD release to download when the treebank is given by name.
        base_url: Where to download from, in place of GitHub or UDLENS_UD_URL.
        split_seed: Seeds the dev hold-out of a treebank that has no dev file.
        batch_words: The most words in a step, over all devices. Unset: 150 to 1,000, by the size
            of train.
        epoch_words: Validate and save after about this many words, not after each pass over train.
        num_workers: Processes that prepare batches. 0 is fastest on a CPU.
    """

    def __init__(
        self,
        treebank: str,
        release: str = DEFAULT_RELEASE,
        base_url: str | None = None,
        split_seed: int = 1,
        batch_words: int | None = None,
        epoch_words: int | None = None,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        require_at_least(1, batch_words=batch_words, epoch_words=epoch_words)
        require_at_least(0, num_workers=num_workers)
        self._request = (treebank, release, split_seed, base_url)
        self._batch_words, self.epoch_words, self.num_workers = (
            batch_words,
            epoch_words,
            num_workers,
        )
        self._examples: dict[str, Examples] = {}
        self._checked: set[str] = set()
        self._fingerprints: dict[str, str] = {}

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        raise NotImplementedError

    def make_examples(self, sentences: Sequence[Sentence]) -> Examples:
        raise NotImplementedError

    @cached_property
    def treebank(self) -> Treebank:
        return load_treebank(*self._request)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of(self.sentences("train"))

    @property
    def train_words(self) -> int:
        return sum(map(len, self.sentences("train")))

    @property
    def batch_words(self) -> int:
        return self._batch_words or min(1000, max(150, round(2.2 * math.sqrt(self.train_words))))

    def adopt(self, checkpoint: Checkpoint, training: bool = False) -> None:
        """Use a checkpoint's vocabularies, whatever this treebank holds. Call it before any use."""
        self.vocabulary = checkpoint.vocabulary
        if training:
            own = Vocabulary.of(self.sentences("train"))
            if lacking := self.vocabulary.lacks(own):
                log.warning(
                    "%s keeps its vocabularies, which lack %s of this treebank. "
                    "It can neither read nor predict those.",
                    checkpoint.path,
                    ", ".join(f"{count} {kind}" for kind, count in lacking.items()),
                )
            words = set(own.words)
            self.vocabulary = replace(
                self.vocabulary, words=sorted(words.union(self.vocabulary.words))
            )
        elif (lone := self.treebank.lone) and fingerprint(lone) != checkpoint.record["data"][
            "lone_text"
        ]:
            note = f"{self.treebank.name} has a single split, which is scored whole."
            self.treebank = replace(self.treebank, train=[], dev=lone, test=lone, note=note)

    def describe(self) -> dict[str, Any]:
        lone = self.treebank.lone
        return {
            "train": self.fingerprints().get("train"),
            "val": self.fingerprints().get("val"),
            "lone_text": fingerprint(lone) if lone else None,
        }

    def fingerprints(self) -> dict[str, str]:
        """A hash of each split, by which runs can be seen to be comparable."""
        if not self._fingerprints:
            splits = {
                "train": self.treebank.train,
                "val": self.treebank.dev,
                "test": self.treebank.test,
            }
            self._fingerprints = {
                name: fingerprint(s, annotation=True) for name, s in splits.items() if s
            }
        return self._fingerprints

    def locations(self) -> dict[str, str]:
        """The options that name files, in a form that works from any folder."""
        return {"treebank": self.treebank.location}

    def sentences(self, split: str) -> list[Sentence]:
        """The sentences of `train`, `dev` or `test`, checked as gold."""
        sentences = getattr(self.treebank, split)
        if not sentences:
            cure = (
                "use udlens validate for dev"
                if split == "test"
                else "give a treebank with more files or sentences"
            )
            raise UdlensError(f"{self.treebank.name} has no {split} sentences; {cure}")
        if split not in self._checked:
            check_text(sentences)
            self.check_annotation(sentences)
            self._checked.add(split)
        return sentences

    def check_splits(self) -> None:
        """Find a fault in any split now, and not after training."""
        # First, so that a fault is named even if the file is too short to split.
        if self.treebank.lone:
            check_text(self.treebank.lone)
        for split in ("dev", "train", "test"):
            if getattr(self.treebank, split):
                self.sentences(split)

    def examples(self, split: str) -> Examples:
        if split not in self._examples:
            self._examples[split] = self.make_examples(self.sentences(split))
        return self._examples[split]

    def training_shares(self) -> TrainingShares:
        trainer: Any = self.trainer
        return TrainingShares(
            [len(sentence) for sentence in self.sentences("train")],
            self.batch_words,
            int(os.environ.get("PL_GLOBAL_SEED", 0)),
            # `current_epoch` is still one behind when a resumed run builds its first iterator.
            lambda: trainer.fit_loop.epoch_progress.current.processed if trainer else 0,
            *self._place(),
            self.epoch_words,
        )

    def train_dataloader(self) -> DataLoader:
        return self._loader("train", self.training_shares())

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader("dev")

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test")

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _evaluation_loader(self, split: str) -> DataLoader:
        return self._loader(
            split, evaluation_shares(self.examples(split).lengths, EVALUATION_WORDS, *self._place())
        )

    def _loader(self, split: str, shares: Any) -> DataLoader:
        # With a generator of its own, a loader leaves the run's random stream alone.
        return DataLoader(
            _Batches(self.examples(split)),
            batch_size=None,
            sampler=shares,
            num_workers=self.num_workers,
            generator=torch.Generator(),
        )


class _Batches(Dataset):
    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    def __getitem__(self, share: Share) -> Batch:
        batch = self.examples.batch(share.sentence_ids)
        batch.weight = share.weight
        return batch
