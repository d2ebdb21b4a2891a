"""Weights & Biases: starting a run with no prompt, and what it takes beyond scalars.

The run folder has every figure too, so no trouble with W&B may stop or hold up a run.
"""

import logging
import math
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet

import numpy as np
from lightning.pytorch.loggers import WandbLogger

from callbacks.run_logger import counted_from_one
from udlens._util.errors import first_line
from udlens._util.tables import OwnText, Row
from udlens.storage.runs import WARNINGS, RunFolder, columns_of

log = logging.getLogger(__name__)

# Unless told otherwise, W&B's client reports its errors and its use to its makers.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

WANDB_TABLE_ROWS = 10_000
#: The columns of udlens's tables that hold names and labels. Any other's text may be the corpus's.
_NAMING = frozenset(
    """
    at basis by category channel_language channel_phenomenon circuit_language circuit_phenomenon
    curve dictionary direction estimate feature first first_scoring fitted_to from_kind gold group
    interval_over kind label language level measure measured_on method model owner part phenomenon
    position predicted probe reason relation result role run scored scoring searched side site split
    stage stream target tested_on to_heads to_kind trained_on treebank units upos value_bad
    value_good values
    """.split()
)
#: Seconds to wait for the server, unless W&B's own settings say. Its defaults are 90 and for ever.
_PATIENCE = {"init_timeout": 15.0, "finish_timeout": 300.0}
_ONLY_IN_TRAINING = re.compile(r"curve/.*/knot\d+$")
#: The loggers whose server has stopped answering.
_cut_off: WeakSet[WandbLogger] = WeakSet()


@dataclass
class WandbOptions:
    """Weights & Biases. What is unset follows W&B's own environment variables and settings file.

    Args:
        project: Unset: WANDB_PROJECT, or udlens.
        entity: The team or user.
        group: Runs that the dashboard shows together.
        name: Unset: the run folder's name.
        tags: Labels for filtering.
        mode: Unset: online if you are logged in, and otherwise offline.
        text: Also upload the sentences and words in tables and figures. Leave it off for a
            licensed corpus, or for stimuli that are not published.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] | None = None
    mode: Literal["online", "offline", "disabled"] | None = None
    text: bool = False


def wandb_logged_in() -> bool:
    """Whether W&B finds credentials, without a prompt and without the network."""
    import wandb

    try:
        return wandb.login(prompt=False, verify=False)
    except wandb.Error:  # a malformed key
        return False


def wandb_setting(name: str) -> Any:
    """What the user has set in W&B's environment variable, or else in its settings file."""
    import wandb

    if value := os.environ.get(f"WANDB_{name.upper()}"):
        return value
    settings = wandb.Settings(quiet=True)
    settings.update_from_system_settings()
    return getattr(settings, name) if name in settings.model_fields_set else None


