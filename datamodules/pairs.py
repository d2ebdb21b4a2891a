"""Data for the studies of what a model uses: a language model, and minimal pairs."""

from dataclasses import asdict, replace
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
from udlens._util.tables import Row
from udlens.embeddings.lookup import DEFAULT_EMBEDDINGS, open_language_model
from udlens.embeddings.source import EmbeddingSource, short_hash
from udlens.jobs import Inputs, Layers, mined_pairs
from udlens.pairs import files, mining
from udlens.pairs.columns import SEGMENTED
from udlens.pairs.records import Pair
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.spec import LoadingSpec
from udlens.treebank import Treebank, load_treebank
from udlens.treebank.discovery import split_fingerprints
from udlens.treebank.download import DEFAULT_RELEASE, names_release
from udlens.treebank.joined import join_treebanks
from udlens.usage.planning import COLUMNS_READ


class StudyDataModule(RunsAModel):
    """A language model, and pairs from files or from treebanks. Its batches are the study's jobs.

    Args:
        pairs: Files of pairs, or folders of them.
        treebank: A treebank to mine as udlens pairs does, or a list of them. Each is a folder, an
            archive, one CoNLL-U file, or a UD name such as Greek-GDT.
        min_distance: Only the pairs whose two words are at least so far apart. Neighbours have 1.
        min_attractors: Only the pairs with at least so many attractors.
        embeddings: A Hugging Face decoder or masked model (name or folder), with its head.
        max_words: No pairs are mined from a longer sentence.
        release: The UD release to download when the treebank is given by name.
        base_url: Where to download from, in place of GitHub or UDLENS_UD_URL.
        split_seed: Seeds the dev hold-out of a treebank that has no dev file.
        skip_faulty: Leave out sentences that would be refused.
        num_workers: Set by the multi-gpu fragment. A study has no batches for workers to prepare.
    """

    def __init__(
        self,
        pairs: str | list[str] | None = None,
        treebank: str | list[str] | None = None,
        *,
        min_distance: int | None = None,
        min_attractors: int | None = None,
        embeddings: str = DEFAULT_EMBEDDINGS,
        max_words: int = mining.MAX_WORDS,
        release: str | None = DEFAULT_RELEASE,
        base_url: str | None = None,
        split_seed: int = 1,
        skip_faulty: bool = False,
        num_workers: int = 0,
        **loading: Any,
    ) -> None:
        super().__init__()
        require_at_least(2, max_words=max_words)
        self._files, self._treebanks = listed(pairs or []), listed(treebank or [])
        if not (self._files or self._treebanks):
            raise UdlensError(
                "give --data.pairs, with files of pairs, or give --data.treebank: a folder, a "
                "CoNLL-U file, or a UD name such as Tamil-TTB"
            )
        self._filters: Row = {"min_distance": min_distance, "min_attractors": min_attractors}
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

    @cached_property
    def parts(self) -> list[Treebank]:
        """Each treebank."""
        with self.heard:
            return [load_treebank(n, *self._request, check=mining.check) for n in self._treebanks]

    @cached_property
    def treebank(self) -> Treebank:
        """All treebanks as one."""
        return join_treebanks(self.parts)

    def _chosen(self, most: int | None = None, seed: int = 1, **filters: Any) -> list[Pair]:
        with self.heard:
            if self._files:
                found = files.read_pairs(files.find_files(self._files))
            else:
                found = mined_pairs(self.parts, self.max_words)
            return files.sample(found, most, seed, **self._filters, **filters)

    @cached_property
    def pairs(self) -> list[Pair]:
        return self._chosen()

    def _inputs(self, layers: Layers, **more: Any) -> Inputs:
        source, model = self._opened
        return Inputs(
            source, self._device, model, layers, pairs=self.pairs, seed=run_seed(), **more
        )

    @property
    def title(self) -> str:
        if not self._files:
            return self.treebank.name
        first, *others = (files.name_of(Path(given).expanduser()) for given in self._files)
        return f"{first} and {len(others)} more" if others else first

    def prepare_data(self) -> None:
        """Download. Lightning calls this on one process of each machine, while the rest wait."""
        self.fingerprints()

    def fingerprints(self) -> dict[str, str]:
        """A hash of the data, by which runs can be seen to be comparable."""
        pairs = self.pairs
        if len({pair.language for pair in pairs}) == 1:  # which then names no result
            pairs = [replace(pair, language="") for pair in pairs]
        return {"pairs": short_hash([*map(self._scored, pairs)])}

    def _scored(self, pair: Pair) -> list[Any]:
        """All of a pair that its score depends on, and the result that it counts towards."""
        name = f"{pair.language} {pair.phenomenon}" if pair.language else pair.phenomenon
        words = filter(None, map(pair.about.get, SEGMENTED))
        prefix = [{"prefix": pair.prefix}] if pair.prefix else []
        return [name, pair.good, pair.bad, *words, *prefix]

    def locations(self) -> dict[str, Any]:
        """The options that name files, in a form that works from any folder."""
        found = [part.location for part in self.parts]
        return {
            "pairs": [*map(located, self._files)] or None,
            "treebank": found[0] if len(found) == 1 else found or None,
            "release": self._request[0] if names_release(found) else None,
            "embeddings": self.embeddings,
        }

    def val_dataloader(self) -> DataLoader:
        return job_loader(self.trainer, spread=bool(self.spec.encoder_device_map))


class CausalDataModule(StudyDataModule):
    """A language model to edit, and minimal pairs from files or from treebanks.

    Args:
        treebank: A treebank to mine as udlens pairs does, or a list of them. Beside files of
            pairs, it serves only to rank or describe units and heads, and for a channel's probes.
        layers: The layers to edit. Unset: all.
    """

    reads = "contrasts"

    def __init__(
        self,
        treebank: str | list[str] | None = None,
        layers: list[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(treebank=treebank, **kwargs)
        self.layers = layers

    def inputs(self) -> Inputs:
        return self._inputs(self.layers, ranked_on=self.parts)

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | (split_fingerprints(self.treebank) if self.parts else {})

    def _scored(self, pair: Pair) -> list[Any]:
        return [*super()._scored(pair), pair.counterfactual, *map(pair.about.get, COLUMNS_READ)]


class JudgeDataModule(StudyDataModule):
    """A language model to judge, and minimal pairs from files or from treebanks.

    Args:
        pairs: Files of pairs, or folders of them.
        treebank: In place of those, a treebank to mine as udlens pairs does, or a list of them.
        phenomena: Only the pairs of these. Unset: all.
        max_pairs: The most of each phenomenon. Unset: all.
        sample_seed: Seeds that sample.
        layers: Also judge these layers, or all, by the logit lens.
    """

    reads = "pairs"

    def __init__(
        self,
        pairs: str | list[str] | None = None,
        treebank: str | list[str] | None = None,
        max_pairs: int | None = None,
        sample_seed: int = 1,
        layers: list[int] | Literal["all"] | None = None,
        phenomena: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pairs, treebank, **kwargs)
        require_at_least(1, max_pairs=max_pairs)
        if pairs and treebank:
            raise UdlensError("give either files of pairs or --data.treebank, and not both")
        self._sample, self._phenomena, self.layers = (max_pairs, sample_seed), phenomena, layers

    @cached_property
    def pairs(self) -> list[Pair]:
        return self._chosen(*self._sample, phenomena=self._phenomena)

    def inputs(self) -> Inputs:
        return self._inputs(self.layers)

    @property
    def title(self) -> str:
        return super().title if self._files else f"pairs of {super().title}"
