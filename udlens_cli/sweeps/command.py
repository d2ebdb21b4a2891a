"""`udlens sweep`."""

import argparse
import hashlib
import logging
import shlex
from pathlib import Path

from rich.table import Table

from udlens._util.errors import UdlensError, require_at_least
from udlens._util.files import locked
from udlens.storage.runs import flatten, write_table
from udlens_cli import recipes
from udlens_cli.main import Parser
from udlens_cli.sweeps import local, workers
from udlens_cli.sweeps.checks import check_options
from udlens_cli.sweeps.definition import Sweep
from udlens_cli.sweeps.search import Search
from udlens_cli.terminal import show
from udlens_cli.training.commands import refuse_shadowing

log = logging.getLogger(__name__)


def sweep(arguments: list[str]) -> int:
    parser = Parser(
        "sweep",
        f"shipped sweeps: {', '.join(recipes.names(recipes.SWEEPS))}\n\n"
        "Any other option, such as --data.treebank, goes to every trial; put those after FILE.",
    )
    parser.add_argument(
        "file", metavar="FILE", help="a sweep in W&B's YAML, or the name of a shipped one"
    )
    parser.add_argument("--local", action="store_true", help="run with no W&B server")
    parser.add_argument(
        "--run_dir", type=Path, help="the folder of all trials (default: under sweeps/)"
    )
    parser.add_argument("--count", type=int, metavar="N", help="the most trials")
    parser.add_argument(
        "--parallel",
        type=int,
        metavar="N",
        help="local trials at one time (default: one a GPU, or 1)",
    )
    parser.add_argument("--gpus_per_trial", type=int, default=1, metavar="N")
    parser.add_argument(
        "--parameter",
        action="append",
        default=[],
        metavar="KEY=[A,B]",
        help="sweep these values for KEY",
    )
    options, fit_options = parser.parse_known_args(arguments)
    require_at_least(
        1, count=options.count, parallel=options.parallel, gpus_per_trial=options.gpus_per_trial
    )
    if options.gpus_per_trial > 1:
        if options.gpus_per_trial > (visible := len(local.visible_gpus())):
            raise UdlensError(
                f"--gpus_per_trial is {options.gpus_per_trial}, but {visible} GPUs are visible"
            )
        fit_options.insert(0, f"--trainer.devices={options.gpus_per_trial}")
    definition = Sweep(recipes.find_sweep(options.file), fit_options, options.parameter)
    refuse_shadowing()
    if options.local:
        return _run_locally(definition, options)
    if options.parallel:
        raise UdlensError(
            "--parallel is for --local; with a server, start more agents with wandb agent"
        )
    from udlens_cli.sweeps.server import run_with_server

    check_options(definition)
    return run_with_server(definition, options.run_dir, options.count)


def _run_locally(definition: Sweep, options: argparse.Namespace) -> int:
    digest = hashlib.sha256(shlex.join(definition.arguments({})).encode()).hexdigest()[:6]
    folder = options.run_dir or Path("sweeps") / f"{definition.name}-{digest}"
    for key in flatten(definition.content):
        if key.startswith(("early_terminate.", "metric.target")):
            raise UdlensError(
                f"{key} needs the W&B server; take it out of the file, or leave --local out"
            )
    search = Search(definition, folder, options.count)
    # One that has begun must be able to go on, whatever it was given.
    if not (folder / "sweep.json").exists():
        workers.call(check_options, definition, f"--run_dir={folder}")
    gpus = workers.call(local.visible_gpus)
    slots = local.slot_environments(options.parallel, gpus, options.gpus_per_trial)
    with locked(folder):
        local.run_trials(search, slots)
        print_ranking(search)
    log.info("Compare them with: udlens report %s --output report.html", shlex.quote(str(folder)))
    return 0 if any(map(search.finished, search.trials)) else 1


def print_ranking(search: Search) -> None:
    """Print the trials, best first, and keep the same table as `ranking.csv`."""
    sign, metric = -1 if search.sweep.maximise else 1, search.sweep.metric
    scored = [(trial, search.score(trial)) for trial in search.trials]
    scored.sort(key=lambda pair: (pair[1] is None, sign * (pair[1] or 0)))
    rows = [
        {"trial": trial.name, "status": "finished" if search.finished(trial) else "failed"}
        | ({metric: score} if metric else {})
        | trial.values
        for trial, score in scored
    ]
    write_table(search.folder / "ranking.csv", rows)
    table = Table(*rows[0], box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(_cell(row.get(name)) for name in rows[0]))
    show(table)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
