"""What a logged number means, and how it is shown."""

from dataclasses import dataclass, replace
from typing import Literal

PERCENT, NATS = "%", "nats a word"
OF_INTERVAL = "Of its 95% interval over sentences."
#: In the words of a sweep file's `metric.goal`.
Goal = Literal["maximize", "minimize"]


@dataclass(frozen=True)
class Measure:
    """What a logged number means, and how it is shown. Values are stored unscaled."""

    name: str
    unit: str = ""
    definition: str = ""
    digits: int = 2
    #: `upper bound` or `estimate`, unless it is exact.
    bound: str = ""
    #: The glossary entry that defines it, if that has another name.
    term: str = ""
    #: Which way is better, if either is.
    goal: Goal | None = None
    #: Whether each epoch's line in the terminal has it, after the scores.
    each_epoch: bool = False
    #: Whether a command prints it when it ends, beside the scores.
    headline: bool = False
    #: Whether a curve's table repeats it in bits.
    also_in_bits: bool = False

    @property
    def scale(self) -> int:
        """What a stored value is multiplied by when it is shown."""
        return 100 if self.unit == PERCENT else 1

    @property
    def axis(self) -> str:
        """The title of an axis that shows scaled values."""
        title = ", ".join(filter(None, (self.name, self.unit)))
        return f"{title} ({self.bound})" if self.bound else title

    @property
    def stored_axis(self) -> str:
        """The title of an axis that shows values as they are stored, as W&B does."""
        return (replace(self, unit="") if self.unit == PERCENT else self).axis

    def merit(self, value: float) -> float:
        """A key to sort by, which is higher for a better value."""
        return -value if self.goal == "minimize" else value

    def text(self, value: float) -> str:
        """A stored value in a sentence."""
        number = f"{self.scale * value:.{1 if self.unit == PERCENT else self.digits}f}"
        return number + (self.unit if self.unit in (PERCENT, "") else f" {self.unit}")


def share(name: str, definition: str, goal: Goal | None = "maximize") -> Measure:
    return Measure(name, PERCENT, definition, goal=goal)


def count(name: str, definition: str) -> Measure:
    return Measure(name, "", definition, digits=0)
