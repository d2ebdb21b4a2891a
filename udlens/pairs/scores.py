"""Accuracy and margin of judged pairs, by language, phenomenon and whatever else is known of them.

A result is that of one language's phenomenon. Tables name languages only if there are several.
"""

import math
import re
import sys
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from udlens._util.tables import OwnText, Row, Rows, grouped
from udlens.stats.intervals import by_sentence, mean_share_interval, ratio_interval, share_interval

ALL = "all"
#: What stands for an empty cell, where pairs are grouped by its column.
BLANK = "(blank)"
#: Each has a margin for a pair, and an accuracy under `accuracy_` and its name.
BASELINES = ("blind_frequency", "blind_ngram", "blind_pieces")
#: The lowest value of each group, and its name.
_BANDS = {
    "distance": {0: "0", 1: "1", 2: "2", 3: "3 to 4", 5: "5 to 8", 9: "9 or more"},
    "attractors": {0: "0", 1: "1", 2: "2 or more"},
}
#: What every breakdown is by, where the pairs say.
USUAL = ("category", "value", *_BANDS, "pieces")


def judged(rows: Rows) -> list[Row]:
    """The pairs that have a verdict, as all have in a table with no column that says so."""
    return [row for row in rows if row.get("judged", 1)]


def sentence_of(row: Row) -> tuple[str, str]:
    """Pairs that share this tend to fail together, so they are one piece of evidence."""
    return str(row.get("prefix") or ""), row["sentence_good"]


def result_name(row: Row) -> str:
    """What a row of results is of, such as `all`, `French`, or `French nsubj_Number`."""
    named = (row.get("language", ALL), row.get("phenomenon", ALL))
    return " ".join(str(name) for name in named if name != ALL) or ALL


def figures_of(given: Rows) -> Row:
    """Accuracy and mean margin, with intervals over sentences."""
    rows = judged(given)
    counted = {"pairs": len(rows), "unjudged": len(given) - len(rows)}
    if not rows:
        return counted
    values = np.array([(row["right"], row["margin"]) for row in rows])
    sums, counts = by_sentence([*map(sentence_of, rows)], values)
    low, high = share_interval(sums[:, 0], counts)
    margin, half = map(float, ratio_interval(sums[:, 1], counts))
    half = half if math.isfinite(half) else math.nan
    return counted | {
        "accuracy": float(values[:, 0].mean()),
        "accuracy_low": low,
        "accuracy_high": high,
        "margin": margin,
        "margin_low": margin - half,
        "margin_high": margin + half,
    }


def _pieces_saved(row: Row) -> int:
    return row["pieces_bad"] - row["pieces_good"]


def _baselines(given: Rows) -> Row:
    """Those that every judged pair has, so that they are on the same pairs as the model."""
    rows, found = judged(given), {}
    for name in BASELINES:
        margins = [_pieces_saved(row) if name == "blind_pieces" else row.get(name) for row in rows]
        if rows and None not in margins:
            found[f"accuracy_{name}"] = float(np.sign(np.array(margins)).mean() + 1) / 2
    return found


def _values(row: Row) -> list[str]:
    return sorted({value.strip() for value in row.get("value_good", "").split(",")} - {""})


def _result_of(row: Row) -> tuple[str, str]:
    return row.get("language", ""), row["phenomenon"]


def overall(given: Rows) -> Row:
    """All figures, with the accuracies that a taste for short sentences or one value cannot win."""
    found, rows = figures_of(given), judged(given)
    even = [row["right"] for row in rows if not _pieces_saved(row)]
    if rows:
        found["unequal_pieces"] = 1 - len(even) / len(rows)
    if even:
        found["accuracy_equal_pieces"] = fmean(even)
    if len({*map(_result_of, rows)}) == 1 and len({(*_values(row),) for row in rows} - {()}) > 1:
        verdicts = [(value, row["right"]) for row in rows for value in _values(row)]
        values = grouped(verdicts, lambda verdict: verdict[0]).values()
        found["accuracy_balanced"] = fmean(fmean(right for _, right in own) for own in values)
    return found | _baselines(rows)


def macro(given: Rows, name: str = "accuracy_macro", of_languages: bool = False) -> Row:
    """The mean of the results' accuracies, or of the languages', each of which counts alike."""
    if not (rows := judged(given)):
        return {}
    groups = [row["language"] if of_languages else _result_of(row) for row in rows]
    right = np.array([row["right"] for row in rows])
    mean, (low, high) = mean_share_interval(right, groups, [*map(sentence_of, rows)])
    return {name: mean, f"{name}_low": low, f"{name}_high": high}


