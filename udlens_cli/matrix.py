"""`udlens matrix`: each lens scored on the test of every other's treebank."""

import json
from collections.abc import Iterator

from udlens._util.errors import UdlensError
from udlens._util.tables import Row, grouped
from udlens.results import Run
from udlens.results.across import cell_rows, layer_table, model_names
from udlens.results.comparison import apart, data_names, repeats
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
    if len(data_names(runs)) < 2:
        raise UdlensError("a matrix needs runs on two treebanks or more; give another")
    if not any(run.value("test/words") for run in runs):
        raise UdlensError("none of these runs read a test split; give runs that did")
    models = model_names(runs)
    for (treebank, _), alike in grouped(runs, lambda run: (run.treebank, models[run])).items():
        if len(groups := [*grouped(alike, Run.signature).values()]) > 1:
            first, second = (group[0] for group in groups[:2])
            how = apart(groups)[second] or "other data"
            raise UdlensError(
                f"{first.name} and {second.name} would share the row of {treebank}, but differ in "
                f"more than the seed ({how}); leave one out"
            )


def _test_of(run: Run) -> str | None:
    return run.info["fingerprints"].get("test")


def _treebank_names(runs: list[Run]) -> dict[Run, str]:
    """Numbered where one name covers several tests."""
    names: dict[Run, str] = {}
    for treebank, on_it in grouped(runs, lambda run: run.treebank).items():
        versions = grouped(on_it, _test_of).values()
        for number, alike in enumerate(versions, 1):
            name = f"{treebank} (version {number})" if len(versions) > 1 else treebank
            names |= dict.fromkeys(alike, name)
    return names


def _read_as(target: Run, same_model: bool) -> list[str]:
    values = {key: target.options.get(f"data.{key}") for key in _OF_THE_TARGET}
    if not same_model:  # each model has its own codes
        values["language"] = None
    return [f"--data.{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in values.items()]


def _rows(batch: Batch, runs: list[Run], options: list[str]) -> Iterator[Row]:
    """All cells of a column are of the same sentences: those that its own lens was tested on."""
    models, names = model_names(runs), _treebank_names(runs)
    sources = [same[0] for same in repeats(runs)]
    targets = [alike[0] for alike in grouped(runs, names.get).values()]
    # Options on the data change what is read, and so a lens's own test cannot stand.
    as_trained = not any(option.startswith("--data.") for option in options)
    tests = {(run, run.targets): _test_of(run) for run in targets if as_trained}
    for source in sorted(sources, key=runs.index):
        for target in (run for run in targets if run.value("test/words")):
            cell, column = source, names[target]
            name = f"{runs.index(source) + 1}-{source.treebank}-on-{column}"
            if not (as_trained and names[source] == column and layer_table(source, "test")):
                data = _read_as(target, models[source] == models[target])
                cell = batch.run(name, ["test", f"--ckpt_path={source.name}", *data, *options])
            if tests.setdefault((target, source.targets), _test_of(cell)) != _test_of(cell):
                batch.discard(name)
                raise UdlensError(
                    f"the test of {column} has changed since it was first scored; restore it, or "
                    f"train {target.name} again and choose another --run_dir"
                )
            where = {"model": models[source], "trained_on": names[source], "tested_on": column}
            yield from (where | row for row in cell_rows(cell))


def _print(rows: list[Row]) -> None:
    for (model, target), cells in grouped(rows, lambda row: (row["model"], row["target"])).items():
        score = measure(f"test/{score_of(target)}").name
        table = table_of(
            f"{model}: {score} on test",
            ["tested on", "layer", score, "95% over sentences", "unseen labels", "their words"],
        )
        for row in cells:
            low, value, high = (100 * row[f"score{end}"] for end in ("_low", "", "_high"))
            unseen = str(row["unseen_labels"]), str(row["unseen_words"])
            figures = str(row["layer"]), f"{value:.1f}", f"{low:.1f} to {high:.1f}", *unseen
            table.add_row(row["trained_on"], row["tested_on"], *figures)
        show(table)
        print()


def matrix(arguments: list[str]) -> None:
    parser = Parser("matrix", "Other options, such as --trainer.devices, are those of udlens test.")
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="lens runs, or folders of them, before any option"
    )
    parser.add_run_dir()
    known, options = parser.parse_known_args(arguments)
    runs = [run for folder in known.runs for run in runs_under(folder)]
    _check(runs)
    from udlens.figures.grids import matrix_figure

    asked = {"runs": [[run.name, run.info.get("weights")] for run in runs], "options": options}
    with Batch.at(known.run_dir, "matrix", asked) as batch:
        batch.keep("matrix", rows := [*_rows(batch, runs, options)], matrix_figure)
        _print(rows)
