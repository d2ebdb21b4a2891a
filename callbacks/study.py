"""A study's finished jobs while it runs, and then its tables and the figures of those."""

import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lightning import Callback, LightningModule, Trainer

from callbacks.modules import module_of
from callbacks.outputs import Outputs
from callbacks.reporter import Reporter
from lightning_modules.study import StudyModule
from udlens._util.tables import Tables
from udlens._util.version import FORMAT_VERSION
from udlens.embeddings.source import short_hash
from udlens.storage.jobs import FinishedJobs
from udlens.studies.entry import Entry

log = logging.getLogger(__name__)


def report_tables(entry: Entry, tables: Tables, reporter: Outputs) -> None:
    for name, rows in tables.items():
        pick = entry.long_tables.get(name)
        reporter.table(name, rows, upload=pick(rows) if pick else name not in entry.long_tables)
    for name, (table, reshape) in entry.line_tables.items():
        reporter.upload(name, resolve_name(reshape)(tables.get(table, [])))
    for name, plot in entry.figures.items():
        given = [tables.get(table) for table in plot.tables]
        more = [tables.get(table, []) for table in plot.optional]
        drawn = resolve_name(plot.draw)(*given, *more) if all(given) else None
        if isinstance(drawn, str):
            reporter.drawing(name, drawn)
        elif drawn is not None:
            reporter.figure(name, drawn)


class StudyResults(Callback):
    """Sends what a study, such as a `JudgeModule`, found to the Trainer's loggers."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, reporter = module_of(pl_module, StudyModule), Reporter.of(trainer)
        if trainer.is_global_zero:
            reporter.summarise(module.results)
            report_tables(module.entry, module.tables, reporter)


class JobCheckpoints(Callback):
    """Keeps each job in the run folder as it ends, and spares a resumed run those it finds."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = module_of(pl_module, StudyModule)
        self._names = [short_hash([i, repr(job)]) for i, job in enumerate(module.study.jobs)]
        found = self._begin(module) if trainer.is_global_zero else {}
        # Only the first process knows the name of a new folder.
        last, module.found = trainer.strategy.broadcast((str(self.reporter.folder.last), found))
        self._jobs, self._kept = FinishedJobs(Path(last)), {*module.found}

    def _begin(self, module: StudyModule) -> dict[int, Any]:
        reporter, resumed = self.reporter, module.resumed
        jobs = FinishedJobs(reporter.folder.last)
        if not (resumed and jobs.checkpoint.exists()):
            run = {
                "config": reporter.config,
                "run_id": reporter.info["id"],
                "start": reporter.start,
            }
            kind = {"format_version": FORMAT_VERSION, "task": module.task, "step": 0}
            jobs.begin(kind | run | {"study": module.identity()})
        if not resumed:
            return {}
        if not resumed.path.samefile(jobs.checkpoint):  # a fork
            for number, own in FinishedJobs(resumed.path).read(self._names).items():
                jobs.keep(self._names[number], own)
        found = jobs.read(self._names)
        log.info("Going on: %d of %d jobs are done already.", len(found), len(self._names))
        return found

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        found = module_of(pl_module, StudyModule).found
        for number in found.keys() - self._kept:
            self._jobs.keep(self._names[number], found[number])
            self._kept.add(number)