def _apart(name: str, taken: str = ALL) -> str:
    """A user's name must not pass for a total's."""
    return f"{name} (so named)" if name == taken else name


def _languages(rows: Rows) -> dict[str, list[Row]]:
    return grouped(rows, lambda row: _apart(row["language"]) if "language" in row else ALL)


def parts(rows: Rows) -> Iterator[tuple[Row, Rows]]:
    """The columns that name each set of pairs, and those: all, each language's, each result's."""
    languages = _languages(rows)
    several = len(languages) > 1
    yield ({"language": ALL} if several else {}) | {"phenomenon": ALL}, rows
    for language, members in languages.items():
        named = {"language": language} if several else {}
        if several:
            yield named | {"phenomenon": ALL}, members
        for phenomenon, own in grouped(members, lambda row: _apart(row["phenomenon"])).items():
            yield named | {"phenomenon": phenomenon}, own


def phenomenon_rows(rows: Rows) -> list[Row]:
    return [names | overall(own) for names, own in parts(rows) if names["phenomenon"] != ALL]


def language_rows(rows: Rows) -> list[Row]:
    found = []
    for language, own in _languages(rows).items():
        named = {"language": language, "phenomena": len({*map(_result_of, judged(own))})}
        found.append(named | figures_of(own) | macro(own) | _baselines(own))
    return found


def grid_rows(phenomena: Rows) -> list[Row]:
    """A row for each language, with its accuracy under each phenomenon's name."""
    return [
        {"language": language}
        | {_apart(row["phenomenon"], "language"): row.get("accuracy") for row in own}
        for language, own in _languages(phenomena).items()
    ]


def mistakes(rows: Rows) -> list[Row]:
    """The pairs that were judged wrongly, with the one whose bad sentence won by most first."""
    return sorted((row for row in judged(rows) if not row["right"]), key=lambda row: row["margin"])


#: A pair's group, after a number that puts the groups in order.
_Group = tuple[float, str]
_IN_NONE: _Group = math.inf, BLANK
_NUMBER, _AFTER_NUMBERS = re.compile(r"-?\d+(\.\d+)?(e-\d+)?"), sys.float_info.max


def _group_in(row: Row, column: str) -> _Group:
    cell = row.get(column, "")
    if cell == "":
        return _IN_NONE
    if column in _BANDS:
        return max(band for band in _BANDS[column].items() if band[0] <= cell)
    # By its text, since a column may be numbers in one file and text in another.
    return float(cell) if _NUMBER.fullmatch(name := str(cell)) else _AFTER_NUMBERS, name


def _usual_group(row: Row, by: str) -> _Group:
    if by == "pieces":
        return 0, "unequal" if _pieces_saved(row) else "equal"
    if by == "value":
        return (0, ",".join(values)) if (values := _values(row)) else _IN_NONE
    return _group_in(row, by)


def breakdown_rows(rows: Rows, columns: Sequence[str] = ()) -> list[Row]:
    """Each of `parts`, split by what is usually known, by each of `columns`, and by all at once.

    What any pair has splits every part, so that no pair is missing from a sum over the groups.
    """
    known = [by for by in USUAL if any(_usual_group(row, by) != _IN_NONE for row in rows)]
    asked = {
        f"column {column}" if column in ("value", "pieces") else column: [column]
        for column in columns
        if column not in _BANDS
    } | ({" × ".join(columns): [*columns]} if len(columns) > 1 else {})
    found = []
    for names, own in parts(rows):
        # Values differ from one phenomenon to the next, and a phenomenon has one category.
        idle = "value" if names["phenomenon"] == ALL else "category"
        splits = {by: [[_usual_group(row, by)] for row in own] for by in known if by != idle}
        splits |= {by: [[_group_in(r, c) for c in asked[by]] for r in own] for by in asked}
        for by, keys in splits.items():
            groups = grouped(zip(map(tuple, keys), own, strict=True), lambda keyed: keyed[0])
            for key in sorted(groups):
                members, group = [row for _, row in groups[key]], " × ".join(n for _, n in key)
                if judged(members):
                    where = {"by": by, "group": group if by in USUAL else OwnText(group)}
                    found.append(names | where | figures_of(members) | _baselines(members))
    return found
