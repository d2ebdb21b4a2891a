"""Data for the studies of what a model uses: a language model, and pairs or a treebank."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from torch.utils.data import DataLoader

from datamodules.embedded import RunsAModel, located
from datamodules.loaders import job_loader
from udlens._util.devices import run_seed
from udlens._util.errors import UdlensError, require_at_least
from udlens._util.heard import Heard
from udlens._util.lists import listed
from udlens.embeddings.lookup import DEFAULT_EMBEDDINGS, open_language_model
from udlens.embeddings.source import EmbeddingSource, short_hash
from udlens.jobs import Inputs, Layers
from udlens.pairs import files, mining
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.spec import LoadingSpec
from udlens.treebank import Treebank, load_treebank
from udlens.treebank.discovery import split_fingerprints
from udlens.treebank.download import DEFAULT_RELEASE, names_release


class StudyDataModule(RunsAModel):
    """A language model, and a treebank whose pairs are mined. Its batches are the study's jobs.

    Args:
        embeddings: A Hugging Face decoder or masked model (name or folder), with its head.
        max_words: No pairs are mined from a longer sentence.
        release: The UD release to download when the treebank is given by name.
        base_url: Where to download from, in place of GitHub or UDLENS_UD_URL.
        split_seed: Seeds the dev hold-out of a treebank that has no dev file.
        skip_faulty: Leave out sentences that would be refused.
        num_workers: Set by the multi-gpu fragment. A study has no batches for workers to prepare.
    """

    _treebank: str | None

    def __init__(
        self,
        embeddings: str = DEFAULT_EMBEDDINGS,
        max_words: int = mining.MAX_WORDS,
        *,
        release: str | None = DEFAULT_RELEASE,
        base_url: str | None = None,
        split_seed: int = 1,
        skip_faulty: bool = False,
        num_workers: int = 0,
        **loading: Any,
    ) -> None:
        super().__init__()
        require_at_least(2, max_words=max_words)
        self.spec = LoadingSpec(**loading)
        self.save_hyperparameters()
        self.save_hyperparameters(asdict(self.spec))
        self.embeddings, self.max_words = located(embeddings), max_words
        self._request = (release or DEFAULT_RELEASE, split_seed, base_url, skip_faulty)
        #: What was wrong with the data. It is read once, and may then serve several runs.
        self.heard = Heard()

    @cached_property
    def _opened(self) -> tuple[EmbeddingSource, LanguageModel]:
        return open_language_model(self.spec, self.embeddings, device=self._device)

    @property
    def source(self) -> EmbeddingSource:
        return self._opened[0]

    def _inputs(self, layers: Layers, **read: Any) -> Inputs:
        source, model = self._opened
        return Inputs(source, self._device, model, layers, seed=run_seed(), **read)

    @cached_property
    def treebank(self) -> Treebank:
        with self.heard:
            return load_treebank(str(self._treebank), *self._request, check=mining.check)

    @property
    def title(self) -> str:
        return self.treebank.name

    def prepare_data(self) -> None:
        """Download. Lightning calls this on one process of each machine, while the rest wait."""
        self.fingerprints()

    def fingerprints(self) -> dict[str, str]:
        """A hash of the data, by which runs can be seen to be comparable."""
        return split_fingerprints(self.treebank)

    def locations(self) -> dict[str, Any]:
        """The options that name files, in a form that works from any folder."""
        found = {"treebank": self.treebank.location} if self._treebank else {}
        release = self._request[0] if names_release(found.get("treebank")) else None
        return found | {"release": release, "embeddings": self.embeddings}

    def val_dataloader(self) -> DataLoader:
        return job_loader(self.trainer, spread=bool(self.spec.encoder_device_map))


class CausalDataModule(StudyDataModule):
    """A language model to edit, and the treebank to edit it on.

    Args:
        treebank: A folder, an archive, one CoNLL-U file, or a UD name such as Greek-GDT.
        layers: The layers to edit. Unset: all.
    """

    reads = "treebank"

    def __init__(self, treebank: str, layers: list[int] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._treebank, self.layers = str(treebank), layers

    def inputs(self) -> Inputs:
        return self._inputs(self.layers, treebank=self.treebank, max_words=self.max_words)


class JudgeDataModule(StudyDataModule):
    """A language model to judge, and minimal pairs from files or from a treebank.

    Args:
        pairs: Files of pairs, or folders of them.
        treebank: In place of those, a treebank to mine as udlens pairs does.
        max_pairs: The most of each phenomenon. Unset: all.
        sample_seed: Seeds that sample.
        layers: Also judge these layers, or all, by the logit lens.
    """

    reads = "pairs"

    def __init__(
        self,
        pairs: str | list[str] | None = None,
        treebank: str | None = None,
        max_pairs: int | None = None,
        sample_seed: int = 1,
        layers: list[int] | Literal["all"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_at_least(1, max_pairs=max_pairs)
        if bool(pairs) == bool(treebank):
            raise UdlensError("give either files of pairs or --data.treebank, and not both")
        self._given = listed(pairs or [])
        self._treebank, self._sample, self.layers = treebank, (max_pairs, sample_seed), layers

    @cached_property
    def pairs(self) -> list[files.Pair]:
        if not self._treebank:
            return files.sample(files.read_pairs(files.find_files(self._given)), *self._sample)
        found = mining.mine(self.treebank, max_words=self.max_words)
        if not found.pairs:
            raise UdlensError(found.why_empty())
        records = enumerate((pair.record() for pair in found.pairs), 1)
        return files.sample(files.pairs_of(records, f"<{self.title}>", ""), *self._sample)

    def inputs(self) -> Inputs:
        return self._inputs(self.layers, pairs=self.pairs)

    @property
    def title(self) -> str:
        if self._treebank:
            return f"pairs of {self.treebank.name}"
        first, *others = (files.name_of(Path(given).expanduser()) for given in self._given)
        return f"{first} and {len(others)} more" if others else first

    def fingerprints(self) -> dict[str, str]:
        texts = [
            (p.phenomenon, p.good, p.bad, *filter(None, map(p.about.get, files.SEGMENTED)))
            for p in self.pairs
        ]
        return {"pairs": short_hash(texts)}

    def locations(self) -> dict[str, Any]:
        return super().locations() | {"pairs": [*map(located, self._given)] or None}
