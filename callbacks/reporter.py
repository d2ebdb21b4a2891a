"""The one place where scalars, tables and figures go to the run folder and to W&B."""

import io
import logging
import math
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import yaml
from lightning import Callback, LightningModule, Trainer

from lightning_modules import UDModule
from udlens.checkpoint import RECORD
from udlens.errors import UdlensError, first_line
from udlens.files import atomic_write, locked, write_json, write_text
from udlens.runs import Row, RunFolder, columns_of, with_analyses, without_replaced, write_table
from udlens.version import FORMAT_VERSION, __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

WANDB_TABLE_ROWS = 10_000
_SHOWN = (
    "train/loss",
    "val/upos",
    "val/ufeats",
    "val/las",
    "val/i_xt",
    "val/i_yt",
    "pdi/mass_excess",
    "anneal/k",
)


@dataclass
class WandbOptions:
    """Weights & Biases. What is unset follows W&B's own environment variables.

    Args:
        project: Unset: WANDB_PROJECT, or udlens.
        entity: The team or user.
        group: Runs that the dashboard shows together.
        name: Unset: the run folder's name.
        tags: Labels for filtering.
        mode: Unset: online if you are logged in, and otherwise offline.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] | None = None
    mode: Literal["online", "offline", "disabled"] | None = None


def wandb_logged_in() -> bool:
    """Whether W&B finds credentials, without a prompt and without the network."""
    import wandb

    try:
        return wandb.login(prompt=False, verify=False)
    except wandb.Error:  # a malformed key
        return False


class Reporter(Callback):
    """Writes on the first process only; on the others every method does nothing.

    `info` describes the run in `run.json`. With no `run_dir`, a folder is made under `runs/`.
    """

    def __init__(
        self,
        run_dir: str | Path | None = None,
        config: Mapping[str, Any] | None = None,
        info: Mapping[str, Any] | None = None,
        wandb: WandbOptions | None = None,
    ) -> None:
        self.folder = RunFolder(Path(run_dir or os.environ.get("UDLENS_RUNS") or "runs"))
        self.config, self.options = dict(config or {}), wandb or WandbOptions()
        self.info = {"id": os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12], **(info or {})}
        self.history: list[dict[str, float]] = []
        self._named, self._held = run_dir is not None, ExitStack()
        self._run: Any = None
        self._row: dict[str, float] = {}
        self._started = time.monotonic()

    @staticmethod
    def of(trainer: Trainer) -> "Reporter":
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, Reporter):
                return callback
        raise UdlensError("this callback needs a Reporter among the trainer's callbacks")

    def scalars(self, values: Mapping[str, float]) -> None:
        """Add to this epoch's row of `metrics.csv` and of the W&B history."""
        self._row.update(values)

    def summarise(self, values: Mapping[str, Any]) -> None:
        if self._run:
            values = {
                k: v for k, v in values.items() if not isinstance(v, float) or math.isfinite(v)
            }
            self.folder.update("summary", values)
            self._run.summary.update(values)

    def table(self, name: str, rows: Sequence[Row], upload: bool = True) -> None:
        if self._run and rows:
            write_table(self.folder.path / "tables" / f"{name}.csv", rows)
            if upload:
                self._run.log({f"tables/{name}": self._wandb_table(rows)}, commit=False)

    def document(self, name: str, content: Any) -> None:
        """JSON under `tables/`, for what is not flat."""
        if self._run:
            write_json(self.folder.path / "tables" / f"{name}.json", content, indent=None)

    def figure(self, name: str, figure: "Figure") -> None:
        if self._run:
            import wandb

            path, image = self.folder.path / "figures" / f"{name}.png", io.BytesIO()
            figure.savefig(image, format="png")
            with atomic_write(path) as file:
                file.write(image.getvalue())
            self._run.log({f"figures/{name}": wandb.Image(str(path))}, commit=False)

    def chart(self, name: str, rows: Sequence[Row], x: str, y: str, title: str) -> None:
        """A W&B scatter chart, which overlays across runs."""
        if self._run and rows:
            import wandb

            self._run.log(
                {f"charts/{name}": wandb.plot.scatter(self._wandb_table(rows), x, y, title)},
                commit=False,
            )

    @staticmethod
    def _wandb_table(rows: Sequence[Row]) -> Any:
        import wandb

        if len(rows) > WANDB_TABLE_ROWS:
            log.warning(
                "W&B gets the first %d of %d rows; the run folder has all.",
                WANDB_TABLE_ROWS,
                len(rows),
            )
        columns: list[Any] = columns_of(rows)
        return wandb.Table(
            columns, [[row.get(c) for c in columns] for row in rows[:WANDB_TABLE_ROWS]]
        )

    def open(self, trainer: Trainer, module: UDModule) -> None:
        """Claim the folder and start W&B. This is late, so that a refused run leaves nothing."""
        if self._run or not trainer.is_global_zero:
            return
        self.info |= {"format_version": FORMAT_VERSION, "udlens": __version__} | module.describe()
        if not self._named:
            self.folder = RunFolder.new(
                self.folder.path, f"{self.info['method']}-{self.info['treebank']}"
            )
        self._held.enter_context(locked(self.folder.path))
        joining = self.folder.info.get("id") == self.info["id"]
        if self.folder.info and not joining:
            raise UdlensError(f"{self.folder.path} holds another run; choose another --run_dir")
        if joining and trainer.state.fn != "fit":
            self.folder.summary = without_replaced(self.folder.summary, self.config)
            self.config = with_analyses(self.folder.config, self.config)
        else:
            self.folder.update("info", self.info | {"finished": False})
            # A resumed run's old figures describe weights that may now be replaced.
            (self.folder.path / "summary.json").unlink(missing_ok=True)
        settings = yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True)
        write_text(self.folder.path / "config.yaml", settings)
        log.info("Run folder: %s", self.folder.path)
        self._run = self._start_wandb()

    def _start_wandb(self) -> Any:
        import wandb

        options = asdict(self.options)
        mode = options.pop("mode") or os.environ.get("WANDB_MODE") or "online"
        options["project"] = options["project"] or os.environ.get("WANDB_PROJECT") or "udlens"
        options["name"] = (
            options["name"] or os.environ.get("WANDB_NAME") or self.folder.path.resolve().name
        )
        if wandb.run:
            wandb.finish()

        def start(mode: Any) -> Any:
            return wandb.init(
                **options,
                id=self.info["id"],
                dir=self.folder.path,
                mode=mode,
                resume="allow" if mode == "online" else None,
                job_type=self.info["method"],
                config=self.config | {"run": self.folder.info},
                settings=wandb.Settings(silent=True, console="off"),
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
        if mode != "disabled":
            log.info(
                "W&B is offline (%s). To upload later, run wandb sync on the run's "
                "wandb/offline-run-* folder.",
                reason,
            )
        return start(mode)

    def close(self, finished: bool) -> None:
        if self._run:
            if finished:
                self.folder.update("info", {"finished": True})
                # W&B's summary would otherwise keep the last epoch's values, not the best one's.
                self._run.summary.update(self.folder.summary)
            self._run.finish(exit_code=0 if finished else 1)
            self._run = None
        self._held.close()

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.open(trainer, pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.open(trainer, pl_module)
        if "val/words" in self._row:  # a second validation inside one epoch
            self._commit(trainer)

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.open(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._report_split("val", pl_module)
        elif not trainer.sanity_checking:
            self.scalars(pl_module.figures)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._report_split("test", pl_module)

    def _report_split(self, prefix: str, module: UDModule) -> None:
        self.summarise(module.figures)
        counts = {
            n: c.long().tolist()
            for n, c in module.by_sentence.items()
            if n in ("words", "upos", "ufeats", "uas", "las")
        }
        rows = [dict(zip(counts, row, strict=True)) for row in zip(*counts.values(), strict=True)]
        self.table(f"{prefix}_sentences", rows, upload=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.scalars(pl_module.training_figures())
        self._commit(trainer)

    def _commit(self, trainer: Trainer) -> None:
        epoch = trainer.fit_loop.epoch_progress.current.completed + 1
        row, self._row = {"epoch": epoch, "step": trainer.global_step, **self._row}, {}
        self.history.append(row)
        if self._run:
            write_table(self.folder.path / "metrics.csv", self.history)
            self._run.log(row)
            of = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
            shown = "  ".join(f"{key} {row[key]:.4g}" for key in _SHOWN if key in row)
            log.info("Epoch %d%s  %s  (%.0f s)", epoch, of, shown, time.monotonic() - self._started)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = list(state_dict["history"])

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[RECORD] = checkpoint.get(RECORD, {}) | {
            "config": self.config,
            "run_id": self.info["id"],
            "origin": self.info.get("origin", {}),
        }
