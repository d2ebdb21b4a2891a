"""The LightningCLI: every option, and the Trainer, module, data and callbacks made from them."""

import logging
import math
import re
import sys
import warnings
from pkgutil import resolve_name
from typing import Any

import torch
import yaml
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from callbacks.analysis import Analysis
from callbacks.checkpoints import Checkpoints
from callbacks.lens import LayerTables, Lens
from callbacks.progress import EpochLines, JobProgress, VanishingBar
from callbacks.provenance import source_of
from callbacks.reporter import Reporter, WandbOptions
from callbacks.sections import SECTIONS
from callbacks.stopping import StopBetweenBatches
from callbacks.study import JobCheckpoints, StudyResults
from datamodules import (
    AttentionDataModule,
    CausalDataModule,
    DictionaryDataModule,
    JudgeDataModule,
    LensDataModule,
    ParserDataModule,
    TaggerDataModule,
    TreebankDataModule,
)
from datamodules.embedded import RunsAModel
from lightning_modules import LensModule, ParserModule, TaggerModule, UDModule
from lightning_modules.schedules import limited
from lightning_modules.study import StudyModule
from udlens._util.devices import default_device
from udlens._util.errors import UdlensError, first_line, require_at_least
from udlens._util.lists import listed
from udlens.dictionaries.finding import anchored
from udlens.studies import STUDIES
from udlens_cli.training.idle import refuse_idle
from udlens_cli.training.launchers import place_processes
from udlens_cli.training.parsing import ArgumentParser, parse
from udlens_cli.training.request import TASKS, Request
from udlens_cli.training.rules import rules
from udlens_cli.training.spelling import as_list

log = logging.getLogger(__name__)

_TRAINER_DEFAULTS = {
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}
REFERENCE_WORDS = 20_000
#: A batch grows with the devices only while the run keeps this many steps.
FEWEST_STEPS = 600
_NOISE = (
    ".*does not have many workers",
    ".*LeafSpec",
    ".*overriding `LightningModule.optimizer_",
    ".*WeightAveraging callback with a model that overrides",
    ".*is smaller than the logging interval",
    ".*Found .* module.* in eval mode",
    ".*to use `Trainer\\(devices=1, num_nodes=1\\)`",
    ".*The ``compute`` method of metric WordMean",
    r"(?s).*from 'udlens\.\w+\.(\w+)' to 'udlens\.\w+\.\1'",  # two paths of one class
    ".*`lr_scheduler.step\\(\\)` before",  # float16 skips a first step whose gradients overflow
)


def _classes_of(task: str) -> tuple[type, type]:
    """Its LightningModule and its DataModule."""
    own: dict[str, tuple[type, type]] = {
        "tagger": (TaggerModule, TaggerDataModule),
        "parser": (ParserModule, ParserDataModule),
        "lens": (LensModule, LensDataModule),
    }
    data = {
        "pairs": JudgeDataModule,
        "contrasts": CausalDataModule,
        "samples": AttentionDataModule,
        "words": DictionaryDataModule,
    }
    return own.get(task) or (StudyModule, data[STUDIES[task].reads])


