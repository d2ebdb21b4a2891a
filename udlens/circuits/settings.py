"""The options of a search for circuits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from udlens._util.errors import UdlensError, require_whole
from udlens.dictionaries.options import DictionaryOptions

LevelName = Literal["nodes", "neurons", "edges", "features"]
LEVELS: tuple[LevelName, ...] = get_args(LevelName)
#: The fewest sentences that may choose a circuit, and the fewest that may measure it.
FEWEST = 6


@dataclass(frozen=True)
class CircuitSettings(DictionaryOptions):
    """What `circuit` looks for.

    Args:
        phenomena: Such as nsubj_Number. Unset: all that have enough pairs with a counterfactual.
        levels: Any of nodes (heads and feed-forward blocks), neurons, edges and features. Unset:
            with a dictionary its features, and else all that the model has.
        max_pairs: The most for each phenomenon. Half choose the circuit, and half measure it.
        steps: The inputs over which gradients are integrated. 1 is plain attribution patching.
        exact: How many of the top nodes of each kind are patched one by one.
        faithfulness: A circuit is the smallest set of top nodes that keeps this share of the
            effect, and adds no more to it than it may lose.
        random_sets: Those with which a circuit is compared on another phenomenon or language.
    """

    phenomena: Sequence[str] | None = None
    levels: Sequence[LevelName] | None = None
    max_pairs: int = 100
    steps: int = 5
    exact: int = 20
    faithfulness: float = 0.9
    random_sets: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(2 * FEWEST, max_pairs=self.max_pairs)
        require_whole(1, steps=self.steps, random_sets=self.random_sets)
        require_whole(0, exact=self.exact)
        if not 0 < self.faithfulness <= 1:
            raise UdlensError(f"faithfulness is {self.faithfulness}; give over 0, and at most 1")
        if self.levels is not None and (not self.levels or {*self.levels} - {*LEVELS}):
            raise UdlensError(f"levels is {self.levels!r}; list some of {', '.join(LEVELS)}")
