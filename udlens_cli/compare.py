"""`udlens compare`: each later run against the first, with paired intervals and corrected tests."""

import math
from pathlib import Path

from udlens._util.files import runs_dir
from udlens._util.tables import Row, grouped
from udlens.results.measures import measure
from udlens.results.paired import MEASURES, difference_rows, target_name, warn_again
from udlens.results.sides import runs_under, sides_of
from udlens.stats.differences import heeds_seeds
from udlens.stats.significance import ALPHA
from udlens.storage.outputs import COMPARISON, check_output, open_output
from udlens.storage.runs import RunFolder, table_text
from udlens_cli.main import Parser
from udlens_cli.terminal import show, table_of

_HELP = """\
Runs that differ only in seed are taken together, as are those under one folder.
A difference is the later run minus the first."""


def _print(rows: list[Row], scale: int, digits: int) -> None:
    first = rows[0]
    print(f"{first['run']} minus {first['first']}, on {first['split']}")
    table = table_of("", ["layers", "first", "later", "difference", "95% interval", "p", "q"], True)
    for row in rows:
        name = f"{target_name(row)}: {measure('val/' + row['measure']).name}"
        layers = "" if row["layer"] is None else f"{row['first_layer']} and {row['layer']}"
        values = (f"{scale * row[key]:.{digits}f}" for key in ("first_value", "value"))
        gap, low, high = (
            f"{scale * row[f'difference{end}']:+.{digits}f}" for end in ("", "_low", "_high")
        )
        tests = ("<0.0001" if row[k] < 1e-4 else f"{row[k]:.4f}" for k in ("p_value", "q_value"))
        layers = f"best: {layers}" if row["at"] == "best" else layers
        interval = "too few sentences" if math.isinf(row["difference_low"]) else f"{low} to {high}"
        mark = "*" if row["q_value"] < ALPHA else ""
        table.add_row(name, layers, *values, gap, interval, *tests, mark)
    show(table)
    seeds = first["first_seeds"], first["seeds"]
    if not heeds_seeds(*seeds):
        few, runs = ("one seed each", "two") if max(seeds) == 1 else ("so few seeds", "three")
        print(f"With {few}, the test is over sentences alone.")
        print(f"It speaks of these {runs} runs, and not of the methods that made them.\n")
    else:
        borrowed = " The lone seed is taken to vary as the others do." if min(seeds) == 1 else ""
        print(f"The test is over sentences and over {seeds[0]} and {seeds[1]} seeds.{borrowed}\n")


def compare(arguments: list[str]) -> None:
    parser = Parser("compare", _HELP)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a lens, parser, tagger or judge run, or a folder")
    add("--split", choices=["dev", "test"], help="default: test if all runs have it, or else dev")
    add(
        "--measure",
        choices=MEASURES,
        default="score",
        help="margin is for judge runs, and the other two for a lens",
    )
    add("--output", type=Path, metavar="FILE", help="also write the table as CSV")
    add("--wandb", action="store_true", help="also log it, to the first run's W&B project")
    options = parser.parse_intermixed_args(arguments)
    if output := options.output and options.output.expanduser():
        check_output(output, COMPARISON)
    sides = sides_of(options.runs)
    rows = difference_rows(sides, options.split, options.measure)
    if output:
        with open_output(output, COMPARISON) as file:
            file.write(table_text(rows).encode())
    if options.wandb:
        from callbacks.wandb_logger import send_joined

        first, folder = runs_under(options.runs[0])[0], RunFolder.new(runs_dir(), "compare")
        send_joined(folder.path, "compare", first.folders[0], {"comparison": rows})
    scale, digits = (100, 2) if options.measure == "score" else (1, 3)
    for of_run in grouped(rows, lambda row: row["run"]).values():
        _print(of_run, scale, digits)
    print(f"* q < {ALPHA}, where q is p corrected for all {len(rows)} rows (Benjamini-Hochberg).")
    warn_again(sides)
