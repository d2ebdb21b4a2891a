"""A study that trains nothing is a list of jobs, which may be done in any order, or apart."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

import torch

from udlens._util.errors import UdlensError
from udlens._util.progress import progress
from udlens._util.tables import Tables
from udlens.embeddings.source import EmbeddingSource
from udlens.pairs.mining import MAX_WORDS, mine
from udlens.pairs.records import Pair, pairs_of
from udlens.runtime.language_model import LanguageModel
from udlens.treebank import Treebank

log = logging.getLogger(__name__)

Job = TypeVar("Job")
Found = TypeVar("Found")
Layers = Sequence[int] | Literal["all"] | None


@dataclass(frozen=True)
class Inputs:
    """What a study is made of, by a DataModule or by a notebook's call."""

    source: EmbeddingSource
    device: torch.device
    #: The source with its head, unless the study reads only samples of a treebank.
    model: LanguageModel | None = None
    layers: Layers = None
    treebank: Treebank | None = None
    pairs: Sequence[Pair] = ()
    #: The treebanks on which a study of pairs ranks units, if it has any.
    ranked_on: Sequence[Treebank] = ()
    #: Whether the same model with random weights is studied too.
    control: bool = False
    seed: int = 1

    def __post_init__(self) -> None:
        # A notebook may give any seed that torch takes, and numpy takes no negative one.
        object.__setattr__(self, "seed", int(self.seed) % 2**64)

    def running(self) -> AbstractContextManager[None]:
        """What a study is made and done in."""
        return self.model.running(self.device) if self.model else nullcontext()


def mined_pairs(treebanks: Sequence[Treebank], max_words: int = MAX_WORDS) -> list[Pair]:
    """What the files that `udlens pairs` writes for these treebanks would give."""
    pairs, causes = list[Pair](), []
    for treebank in treebanks:
        found = mine(treebank, "all", max_words)
        if found.pairs:
            read = pairs_of(enumerate(found.records(), 1), f"<pairs of {treebank.name}>", "")
            unnamed = treebank.name if len(treebanks) > 1 else ""
            pairs += [pair if pair.language else replace(pair, language=unnamed) for pair in read]
        else:
            causes.append(found.why_empty())
    if not pairs:
        raise UdlensError(". ".join(causes))
    for cause in causes:
        log.warning("%s. It is left out.", cause)
    return pairs


class Study(ABC, Generic[Job, Found]):
    """A subclass plans its `jobs` as it is made, and refuses there what it cannot do."""

    #: A run that was stopped knows each by its place here and its `repr`.
    jobs: Sequence[Job]
    #: What else decides its figures, for `run.json`.
    recorded: Mapping[str, object] = {}

    def __init__(self, inputs: Inputs, settings: Any = None) -> None:
        self.inputs, self.settings = inputs, settings
        every = isinstance(inputs.layers, str) and inputs.layers == "all"
        self.asked_layers: Any = None if every else inputs.layers

    @property
    def model(self) -> LanguageModel:
        assert self.inputs.model is not None
        return self.inputs.model

    @property
    def treebank(self) -> Treebank:
        assert self.inputs.treebank is not None
        return self.inputs.treebank

    @abstractmethod
    def run(self, job: Job) -> Found:
        """What it gives may be sent to another process, and kept for a run that is stopped.

        So it is made of primitives, arrays, lists, dicts and tuples, of which a named one keeps
        only its fields. It must not depend on which jobs were run before.
        """

    @abstractmethod
    def tables(self, found: Sequence[Found]) -> Tables:
        """From what each job gave, in their order."""

    @abstractmethod
    def summary(self, tables: Tables) -> dict[str, float]:
        """The figures by which runs are compared, each under `task/`."""


def run_study(kind: Callable[..., Study], inputs: Inputs, settings: Any = None) -> Tables:
    """All of it, in this process."""
    with inputs.running():
        study, found = kind(inputs, settings), []
        with progress(len(study.jobs), inputs.source.location, "jobs") as bar:
            for job in study.jobs:
                found.append(study.run(job))
                bar.update()
        return study.tables(found)
