"""The options of a study of the channel."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

from udlens._util.errors import UdlensError, require_whole
from udlens._util.lists import listed
from udlens.treebank.targets import Target

#: The name, among the phenomena, of the behaviour that is no margin.
WHOLE = "whole_prediction"
#: The fewest sentences that may fit a channel, and the fewest that may measure it.
FEWEST = 10


@dataclass(frozen=True)
class ChannelSettings:
    """What `channel` measures.

    Args:
        phenomena: Such as nsubj_Number, or whole_prediction for all that the model predicts.
            Unset: all that have enough pairs, but for word order.
        rates: In nats a piece. The rate 0 is always measured too.
        max_pairs: The most to measure on, for each phenomenon.
        fitted_pairs: The most that a channel is fitted to.
        draws: How often each pair is sent, with other noise each time.
        kept: The headline is the rate at which this share of the behaviour is back.
        crossed_rates: Those of the rates at which each phenomenon is also sent through the
            channels of the others. Unset: the nearest to 2, 8 and 32. [] skips that.
        targets: What is probed for in the channel's output, such as upos or feats:Case. Unset:
            upos, deprel, the phenomenon's feature and the commonest others. [] skips that.
        probe_words: The most words of the treebank that those probes learn from and are scored on.
    """

    phenomena: Sequence[str] | None = None
    rates: Sequence[float] = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
    max_pairs: int = 200
    fitted_pairs: int = 1000
    draws: int = 2
    kept: float = 0.9
    crossed_rates: Sequence[float] | None = None
    targets: Sequence[str] | None = None
    probe_words: int = 10_000

    def __post_init__(self) -> None:
        require_whole(2 * FEWEST, max_pairs=self.max_pairs, fitted_pairs=self.fitted_pairs)
        require_whole(1, draws=self.draws, probe_words=self.probe_words)
        for name, rates in (("rates", self.rates), ("crossed_rates", self.crossed_rates)):
            if rates is not None and not _are_rates(rates):
                raise UdlensError(f"{name} is {rates!r}; list nats of 0 or more, such as [2, 8]")
        if len(self.grid) < 2:
            raise UdlensError(f"rates is {self.rates!r}; list at least one that is over 0")
        if {*self.crossed} - {*self.grid}:
            raise UdlensError(f"crossed_rates is {self.crossed_rates}; choose among the rates")
        if not (isinstance(self.kept, Real) and 0 < self.kept < 1):
            raise UdlensError(f"kept is {self.kept!r}; give a share between 0 and 1, such as 0.9")
        for target in listed(self.targets or []):
            if target == "tree":
                raise UdlensError("the channel's probes read no tree; give deprel as the target")
            Target.named(target)

    @property
    def grid(self) -> list[float]:
        """The rates in order, from 0."""
        return sorted({0.0, *map(float, self.rates)})

    @property
    def crossed(self) -> list[float]:
        if self.crossed_rates is None:
            return sorted(
                {min(self.grid[1:], key=lambda r: abs(math.log(r / n))) for n in (2, 8, 32)}
            )
        return sorted({*map(float, self.crossed_rates)})


def _are_rates(given: object) -> bool:
    return isinstance(given, Iterable) and all(
        isinstance(rate, Real) and 0 <= float(rate) < math.inf for rate in given
    )