def _quieten_lightning() -> None:
    """Hide its tips, and the warnings about choices that udlens makes on purpose."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)


class UdlensCLI(LightningCLI):
    """With `build` off it only parses, which is how sweeps check their trials."""

    def __init__(self, request: Request, build: bool = True) -> None:
        _quieten_lightning()
        self.request, self.build = request, build
        self._sections = SECTIONS.get(request.task, {})
        module, data = _classes_of(request.task)
        super().__init__(
            module,
            data,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=1,
            parser_class=ArgumentParser,
            parser_kwargs={
                "prog": f"udlens {request.command}",
                "allow_abbrev": False,
                "description": f"The {request.task}'s options.",
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """A study's options under `--model` are the fields of its settings."""
        if self.request.has_weights:
            super().add_core_arguments_to_parser(parser)
            return
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in _TRAINER_DEFAULTS.items()})
        if settings := STUDIES[self.request.task].settings:
            parser.add_class_arguments(resolve_name(settings), "model")
        parser.add_lightning_class_args(self._datamodule_class, "data")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--task", choices=list(TASKS), default=self.request.task, help="Set by the recipe."
        )
        if self.request.has_weights:
            parser.add_argument(
                "--base_epochs",
                type=int,
                default=30,
                help="Epochs on a treebank of 20,000 words; "
                "a larger one gets fewer and a smaller one more. "
                "--trainer.max_epochs sets the number itself.",
            )
        parser.add_argument(
            "--scale_batch",
            type=bool,
            default=False,
            help="Give each device the batch that one alone would have, and raise the learning "
            "rate by the root of their number. Either option, if it is set, stays as set.",
        )
        parser.add_class_arguments(WandbOptions, "wandb")
        for name, callback in self._sections.items():
            parser.add_class_arguments(callback, name, instantiate=False)
            parser.add_argument(
                f"--{name}.enabled", type=bool, default=False, help="Set by a recipe or a fragment."
            )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parse(parser, self.request.arguments, self.request.files)
        if not 0 <= self.config.seed_everything < 2**32:
            raise UdlensError("--seed_everything must be from 0 to 4294967295")

    def instantiate_classes(self) -> None:
        # Parsing has validated it.
        dumped = self.parser.dump(self.config, skip_unset=False, skip_validation=True)
        self.settings = yaml.safe_load(dumped)
        self.request.check_unchanged(self.settings)
        require_at_least(1, base_epochs=self.config.get("base_epochs"))
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:  # jsonargparse wraps what a class given by path raises
            if isinstance(error.__cause__, UdlensError):
                raise error.__cause__ from None
            raise
        if not self.request.has_weights:
            self.config_init.model = StudyModule(self.request.task, self.config_init.get("model"))
            self.config_init.model.resumed = self.request.resumed
        self.model: UDModule = self.config_init.model
        self.datamodule: TreebankDataModule = self.config_init.data
        if isinstance(self.datamodule, RunsAModel) and self._accelerator != "cpu":
            self.datamodule.planned_device = default_device()
        if self.request.has_weights:
            self.model.initial = self.request.checkpoint
            self.datamodule.serve(self.model.needs(), training=self.request.trains)
        self.sections = {
            name: callback(**{k: v for k, v in self.settings[name].items() if k != "enabled"})
            for name, callback in self._sections.items()
            if self.settings[name]["enabled"]
        }
        if self.build:
            self.refuse_idle_options()
            self._build()

    def refuse_idle_options(self) -> None:
        """This may read the data. An idle analysis that is not refused is left out."""
        defaults = self.parser.get_defaults()
        dumped = yaml.safe_load(self.parser.dump(defaults, skip_validation=True))
        dumped["data"]["encoder_precision"] = "32"  # which every run's config has, if no other
        for option in refuse_idle(rules(self), self.request, self.settings, dumped):
            if option.startswith("trainer.") and option != "trainer.callbacks":
                self.config_init[option] = defaults[option]  # or a limit of 0 would skip a study
        for name in self.idle_sections():
            del self.sections[name]
            self.settings[name]["enabled"] = False

    def idle_sections(self) -> dict[str, str]:
        """Why each analysis that is switched on, and cannot be made, cannot."""
        return {
            name: why
            for name, section in self.sections.items()
            if isinstance(section, Analysis)
            and (why := section.why_idle(self.model, self.datamodule))
        }

    def _build(self) -> None:
        options = self._trainer_options()
        processes = place_processes(options)
        if self.request.trains:
            self._check_data()
            self._plan_training(options, processes)
        self.settings["data"] |= self.datamodule.locations()
        if named := self.settings.get("model", {}).get("dictionary"):
            self.settings["model"]["dictionary"] = [*map(anchored, listed(named))]
        self.reporter = Reporter(
            self.request.run_dir,
            self.settings,
            wandb=self.config_init.wandb,
            keep_open=True,
            parent=options["default_root_dir"],
        )
        self.trainer = self._make_trainer(options, processes)

    def _plan_training(self, options: dict[str, Any], processes: int) -> None:
        if options["max_epochs"] is None and options["max_steps"] == -1:
            scaled = scaled_epochs(self.config.base_epochs, self.datamodule.train_words)
            options["max_epochs"] = max(scaled, options["min_epochs"] or 0)
        if self.config.scale_batch and self.request.new_run and processes > 1:
            self._scale_batch(processes, options)
        if self._validates_across_epochs(options):
            options["check_val_every_n_epoch"] = None

    def _check_data(self) -> None:
        resumed, data = self.request.resumed, self.datamodule
        data.check_splits()
        if resumed and any(
            data.describe()[split] != resumed.record["data"][split] for split in ("train", "val")
        ):
            raise UdlensError(
                f"the train or dev data at {data.treebank.location} is not what this run began "
                "with; restore it, or start a new run with --init_from"
            )

    def vectors_key(self) -> str | None:
        """What tells the model's word vectors from any others. A lens's module gives its own."""
        source = None if isinstance(self.model, LensModule) else source_of(self.datamodule)
        return source.key() if source else None

    def _trainer_options(self) -> dict[str, Any]:
        options = dict(vars(self.config_init.trainer))
        if re.search("spawn|fork|notebook|fsdp|deepspeed", str(options["strategy"])):
            raise UdlensError("use --trainer.strategy ddp or auto")
        return options | {"accelerator": self._accelerator}

    @property
    def _accelerator(self) -> Any:
        """Apple's MPS lacks the float64 that trees need."""
        asked = self.config_init.trainer.accelerator
        return "cpu" if asked == "auto" and not torch.cuda.is_available() else asked

    def _scale_batch(self, processes: int, options: dict[str, Any]) -> None:
        """The run's settings get the numbers, so that it resumes alike on any other devices."""
        data, model = self.datamodule, self.model
        if self.settings["data"]["batch_words"] is not None:
            return
        epoch_words = data.epoch_words or data.train_words
        steps = (options["max_epochs"] or 0) * epoch_words // data.batch_words
        factor = max(1, min(processes, steps // FEWEST_STEPS))
        if options["max_steps"] > 0 and steps <= 0:  # which a larger batch makes no fewer
            factor = processes
        data.batch_words = self.settings["data"]["batch_words"] = factor * data.batch_words
        if not self.request.sets("model.learning_rate"):
            model.learning_rate *= math.sqrt(factor)
            model.hparams["learning_rate"] = model.learning_rate
            self.settings["model"]["learning_rate"] = model.learning_rate
        log.info(
            "%d devices share batches of %d words, at a learning rate of %.2g.",
            processes,
            data.batch_words,
            model.learning_rate,
        )

    def _make_trainer(self, options: dict[str, Any], processes: int) -> Trainer:
        has_weights = self.request.has_weights
        callbacks: list[Callback] = [
            self.reporter,
            *self.sections.values(),
            *as_list(options["callbacks"]),
            *(
                [EpochLines(), Checkpoints()]
                if has_weights
                else [JobCheckpoints(self.reporter), StudyResults()]
            ),
        ]
        if isinstance(self.model, LensModule) and not any(isinstance(c, Lens) for c in callbacks):
            callbacks.append(LayerTables())
        if processes > 1:
            callbacks.append(StopBetweenBatches())
        for callback in callbacks:
            if isinstance(callback, Analysis):
                callback.after_fit = False
        if not any(isinstance(callback, ProgressBar) for callback in callbacks):
            if not has_weights and options["enable_progress_bar"] is not False:
                callbacks.append(JobProgress())
                options["enable_progress_bar"] = False
            if options["enable_progress_bar"] is None:
                options["enable_progress_bar"] = sys.stdout.isatty()
            if options["enable_progress_bar"]:
                callbacks.append(VanishingBar())
        options["callbacks"] = callbacks
        try:
            return Trainer(**options)
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise UdlensError(
                f"the trainer's options do not work here: {first_line(error)}"
            ) from None

    def _validates_across_epochs(self, options: dict[str, Any]) -> bool:
        interval, limit = options["val_check_interval"], options["limit_train_batches"]
        if not isinstance(interval, int):
            return False
        limit = options["overfit_batches"] or (1.0 if limit is None else limit)
        return interval > limited(len(self.datamodule.training_shards()), limit)


def scaled_epochs(base: int, words: int) -> int:
    return max(1, round(base * min(2.5, max(0.2, (REFERENCE_WORDS / words) ** 0.4))))
