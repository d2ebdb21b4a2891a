"""What every way of making a sentence wrong is given, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from udlens.pairs.evidence import Evidence
from udlens.pairs.lexicon import Lexicon
from udlens.pairs.neighbours import Neighbours
from udlens.pairs.words import Tree, Word

#: A relation and a feature.
Phenomenon = tuple[str, str]

NO_LEMMA = "no real lemma"
NO_FORM = "no other form attested"
ALSO_FITS = "the other form also fits"
ANOTHER_WORD = "the other form may be read as another word"
IRREGULAR = "foreign, abbreviated or marked"
JOINED = "joined to another word"


@dataclass(frozen=True, slots=True)
class Change:
    """What makes a sentence wrong."""

    controller: Word
    target: Word
    #: The bad sentence's words, by place, where they are not the good one's.
    words: Mapping[int, Word]
    value_good: str
    value_bad: str
    attractors: int = 0
    #: The same for the counterfactual, if there is one.
    counterfactual: Mapping[int, Word] = field(default_factory=dict)


class Rules(ABC):
    """Some phenomena, as one treebank shows them. A subclass fills in `evidence`."""

    def __init__(self, lexicon: Lexicon, neighbours: Neighbours) -> None:
        self.lexicon, self.neighbours = lexicon, neighbours
        self.evidence: dict[Phenomenon, Evidence] = {}

    @abstractmethod
    def changes(self, tree: Tree, flaw: str) -> Iterator[tuple[Phenomenon, Change | str]]:
        """For each place that might give a pair, its change, or the reason why there is none.

        A `flaw` of the whole sentence is the reason for all of them.
        """


def first_reason(reasons: Mapping[str, object]) -> str:
    return next((reason for reason, holds in reasons.items() if holds), "")


def best_of(tried: Iterable[Change | str]) -> Change | str:
    """Of forms from the commonest down, the first with most attractors, or why the first failed."""
    tried = list(tried)
    sound = [change for change in tried if isinstance(change, Change)]
    return max(sound, key=lambda c: c.attractors) if sound else next(iter(tried), NO_FORM)
