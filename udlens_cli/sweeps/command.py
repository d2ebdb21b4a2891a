"""`udlens sweep`."""

import argparse
import hashlib
import logging
import os
import shlex
from pathlib import Path

from udlens.errors import UdlensError, first_line, require_at_least
from udlens.files import locked
from udlens_cli import recipes
from udlens_cli.main import Parser
from udlens_cli.sweeps import local
from udlens_cli.sweeps.definition import Sweep
from udlens_cli.sweeps.search import Search
from udlens_cli.training.commands import refuse_shadowing
from udlens_cli.training.request import Request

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
    _check_trials(definition)
    return (
        _run_locally(definition, options)
        if options.local
        else _run_with_server(definition, options)
    )


def _check_trials(definition: Sweep) -> None:
    """Refuse a mistake that every trial would fail on. One that only some have is left to them."""
    refuse_shadowing()
    from udlens_cli.training.lightning_cli import UdlensCLI, quieten_lightning

    quieten_lightning()
    errors = []
    for share in (0.0, 0.5, 1.0):
        values = {name: parameter.at(share) for name, parameter in definition.parameters.items()}
        try:
            UdlensCLI(Request.parse("fit", definition.arguments(values)[1:]), build=False)
            return
        except UdlensError as error:
            errors.append(error)
    raise errors[0]


def _run_locally(definition: Sweep, options: argparse.Namespace) -> int:
    digest = hashlib.sha256(shlex.join(definition.arguments({})).encode()).hexdigest()[:6]
    folder = options.run_dir or Path("sweeps") / f"{definition.name}-{digest}"
    search = Search(definition, folder, options.count)
    if "early_terminate" in definition.content:
        log.warning("early_terminate needs the W&B server; every local trial runs to its end.")
    with locked(folder):
        local.run_trials(
            search,
            local.slot_environments(options.parallel, local.visible_gpus(), options.gpus_per_trial),
        )
        local.print_ranking(search)
    log.info("Compare them with: udlens report %s --output report.html", shlex.quote(str(folder)))
    return 0 if any(map(search.finished, search.trials)) else 1


def _run_with_server(definition: Sweep, options: argparse.Namespace) -> int:
    import wandb

    from callbacks.reporter import wandb_logged_in

    if not wandb_logged_in():
        raise UdlensError(
            "you are not logged in to W&B; run wandb login, or add --local to sweep without a "
            "server"
        )
    if options.parallel:
        raise UdlensError(
            "--parallel is for --local; with a server, start more agents with wandb agent"
        )
    if options.run_dir:
        os.environ["UDLENS_RUNS"] = str(options.run_dir)
    project = os.environ.get("WANDB_PROJECT") or definition.content.get("project") or "udlens"
    try:
        wandb.agent(
            wandb.sweep(definition.content, project=project), project=project, count=options.count
        )
    except wandb.Error as error:
        raise UdlensError(
            f"W&B refused the sweep: {first_line(error)}. --local needs no server"
        ) from None
    return 0
