"""`udlens compare` for a notebook, where runs may also be results in memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from udlens._util.errors import UdlensError
from udlens.lens.judging import Judgement
from udlens.lens.layers import LensResult
from udlens.results import Run
from udlens.results.paired import difference_rows, warn_again
from udlens.results.scored import Scored, Side
from udlens.results.sides import declared_side, runs_under, settings_among, side_of, sides_of

if TYPE_CHECKING:
    from pandas import DataFrame

Result = str | Path | Run | LensResult | Judgement


def _scored(given: object, number: int) -> list[Scored]:
    if isinstance(given, str | Path):
        return [Scored.of_run(run) for run in runs_under(given)]
    if isinstance(given, Run):
        return [Scored.of_run(given)]
    if isinstance(given, Judgement):
        pairs = given.pairs.to_dict("records")
        return [Scored.of_pairs(f"judgement {number}", pairs, given._depth, given.scoring)]
    if isinstance(given, LensResult) and given._scored:
        return [given._scored]
    raise UdlensError(
        f"this {type(given).__name__} has no scores by sentence; compare run folders, or what "
        "probe or judge returned"
    )


def _sides(given: Result | Sequence[Result], number: int) -> list[Side]:
    if isinstance(given, str | Path):
        return [*map(side_of, settings_among(runs_under(given)))]
    members = given if isinstance(given, list | tuple) and given else [given]
    return [declared_side([scored for member in members for scored in _scored(member, number)])]


def compare(
    *runs: Result | Sequence[Result],
    split: Literal["dev", "test"] | None = None,
    measure: Literal["score", "information", "beyond_word", "margin"] = "score",
) -> "DataFrame":
    """Test each later run against the first, as `udlens compare` does.

    There is a row for each score and layer. `difference` is the later run minus the first, with a
    paired 95% interval. `q_value` is the p-value, corrected for all the rows.

    Args:
        runs: Folders, or what `probe` or `judge` returned. A list among them holds the seeds of
            one setting, and is refused if they differ in more. Folders that differ only in seed
            are put together without that.
        split: Unset: test if all runs have it, or else dev.
        measure: In place of the score, a lens's `information` or `beyond_word`, or the
            `margin` of minimal pairs.
    """
    from pandas import DataFrame

    if len(runs) == 1 and isinstance(runs[0], list | tuple):
        runs = tuple(runs[0])
    folders = [given for given in runs if isinstance(given, str | Path)]
    if len(folders) == len(runs):
        sides = sides_of(folders)
    else:
        sides = [side for number, given in enumerate(runs, 1) for side in _sides(given, number)]
    names = [side.name for side in sides]
    for i, side in enumerate(sides):
        if names.count(side.name) > 1:
            sides[i] = side._replace(name=f"{side.name} ({i + 1})")
    table = DataFrame(difference_rows(sides, split, measure))
    warn_again(sides)
    return table
