"""One run from start to summary: train, load the best checkpoint, evaluate, analyse."""

import logging
import shlex
import signal
from pathlib import Path

import torch
from lightning.pytorch.callbacks import Callback, WeightAveraging
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from lightning.pytorch.utilities.rank_zero import rank_zero_only

from callbacks.checkpoints import rewrite
from callbacks.modules import module_of
from lightning_modules import ParserModule
from udlens._util.errors import UdlensError, first_line
from udlens._util.heard import Heard
from udlens.results.measures import measure
from udlens.storage.checkpoint import Checkpoint, read_checkpoint
from udlens.storage.jobs import FinishedJobs
from udlens_cli.main import set_log_level
from udlens_cli.training.identity import bring_best, check_folder, resumed_identity, weights_id
from udlens_cli.training.lightning_cli import UdlensCLI
from udlens_cli.training.request import Request

log = logging.getLogger(__name__)


def run(request: Request) -> int:
    first_process = getattr(rank_zero_only, "rank", 0) == 0
    if first_process:
        check_folder(request)
    else:
        set_log_level(logging.ERROR)
    with Heard() as heard:
        cli = UdlensCLI(request)
        cli.reporter.heard, cli.reporter.command = heard, ["udlens", *request.typed]
        return _start(cli, first_process)


def _start(cli: UdlensCLI, first_process: bool) -> int:
    request = cli.request
    if cli.trainer.world_size == 1 and not first_process:  # one of srun's tasks, on its own
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        set_log_level(logging.INFO)
        check_folder(request)
    treebank = cli.datamodule.treebank if request.has_weights else None
    # Test uses no hold-out.
    if treebank and treebank.note and (request.command != "test" or treebank.lone):
        log.info("%s", treebank.note)
    if _has_finished(cli):
        log.info("This run has finished. To train it further, raise --trainer.max_epochs.")
        return 0
    if request.checkpoint and request.has_weights:
        cli.reporter.info["origin"] = _origin(cli, request.checkpoint)
    if request.resumed:
        cli.reporter.info |= resumed_identity(request.resumed, cli.reporter.folder)
    if vectors := cli.vectors_key():
        cli.reporter.info["vectors"] = vectors
    finished = False
    # Saturated gates make denormals, which a CPU handles very slowly.
    torch.set_flush_denormal(True)
    try:
        if request.trains:
            _fit(cli)
        elif request.has_weights:
            _evaluate(cli)
        else:
            cli.trainer.validate(cli.model, datamodule=cli.datamodule, verbose=False)
        finished = True
    except MisconfigurationException as error:
        raise UdlensError(f"the trainer's options do not work here: {first_line(error)}") from None
    except RuntimeError as error:
        if not str(error).startswith("Early stopping conditioned on metric"):
            raise
        raise UdlensError(" ".join(str(error).split())) from None
    except (SystemExit, KeyboardInterrupt) as stop:
        if request.command == "fit" and cli.reporter.folder.last.exists():
            last = shlex.quote(str(cli.reporter.folder.last))
            log.info("Stopped. To go on: udlens fit --ckpt_path %s", last)
        return 128 + (signal.SIGTERM if isinstance(stop, SIGTERMException) else signal.SIGINT)
    finally:
        torch.set_flush_denormal(False)
        cli.reporter.close(finished)
        if not finished and (launcher := cli.trainer.strategy.launcher):
            # Under NCCL they would hold their GPUs for half an hour, waiting for this process.
            launcher.kill(signal.SIGKILL)
    if cli.trainer.is_global_zero:
        if not request.has_weights:
            FinishedJobs(cli.reporter.folder.last).discard()
        _print_summary(cli)
        print(f"Results are in {cli.reporter.folder.path}")
    return 0


def _print_summary(cli: UdlensCLI) -> None:
    everything = not cli.request.has_weights
    shown = {
        key: f"{value:z.4f}" if isinstance(value, float) else value
        for key, value in cli.reporter.folder.summary.items()
        if everything or key.partition("/")[2] in cli.model.score_names or measure(key).headline
    }
    width = max([22, *(len(key) + 2 for key in shown)])
    for key, value in shown.items():
        print(f"{key:<{width}}{value}")


