"""What an entry says of a study. A *path* is `module:name`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from udlens._util.measure import Measure
from udlens._util.tables import Rows

#: `pairs`: a language model, with a sample of the pairs from files or mined. `contrasts`: the same
#: with all pairs, from which the study draws its own. `samples`: any source of vectors, with a
#: capped sample of each split. `words`: the same with no need of trees, and with the model's head.
Reads = Literal["pairs", "contrasts", "samples", "words"]


class Option(NamedTuple):
    """An option of the short command, which stands for `key` of `udlens fit`."""

    key: str
    #: None for a switch.
    metavar: str | None
    help: str
    several: bool = False


class Command(NamedTuple):
    name: str
    help: str
    #: What MODEL may be.
    model: str
    #: Of these, one must be given.
    data: Sequence[Option]
    options: Sequence[Option] = ()


class Plot(NamedTuple):
    """A figure of the run folder. It is drawn if its tables have rows."""

    #: The path of a function from those tables to a matplotlib figure, or to SVG.
    draw: str
    tables: Sequence[str]
    #: If so, W&B gets it only with `--wandb.text`.
    shows_words: bool = True
    #: Tables that it is given after those, with rows or without.
    optional: Sequence[str] = ()


class Idle(NamedTuple):
    """Options that have no effect if `holds` is true of the settings in their section."""

    options: str
    why: str
    holds: Callable[[Mapping[str, Any]], bool]
    #: The option that makes them idle.
    switch: str


@dataclass(frozen=True, kw_only=True)
class Entry:
    task: str
    #: Of its section in the dashboard.
    title: str
    #: For the report's opening. It may have {models}, {targets} and {data}.
    description: str
    reads: Reads
    #: The path of its `Study`. The lens has none, since it trains.
    study: str | None
    #: The path of the dataclass whose fields are its options under `--model`.
    settings: str | None = None
    idle: Sequence[Idle] = ()
    #: What its scores are of.
    target: str = "pairs"
    command: Command | None = None
    #: What its summary's keys mean, each without `task/`.
    measures: Mapping[str, Measure] = field(default_factory=dict)
    #: A pattern for those that the report's table of runs shows.
    headlines: str = ""
    figures: Mapping[str, Plot] = field(default_factory=dict)
    #: The tables that are too long for W&B, each with what picks the rows that it gets, if any.
    long_tables: Mapping[str, Callable[[Rows], Rows] | None] = field(default_factory=dict)
    #: The path of a function from all runs, and the page's `Detail`, to its section of the report.
    section: str
    #: The dashboard shows its figures, and then these keys of the summary, with a bar a model.
    bars: Sequence[str] = ()
    #: Then lines, each from a table, its x and y, and a column that tells the lines apart.
    lines: Sequence[tuple[str, str, str, str]] = ()
    #: Tables that W&B alone gets, for such lines: each from a table, by the function at a path.
    line_tables: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    shown_tables: Sequence[str] = ()


LANGUAGE_MODEL = "a decoder or a masked model, by name or folder"
TREEBANK = Option("data.treebank", "T", "a folder, a file, or a UD name such as Tamil-TTB")
LAYERS = Option("data.layers", "N", "the layers to study (default: all)", several=True)
DICTIONARY_DIR = Option(
    "model.dictionary", "DIR", "a sparse autoencoder, by folder or hub name", several=True
)
#: Where a study's pairs come from, and which of them it takes.
PAIRS = (
    Option("data.pairs", "FILE", "JSON lines, tables, workbooks or folders", several=True),
    Option("data.treebank", "T", "treebanks to mine pairs from", several=True),
)
FILTERS = (
    Option("data.min_distance", "N", "only pairs whose words are so far apart"),
    Option("data.min_attractors", "N", "only pairs with so many attractors"),
)
PHENOMENA = Option("model.phenomena", "NAME", "such as nsubj_Number (default: all)", several=True)


def of_contrasts(
    name: str, help: str, *choices: Option, max_pairs: int, phenomena: str = PHENOMENA.help
) -> Command:
    """The command of a study that draws its own pairs, with the options that say what it does."""
    most = f"the most pairs of each phenomenon (default: {max_pairs})"
    options = [LAYERS, PHENOMENA._replace(help=phenomena), *choices]
    options += [Option("model.max_pairs", "N", most), *FILTERS]
    return Command(name, help, LANGUAGE_MODEL, PAIRS, options)
