"""A run's verdicts on minimal pairs, of which some may be missing."""

from udlens._util.tables import Row
from udlens.results.run import Run, is_number


def pair_rows(run: Run) -> list[Row]:
    """`tables/pairs.csv`, or no rows if it is damaged. Only a judged pair has figures."""
    rows = run.table("pairs", texts=["phenomenon", "sentence_good", "sentence_bad"])
    for line, row in enumerate(rows, 2):
        for name in ("right", "margin") if row.get("judged") != 0 else ():
            if not is_number(row.get(name)):
                path = run.files("tables/pairs.csv")["pairs"]
                run.faults[path] = f"line {line} has no valid {name}"
                return []
    return rows