def _has_finished(cli: UdlensCLI) -> bool:
    """Whether a resume has nothing to do, and so must leave the folder's later analyses alone."""
    resumed = cli.request.resumed
    if not (resumed and cli.request.has_weights and cli.reporter.folder.finished):
        return False
    saved = resumed.record["config"]
    if saved["trainer"] != cli.settings["trainer"]:
        return False
    for name in cli.sections:
        if not saved.get(name, {}).get("enabled"):
            raise UdlensError(
                f"this run has finished, so --{name}.enabled would have no effect; add an analysis "
                "with udlens validate"
            )
    return True


def _origin(cli: UdlensCLI, checkpoint: Checkpoint) -> dict[str, str]:
    """What sets these weights apart from ones trained from scratch on this very treebank."""
    record = checkpoint.record
    if cli.request.new_run:
        return {"init_from": weights_id(checkpoint)}
    origin = dict(record.get("origin", {}))
    if record["data"]["train"] != cli.datamodule.describe()["train"]:
        given = record["config"]["data"]["treebank"]
        name = "+".join(Path(part).name for part in ([given] if isinstance(given, str) else given))
        origin["trained_on"] = f"{name} ({str(record['data']['train'])[:6]})"
    return origin


def _fit(cli: UdlensCLI) -> None:
    trainer, reporter, resumed = cli.trainer, cli.reporter, cli.request.resumed
    if resumed and trainer.is_global_zero:
        bring_best(resumed, reporter.folder)
    trainer.fit(
        cli.model,
        datamodule=cli.datamodule,
        ckpt_path=resumed.path if resumed else None,
        weights_only=True,
    )
    if not trainer.strategy.broadcast(reporter.folder.best.exists()):
        raise UdlensError(
            "training ended before it had a best checkpoint; raise --trainer.max_epochs"
        )
    best = trainer.strategy.broadcast(
        read_checkpoint(reporter.folder.best) if trainer.is_global_zero else None
    )
    assert best is not None
    cli.model.take(best)
    if trainer.is_global_zero:
        reporter.folder.update("info", {"weights": weights_id(best)})
    reporter.summarise({"best_epoch": best.record["epoch"]})
    _score(cli, "dev")
    if trainer.is_global_zero:
        rewrite(reporter.folder.best, cli.model)
    if cli.datamodule.treebank.test:
        _score(cli, "test")


def _evaluate(cli: UdlensCLI) -> None:
    request, reporter = cli.request, cli.reporter
    assert request.checkpoint is not None
    split = "test" if request.command == "test" else "dev"
    cli.datamodule.sentences(split)
    reporter.info |= {"weights": weights_id(request.checkpoint), "evaluation": True}
    # An evaluation inherits none of these options, though they made its weights.
    config = request.checkpoint.record["config"]
    reporter.info["training"] = {key: config[key] for key in ("trainer", "anneal") if key in config}
    if request.rate is not None:
        reporter.info["rate"] = request.rate
        module_of(cli.model, ParserModule).use_rate(request.rate)
    if request.run_dir and reporter.folder.occupied:
        if reporter.folder.info["fingerprints"] != cli.datamodule.fingerprints():
            raise UdlensError(
                f"{request.run_dir} holds figures for other data; choose another --run_dir"
            )
        reporter.info["id"] = reporter.folder.info["id"]
    _score(cli, split)


def _score(cli: UdlensCLI, split: str) -> None:
    """Score every sentence, with no callback that could swap the weights."""
    trainer = cli.trainer
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    callbacks[:] = [c for c in callbacks if not isinstance(c, WeightAveraging)]
    if isinstance(trainer.limit_val_batches, int) or trainer.limit_val_batches < 1:
        log.info("The final figures cover every sentence, whatever limit is set on batches.")
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0
    loop = trainer.test if split == "test" else trainer.validate
    loop(cli.model, datamodule=cli.datamodule, verbose=False)
