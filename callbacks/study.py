"""The tables and figures of a finished study."""

from lightning import Callback, LightningModule, Trainer

from callbacks.modules import module_of
from callbacks.reporter import Reporter
from lightning_modules.study import StudyModule
from udlens.figures.arcs import head_svg
from udlens.figures.heads import heads_figure, telling_examples
from udlens.figures.usage import interventions_figure, judgement_figure, silencing_figure
from udlens.pairs.scores import mistakes


class StudyResults(Callback):
    """Sends what a study, such as a `JudgeModule`, found to the Trainer's loggers."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, reporter = module_of(pl_module, StudyModule), Reporter.of(trainer)
        if not trainer.is_global_zero:
            return
        tables = module.tables
        reporter.summarise(module.results)
        for name, rows in tables.items():
            reporter.table(name, rows, upload=name != "heads")
        if "phenomena" in tables:
            reporter.figure(
                "judgements", judgement_figure(tables["phenomena"], tables["breakdown"])
            )
            reporter.table("mistakes", mistakes(tables["pairs"]))
        if rows := tables.get("best_heads", []):
            reporter.figure("heads", heads_figure(rows))
            for _, words in telling_examples(rows, tables["head_arcs"])[:1]:
                reporter.drawing("head_arcs", head_svg(words))
        if rows := tables.get("interventions", []):
            reporter.figure("read_and_used", interventions_figure(rows))
        if rows := tables.get("silencing", []):
            reporter.figure("silencing", silencing_figure(rows))
