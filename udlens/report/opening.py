"""What the report says was found, before it shows anything, and what to beware of."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from udlens._util.tables import grouped
from udlens.report.blocks import Section
from udlens.report.experiments import MINED
from udlens.results import Run
from udlens.results.comparison import data_names

MAX_FINDINGS = 6
_NAMED = 3
#: Those that may begin a finding. Any other word there is a name, which keeps its case.
_OUR_WORDS = ("the", "sampled", "annealing", "tags", "one", "no", "dev")


def findings(sections: Sequence[Section], known: str = "") -> list[tuple[str, Section]]:
    """Each section's weightiest finding, then each one's second, while there is room.

    `known` is a treebank that the heading names, so that the sentences need not.
    """
    own = [[(_without(known, text), section) for text in section.findings] for section in sections]
    room = max(MAX_FINDINGS, sum(map(bool, own)))
    chosen = [pair for pair in chain(*zip_longest(*own)) if pair][:room]
    return [pair for pairs in own for pair in pairs if pair in chosen]


def _without(treebank: str, text: str) -> str:
    if not treebank:
        return text
    text = text.removeprefix(f"On {treebank}, ").removeprefix(f"On {MINED}{treebank}, ")
    first, _, rest = text.replace(f" on {treebank}, ", ", ").partition(" ")
    return f"{first.capitalize() if first in _OUR_WORDS else first} {rest}"


def _some(runs: Sequence[Run]) -> str:
    names = ", ".join(run.name for run in runs[:_NAMED])
    return f"{names} and {len(runs) - _NAMED} more" if len(runs) > _NAMED else names


def cautions(runs: Sequence[Run]) -> list[str]:
    said = []
    if old := [run for run in runs if {"val/i_yt_old", "test/i_yt_old"} & run.summary.keys()]:
        said.append(
            f"I(Y;T) is old and too high in {_some(old)}. It is marked in tables, and never "
            "charted. To correct it, run udlens validate and udlens test on the checkpoint."
        )
    if corrected := [run for run in runs if run.entropies]:
        said.append(
            f"I(Y;T) is corrected with today's H(Y) in {_some(corrected)}, from format 1. "
            "udlens validate and udlens test would give tighter bounds."
        )
    names = data_names(runs)
    for treebank, members in grouped(runs, lambda run: run.treebank).items():
        versions = grouped(members, lambda run: run.data)
        if names[members[0].data] != treebank:
            listed = "; ".join(f"{names[data]}: {_some(own)}" for data, own in versions.items())
            said.append(
                f"The runs on {treebank} did not all read the same sentences, by their splits, a "
                f"length limit or what they skipped, so they are not compared. {listed}."
            )
    warned = [(text, run) for run in runs for text in run.warnings]
    for text, own in grouped(warned, lambda pair: pair[0]).items():
        said.append(f"Warning in {_some([run for _, run in own])}: {text}")
    if unfinished := [run for run in runs if not run.finished]:
        said.append(f"Not finished, and so left out of the comparisons: {_some(unfinished)}.")
    return said
