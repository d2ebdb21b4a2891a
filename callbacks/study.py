"""A study's tables, and the figures that its entry draws of them."""

from pkgutil import resolve_name

from lightning import Callback, LightningModule, Trainer

from callbacks.modules import module_of
from callbacks.outputs import Outputs
from callbacks.reporter import Reporter
from lightning_modules.study import StudyModule
from udlens._util.tables import Tables
from udlens.studies.entry import Entry


def report_tables(entry: Entry, tables: Tables, reporter: Outputs) -> None:
    for name, rows in tables.items():
        reporter.table(name, rows, upload=name not in entry.local_tables)
    for name, plot in entry.figures.items():
        given = [tables.get(table) for table in plot.tables]
        drawn = resolve_name(plot.draw)(*given) if all(given) else None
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
