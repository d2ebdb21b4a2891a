"""What every DataModule shares: the splits, in the symbols of whichever model is being served."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from datamodules.loaders import Loaders, place_of
from udlens._util.devices import run_seed
from udlens._util.errors import UdlensError, require_at_least
from udlens._util.heard import Heard
from udlens._util.lists import listed
from udlens.data.examples import Examples
from udlens.data.needs import Consumer, Needs
from udlens.data.sharding import TrainingShards
from udlens.heads.base import named_columns
from udlens.storage.record import DataRecord
from udlens.treebank import Sentence, Treebank, load_treebank
from udlens.treebank.discovery import split_fingerprints, without_seen_text
from udlens.treebank.download import DEFAULT_RELEASE, names_release
from udlens.treebank.gold import check_text
from udlens.treebank.joined import join_treebanks, repeats_by_temperature
from udlens.treebank.sampling import capped
from udlens.treebank.sentence import fingerprint
from udlens.treebank.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclass
class _Splits:
    """The treebanks as one kind of model sees them, and what has been worked out from them."""

    parts: list[Treebank]
    joined: Treebank
    fingerprints: dict[str, str] = field(default_factory=dict)
    vocabulary: Vocabulary | None = None


class TreebankDataModule(LightningDataModule):
    """A treebank's splits, in batches of similar length.

    Args:
        treebank: A folder, an archive, one CoNLL-U file, a UD name such as Tamil-TTB, or
            generated:MORPHOLOGY. A list trains one model on several.
        release: The UD release to download when the treebank is given by name.
        base_url: Where to download from, in place of GitHub or UDLENS_UD_URL.
        split_seed: Seeds the dev hold-out of a treebank that has no dev file.
        batch_words: The most words in a step, over all devices. Unset: 150 to 1,000, by the size
            of train.
        epoch_words: Validate and save after about this many words, not after each pass over train.
        num_workers: Processes that prepare batches. 0 is fastest on a CPU, and none is started for
            batches of word vectors on a GPU.
        skip_faulty: Leave out sentences that would be refused, and count them in run.json.
        sampling_temperature: Each of several treebanks is drawn in proportion to its words to the
            power of 1 over this. At 1 every sentence is seen once; higher evens them out.
        max_scored_length: Leave sentences of more words than this out of dev and test, as Li and
            Eisner do at 30. Train keeps all.
        max_words: Read at most this many words of each treebank's train, in random sentences that
            are the same for every model and seed. Unset: all.
        max_dev_words: The same for dev.
        max_test_words: The same for test. 0 leaves test out.
    """

    def __init__(
        self,
        treebank: str | list[str],
        release: str | None = DEFAULT_RELEASE,
        base_url: str | None = None,
        split_seed: int = 1,
        batch_words: int | None = None,
        epoch_words: int | None = None,
        num_workers: int = 0,
        skip_faulty: bool = False,
        sampling_temperature: float = 2.0,
        max_scored_length: int | None = None,
        max_words: int | None = None,
        max_dev_words: int | None = None,
        max_test_words: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_at_least(
            1,
            batch_words=batch_words,
            epoch_words=epoch_words,
            sampling_temperature=sampling_temperature,
            max_scored_length=max_scored_length,
            max_words=max_words,
            max_dev_words=max_dev_words,
        )
        require_at_least(0, num_workers=num_workers, max_test_words=max_test_words)
        self._names = listed(treebank)
        several = isinstance(treebank, list | tuple) or len(self._names) > 1
        if not self._names:
            raise UdlensError("the list of treebanks is empty; give at least one")
        self.save_hyperparameters()
        self.save_hyperparameters({"treebank": self._names if several else self._names[0]})
        self._request = (release or DEFAULT_RELEASE, split_seed, base_url, skip_faulty)
        self._caps = (max_words, max_dev_words, max_test_words)
        self._batch_words, self.epoch_words = batch_words, epoch_words
        self.num_workers = num_workers
        self.sampling_temperature, self.max_scored_length = sampling_temperature, max_scored_length
        self._served, self._training = Needs(), True
        #: What was wrong with the data. It is read once, and may then serve several runs.
        self.heard = Heard()
        self._loaded: dict[tuple[object, ...], list[Treebank]] = {}
        self._views: dict[tuple[object, ...], _Splits] = {}
        self._examples: dict[str, Examples] = {}
        self._examples_for: tuple[object, ...] = ()

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        raise NotImplementedError

    def make_examples(self, sentences: Sequence[Sentence]) -> Examples:
        raise NotImplementedError

    def sample(self, part: Treebank) -> Treebank:
        """The sentences of one treebank that are to be used."""
        train, dev, test = map(capped, (part.train, part.dev, part.test), self._caps)
        return replace(part, train=train, dev=dev, test=test)

    def prepare_data(self) -> None:
        """Download. Lightning calls this on one process of each machine, while the rest wait."""
        self._load()

    def setup(self, stage: str) -> None:
        self._training = stage == "fit"
        if stage == "fit":
            self.check_splits()
        elif stage in ("validate", "test"):
            self.sentences("test" if stage == "test" else "dev")

    def serve(self, needs: Needs, training: bool = False) -> None:
        """Prepare for a model with no Trainer. Under one, its module is asked instead."""
        self._served, self._training = needs, training

    @property
    def needs(self) -> Needs:
        module = self.trainer.lightning_module if self.trainer else None
        if not isinstance(module, Consumer):
            return self._served
        asked = module.needs()
        if asked.vocabulary:
            return asked
        return replace(self._served, heads=asked.heads, vectors=asked.vectors)

    def _check(self, sentences: Sequence[Sentence]) -> None:
        check_text(sentences)
        self.check_annotation(sentences)

    @property
    def _annotation(self) -> tuple[object, ...]:
        """What the model reads of the gold, which decides what is a fault."""
        needs = self.needs
        return (bool(needs.heads) and needs.vectors, *(head.name for head in needs.heads))

    def _load(self) -> list[Treebank]:
        if self._annotation not in self._loaded:
            with self.heard:
                parts = [load_treebank(n, *self._request, check=self._check) for n in self._names]
                if len(parts) > 1:  # one's test may be in another's train
                    train = [sentence for part in parts for sentence in part.train]
                    parts = [without_seen_text(part, train) for part in parts]
                self._loaded[self._annotation] = parts
        return self._loaded[self._annotation]

    @property
    def _splits(self) -> _Splits:
        parts, trained_on = self._load(), self.needs.trained_on
        scoring = trained_on and not self._training and any(part.lone for part in parts)
        seen = (trained_on["lone_text"] or "") if trained_on and scoring else None
        key = (seen, *self._annotation)
        if key not in self._views:
            parts = [part if seen is None else _for_scoring(part, seen) for part in parts]
            if self.max_scored_length:
                parts = [_short_only(part, self.max_scored_length) for part in parts]
            parts = [self.sample(part) for part in parts]
            self._views[key] = _Splits(parts, join_treebanks(parts))
        return self._views[key]

    @property
    def treebank(self) -> Treebank:
        """All treebanks as one."""
        return self._splits.joined

    @property
    def parts(self) -> list[Treebank]:
        """Each treebank. A split of `treebank` holds theirs in this order."""
        return self._splits.parts

    def spans(self, split: str) -> dict[str, slice]:
        """Where each treebank's sentences lie in a split, if it has any."""
        ends = np.cumsum([0, *(len(getattr(part, split)) for part in self.parts)]).tolist()
        spans = zip(self.parts, ends, ends[1:], strict=False)
        return {part.name: slice(start, end) for part, start, end in spans if end > start}

    @property
    def vocabulary(self) -> Vocabulary:
        """The model's, or else that of train."""
        return self.needs.vocabulary or self._own_vocabulary()

    @vocabulary.setter
    def vocabulary(self, vocabulary: Vocabulary) -> None:
        self._served = replace(self._served, vocabulary=vocabulary)

    def _own_vocabulary(self) -> Vocabulary:
        splits = self._splits
        splits.vocabulary = splits.vocabulary or Vocabulary.of(self.sentences("train"))
        return splits.vocabulary

    def _warn_of_new_symbols(self) -> None:
        if lacking := self.vocabulary.lacks(self._own_vocabulary()):
            log.warning(
                "The model keeps its vocabularies, which lack %s of this treebank. "
                "It can neither read nor predict those.",
                ", ".join(f"{count} {kind}" for kind, count in lacking.items()),
            )

    @property
    def train_words(self) -> int:
        return sum(map(len, self.sentences("train")))

    @property
    def batch_words(self) -> int:
        return self._batch_words or self.usual_batch_words()

    @batch_words.setter
    def batch_words(self, words: int) -> None:
        self._batch_words = self.hparams["batch_words"] = words

    def usual_batch_words(self) -> int:
        return min(1000, max(150, round(2.2 * math.sqrt(self.train_words))))

    def describe(self) -> DataRecord:
        return {
            "train": self.fingerprints().get("train"),
            "val": self.fingerprints().get("val"),
            "lone_text": " ".join(fingerprint(p.lone) for p in self.parts if p.lone) or None,
        }

    def fingerprints(self) -> dict[str, str]:
        """A hash of each split, by which runs can be seen to be comparable."""
        splits = self._splits
        columns = named_columns(self.needs.heads)
        splits.fingerprints = splits.fingerprints or split_fingerprints(self.treebank, columns)
        return splits.fingerprints

    def locations(self) -> dict[str, Any]:
        """The options that name files, in a form that works from any folder."""
        found = [part.location for part in self.parts]
        release = self._request[0] if names_release(found) else None
        return {"treebank": found if len(found) > 1 else found[0], "release": release}

    def sentences(self, split: str) -> list[Sentence]:
        """The sentences of `train`, `dev` or `test`, checked as gold."""
        splits = self._splits
        sentences = getattr(splits.joined, split)
        if not sentences:
            cure = (
                "use udlens validate for dev"
                if split == "test"
                else "give a treebank with more files or sentences, whose dev does not copy train"
            )
            raise UdlensError(f"{splits.joined.name} has no {split} sentences; {cure}")
        return sentences

    def check_splits(self) -> None:
        """Find a fault in any split now, and not after training."""
        self.sentences("train")
        self.sentences("dev")

    def examples(self, split: str) -> Examples:
        """A split in the symbols of the model that is being served."""
        made_for = (self._splits, self.vocabulary, *self.needs.heads)
        if [*map(id, made_for)] != [*map(id, self._examples_for)]:
            self._examples, self._examples_for = {}, made_for
        if split not in self._examples:
            self._examples[split] = self.make_examples(self.sentences(split))
        return self._examples[split]

    def training_shards(self) -> TrainingShards:
        trainer: Any = self.trainer  # Lightning's types lack `processed`
        lengths = [len(sentence) for sentence in self.sentences("train")]
        return TrainingShards(
            lengths,
            self.batch_words,
            run_seed(),
            # `current_epoch` is still one behind when a resumed run builds its first iterator.
            lambda: trainer.fit_loop.epoch_progress.current.processed if trainer else 0,
            *place_of(trainer),
            self.epoch_words,
            self._repeats(lengths),
        )

    def _repeats(self, lengths: list[int]) -> np.ndarray | None:
        by_part = [lengths[span] for span in self.spans("train").values()]
        if len(by_part) == 1:
            return None
        repeats = repeats_by_temperature([*map(sum, by_part)], self.sampling_temperature)
        return np.repeat(repeats, [*map(len, by_part)])

    @property
    def _loaders(self) -> Loaders:
        return Loaders(self.trainer, self.num_workers)

    def train_dataloader(self) -> DataLoader:
        self._warn_of_new_symbols()
        return self._loaders.training(self.examples("train"), self.training_shards())

    def val_dataloader(self) -> DataLoader:
        return self._loaders.evaluation(self.examples("dev"), "val")

    def test_dataloader(self) -> DataLoader:
        return self._loaders.evaluation(self.examples("test"), "test")

    def predict_dataloader(self) -> DataLoader:
        """Test, or dev if there is none."""
        return self._loaders.prediction(self.examples("test" if self.treebank.test else "dev"))


def _for_scoring(treebank: Treebank, seen: str) -> Treebank:
    """A lone split needs no dividing for a model that was not trained on it."""
    if not treebank.lone or fingerprint(treebank.lone) in seen:
        return treebank
    note = f"{treebank.name} has a single split, which is scored whole."
    return replace(treebank, train=[], dev=treebank.lone, test=treebank.lone, note=note)


def _short_only(treebank: Treebank, limit: int) -> Treebank:
    dev, test = ([s for s in split if len(s) <= limit] for split in (treebank.dev, treebank.test))
    if not dev:
        raise UdlensError(
            f"no dev sentence of {treebank.name} has {limit} words or fewer; "
            "raise --data.max_scored_length"
        )
    note = f"{treebank.note} Only sentences of up to {limit} words are scored."
    return replace(treebank, dev=dev, test=test, note=note.strip())
