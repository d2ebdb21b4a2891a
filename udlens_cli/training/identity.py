"""Which run some weights belong to, and so which folder they may write to.

An id alone does not say: a copied folder shares its run's, and so do runs under one WANDB_RUN_ID.
"""

import shlex
import shutil

from udlens._util.errors import UdlensError
from udlens._util.files import atomic_write
from udlens.storage.checkpoint import Checkpoint
from udlens.storage.outputs import check_folder_for
from udlens.storage.runs import RunFolder
from udlens_cli.training.request import Request


def weights_id(checkpoint: Checkpoint) -> str:
    record = checkpoint.record
    start = f"/{record['start']}" if "start" in record else ""
    return f"{record['run_id']}{start}@{record['step']}"


def _made_by(checkpoint: Checkpoint, folder: RunFolder) -> bool:
    record = checkpoint.record
    if not folder.info:  # a checkpoint that was moved without the rest
        return folder.path.resolve() == checkpoint.path.parent.resolve()
    starts = folder.info.get("starts")
    started_here = not starts or "start" not in record or record["start"] in starts
    return folder.info.get("id") == record["run_id"] and started_here


def resumed_identity(checkpoint: Checkpoint, folder: RunFolder) -> dict[str, str]:
    """For run.json. In any folder but its own, a run goes on as a fork with an id of its own."""
    if _made_by(checkpoint, folder):
        return {"id": checkpoint.record["run_id"]}
    known = {"id": folder.info["id"]} if folder.info else {}
    return known | {"forked_from": weights_id(checkpoint)}


def check_folder(request: Request) -> None:
    """Only a run's own checkpoint may add to its folder."""
    if not request.run_dir:
        return
    checkpoint, folder = request.checkpoint, RunFolder(request.run_dir)
    if not folder.occupied:
        check_folder_for(folder.path, ["tables", "figures"])
        return
    if resumed := request.resumed:
        same_fork = folder.info.get("forked_from") == weights_id(resumed)
        if _made_by(resumed, folder) or same_fork:
            return
    scoring = request.command != "fit" and folder.info.get("rate") == request.rate
    if checkpoint and scoring and folder.info.get("weights") == weights_id(checkpoint):
        return
    resume = f", or resume it with udlens fit --ckpt_path {shlex.quote(str(folder.last))}"
    resumable = folder.last.exists() and (request.resuming or not checkpoint)
    raise UdlensError(
        f"{folder.path} already holds a run; choose another --run_dir{resume if resumable else ''}"
    )


def bring_best(resumed: Checkpoint, folder: RunFolder) -> None:
    """A run that resumes into a new folder keeps the best checkpoint it has had so far."""
    earlier = RunFolder(resumed.path.parent)
    wanted = earlier.best.exists() and not folder.best.exists()
    if wanted and earlier.info and _made_by(resumed, earlier):
        with earlier.best.open("rb") as source, atomic_write(folder.best) as copy:
            shutil.copyfileobj(source, copy)
