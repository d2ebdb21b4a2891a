"""`udlens matrix`: each lens scored on the test of every other's treebank."""

import json
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.grouping import grouped
from udlens.pairs.scores import Row
from udlens.results import Run
from udlens.results.across import layer_table, matrix_rows, model_of
from udlens.results.comparison import apart, data_names
from udlens.results.measures import measure, score_of
from udlens.results.sides import runs_under
from udlens_cli.batches import Batch
from udlens_cli.main import Parser
from udlens_cli.terminal import show, table_of

#: A target's sentences are read as its own run read them.
_OF_THE_TARGET = ("treebank", "release", "language", "skip_faulty", "max_test_words")


def _check(runs: list[Run]) -> None:
    for run in runs:
        if run.task != "lens" or not run.finished or run.info.get("evaluation"):
            raise UdlensError(
                f"{run.name} is no finished run of udlens fit --config lens; give those"
            )
    names = data_names(runs)
    if len(names) < 2:
        raise UdlensError("a matrix needs runs on two treebanks or more; give another")
    for (treebank, _), alike in grouped(runs, lambda run: (run.treebank, model_of(run))).items():
        if len(groups := [*grouped(alike, Run.signature).values()]) > 1:
            first, second = (group[0] for group in groups[:2])
            how = apart(groups)[second] or "other data"
            raise UdlensError(
                f"{first.name} and {second.name} would share the row of {treebank}, but differ in "
                f"more than the seed ({how}); leave one out"
            )


def _read_as(target: Run) -> list[str]:
    values = {key: target.options.get(f"data.{key}") for key in _OF_THE_TARGET}
    return [f"--data.{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in values.items()]


def _print(rows: list[Row]) -> None:
    for (model, target), own in grouped(rows, lambda row: (row["model"], row["target"])).items():
        score = measure(f"test/{score_of(target)}").name
        table = table_of(
            f"{model}: {score} on test",
            ["tested on", "layer", score, "95% over sentences", "unseen labels", "their words"],
        )
        for row in own:
            low, value, high = (100 * row[f"score{end}"] for end in ("_low", "", "_high"))
            unseen = str(row["unseen_labels"]), str(row["unseen_words"])
            figures = str(row["layer"]), f"{value:.1f}", f"{low:.1f} to {high:.1f}", *unseen
            table.add_row(row["trained_on"], row["tested_on"], *figures)
        show(table)
        print()


def matrix(arguments: list[str]) -> None:
    parser = Parser("matrix", "Other options, such as --trainer.devices, are those of udlens test.")
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="lens runs, or folders of them, before any option")
    add("--run_dir", type=Path, help="where results go (default: a new folder under runs/)")
    known, options = parser.parse_known_args(arguments)
    runs = [run for folder in known.runs for run in runs_under(folder)]
    _check(runs)
    from udlens.figures.grids import matrix_figure

    targets = [alike[0] for alike in grouped(runs, lambda run: run.treebank).values()]
    asked = {"runs": [[run.name, run.info.get("weights")] for run in runs], "options": options}
    with Batch.at(known.run_dir, "matrix", asked) as batch:
        scored = []
        for number, source in enumerate(runs, 1):
            for target in (t for t in targets if t.value("test/words")):
                if source.data == target.data and layer_table(source, "test"):
                    scored.append(source)
                    continue
                command = ["test", f"--ckpt_path={source.name}", *_read_as(target)]
                name = f"{number}-{source.treebank}-on-{target.treebank}"
                scored.append(batch.run(name, [*command, *options]))
        if not scored:
            raise UdlensError("none of these runs read a test split; give runs that did")
        batch.keep("matrix", rows := matrix_rows(scored), matrix_figure)
        _print(rows)