class RunWandbLogger(WandbLogger):
    """Lightning's logger, with the rows and the summary of a run folder.

    A W&B run that the user has started is logged to, and is left for the user to finish.
    """

    def __init__(self, options: WandbOptions, folder: RunFolder, config: Mapping[str, Any]) -> None:
        import wandb

        # A warning may quote the text.
        settings = {**config, "run": {k: v for k, v in folder.info.items() if k != WARNINGS}}
        self.borrowed = wandb.run is not None and options.mode != "disabled"
        if wandb.run is not None and self.borrowed:
            wandb.run.config.update(settings, allow_val_change=True)
        with ExitStack() as held:
            if not self.borrowed:
                held.enter_context(_staging_in(folder))
            run: Any = wandb.run if self.borrowed else _start(options, folder, settings)
            self._held = held.pop_all()
        super().__init__(experiment=run, save_dir=folder.path, project=run.project)
        #: Set for `validate` and `test`, whose figures are no part of a learning curve.
        self.final = False
        self._hidden: set[str] = set()

    def log_hyperparams(self, params: Any) -> None:
        """The run's config has them, with all other options."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.final:
            self.experiment.summary.update({k: v for k, v in metrics.items() if k != "epoch"})
        else:
            # W&B would put their last values in the summary, where they would pass for final.
            for key in filter(_ONLY_IN_TRAINING.match, metrics.keys() - self._hidden):
                self.experiment.define_metric(key, summary="none")
                self._hidden.add(key)
            super().log_metrics(counted_from_one(metrics, step), step)

    def finish(self, summary: Mapping[str, Any] | None) -> None:
        """End the run, as failed if there is no summary."""
        # W&B's summary would otherwise keep the last epoch's values, not the best one's.
        self.experiment.summary.update(summary or {})
        if not self.borrowed:
            with self._held:
                self.experiment.finish(exit_code=1 if summary is None else 0)


@contextmanager
def _staging_in(folder: RunFolder) -> Iterator[None]:
    """W&B keeps tables under the home folder until they are uploaded, and that may be read-only."""
    if "WANDB_DATA_DIR" in os.environ:
        yield
        return
    os.environ["WANDB_DATA_DIR"] = str(folder.path.resolve() / "wandb")
    try:
        yield
    finally:
        del os.environ["WANDB_DATA_DIR"]


def _start(given: WandbOptions, folder: RunFolder, config: dict[str, Any]) -> Any:
    import wandb

    options = asdict(given)
    del options["text"]
    mode = options.pop("mode") or wandb_setting("mode") or "online"
    options["project"] = options["project"] or wandb_setting("project") or "udlens"
    options["name"] = options["name"] or os.environ.get("WANDB_NAME") or folder.path.resolve().name

    patience: dict[str, Any] = {k: v for k, v in _PATIENCE.items() if wandb_setting(k) is None}

    def start(mode: Any) -> Any:
        return wandb.init(
            **options,
            id=folder.info["id"],
            dir=folder.path,
            mode=mode,
            resume="allow",  # offline too, or `wandb sync` would count each start's steps from 0
            reinit="create_new" if wandb.run else None,
            job_type=folder.info["method"],
            config=config,
            # With the code goes a patch of all that is not committed, which may be the stimuli.
            save_code=None if wandb_setting("save_code") else False,
            settings=wandb.Settings(silent=True, console="off", **patience),
        )

    reason = "as asked"
    if mode == "online" and not wandb_logged_in():
        mode, reason = "offline", "not logged in"
    if mode == "online":
        try:
            run = start(mode)
            log.info("W&B: %s", run.url)
            return run
        except wandb.Error as error:
            mode, reason = "offline", first_line(error)
            wandb.teardown()  # the client holds on to the run's id until then
    if mode != "disabled":
        log.info(
            "W&B is offline (%s). To upload later, run wandb sync on the run's "
            "wandb/offline-run-* folder.",
            reason,
        )
    return start(mode)


def without_text(rows: Sequence[Row]) -> list[Row]:
    """Only the columns of numbers, and those that are known to hold names and labels."""
    plain = int | float | np.number | np.bool_ | None
    text = {key for row in rows for key, cell in row.items() if not isinstance(cell, plain)}
    left_out = text - _NAMING
    return [
        {k: None if isinstance(v, OwnText) else v for k, v in row.items() if k not in left_out}
        for row in rows
    ]


def send_table(logger: WandbLogger, key: str, rows: Sequence[Row]) -> None:
    if any(rows):
        _send_with_artifact(logger, key, _table(rows))


def _send_with_artifact(logger: WandbLogger, key: str, value: object) -> None:
    """Unlike all else that is logged, a table waits for the server, and raises if it is gone."""
    import wandb

    if logger in _cut_off:
        return
    try:
        logger.experiment.log({key: value}, commit=False)
    except wandb.Error as error:
        _cut_off.add(logger)
        log.warning("W&B gets no more tables (%s). The run folder has all.", first_line(error))


def send_image(logger: WandbLogger, key: str, path: Path) -> None:
    import wandb

    logger.experiment.log({key: wandb.Image(str(path))}, commit=False)


def send_drawing(logger: WandbLogger, key: str, svg: str) -> None:
    import wandb

    logger.experiment.log({key: wandb.Html(svg, data_is_not_path=True)}, commit=False)


def send_joined(
    folder: Path, command: str, like: RunFolder, tables: Mapping[str, Sequence[Row]]
) -> None:
    """Tables over many runs, and their figures in `folder`, as one more run beside `like`."""
    options = WandbOptions(**like.config.get("wandb", {}) | {"name": None})
    own = RunFolder(folder)
    own.info = {"id": uuid.uuid4().hex[:12], "method": command}
    logger = RunWandbLogger(options, own, {})
    for name, rows in tables.items():
        send_table(logger, f"tables/{name}", without_text(rows))
        for path in folder.glob(f"figures/{name}.png"):
            send_image(logger, f"figures/{name}", path)
    logger.finish({})


def send_chart(
    logger: WandbLogger, key: str, rows: Sequence[Row], x: str, y: str, title: str
) -> None:
    import wandb

    _send_with_artifact(logger, key, wandb.plot.scatter(_table(without_text(rows)), x, y, title))


def _table(rows: Sequence[Row]) -> Any:
    import wandb

    if len(rows) > WANDB_TABLE_ROWS:
        log.warning(
            "W&B gets the first %d of %d rows; the run folder has all.", WANDB_TABLE_ROWS, len(rows)
        )
    columns: list[Any] = columns_of(rows)
    data = [[_in_json(row.get(column)) for column in columns] for row in rows[:WANDB_TABLE_ROWS]]
    return wandb.Table(columns, data, allow_mixed_types=any("Infinity" in row for row in data))


def _in_json(cell: object) -> object:
    """JSON has no NaN and no infinity. W&B spells the latter so in a run's own figures."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return "Infinity" if cell > 0 else None
    return cell
