"""A sweep that W&B's server directs, with its agent running the trials here."""

import logging
import os
from pathlib import Path

import wandb

from callbacks.wandb_logger import wandb_logged_in, wandb_setting
from udlens._util.errors import UdlensError, first_line
from udlens._util.files import runs_dir
from udlens.storage.runs import finished_runs
from udlens_cli.sweeps.definition import Sweep

log = logging.getLogger(__name__)


def run_with_server(sweep: Sweep, folder: Path | None, count: int | None) -> int:
    """Register the sweep and run an agent. The status is 1 if every trial that it began failed."""
    if not wandb_logged_in():
        raise UdlensError(
            "you are not logged in to W&B; run wandb login, or add --local to sweep without a "
            "server"
        )
    if folder:
        os.environ["UDLENS_RUNS"] = str(folder)
    os.environ.pop("WANDB_RUN_ID", None)  # the agent sets it as it begins a trial
    project = sweep.wandb_option("project") or wandb_setting("project") or "udlens"
    entity = sweep.wandb_option("entity")
    # The registered file says the same as the arguments.
    content = sweep.content | {"project": project} | ({"entity": entity} if entity else {})
    try:
        name = wandb.sweep(content, entity=entity, project=project)
        wandb.agent(name, entity=entity, project=project, count=count, forward_signals=True)
    except wandb.Error as error:
        raise UdlensError(
            f"W&B refused the sweep: {first_line(error)}. --local needs no server"
        ) from None
    sweeps = (run.info.get("sweep") for run in finished_runs(runs_dir()))
    if os.environ.pop("WANDB_RUN_ID", None) and name not in sweeps:
        log.warning("No trial of the sweep %s has finished; their errors are above.", name)
        return 1
    return 0
