"""The LightningCLI: every option, and the Trainer, module, data and callbacks made from them."""

import difflib
import logging
import re
import sys
import warnings
from typing import Any, Literal, NoReturn

import torch
import yaml
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments import SLURMEnvironment
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar, WeightAveraging
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from callbacks.checkpoints import Checkpoints
from callbacks.reporter import Reporter, WandbOptions
from callbacks.sections import SECTIONS
from datamodules import ParserDataModule, TaggerDataModule
from lightning_modules import ParserModule, TaggerModule
from udlens.errors import UdlensError, first_line, require_at_least
from udlens_cli.training.request import Request

_CLASSES: dict[str, Any] = {
    "tagger": (TaggerModule, TaggerDataModule),
    "parser": (ParserModule, ParserDataModule),
}
_TRAINER_DEFAULTS = {
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}
REFERENCE_WORDS = 20_000
_NOISE = (
    ".*does not have many workers",
    ".*LeafSpec",
    ".*WeightAveraging callback with a model that overrides",
    ".*It is recommended to use `self.log",
    ".*to use `Trainer\\(devices=1, num_nodes=1\\)`",
    ".*The ``compute`` method of metric WordMean",
)


def quieten_lightning() -> None:
    """Hide its tips, and the warnings about choices that udlens makes on purpose."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)


class _ArgumentParser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        unknown = re.search(r"[Uu]nrecognized arguments: (?:--)?([^\s=]+)", message)
        if unknown:
            close = difflib.get_close_matches(unknown[1], [a.dest for a in self._actions], 1)
            cure = f"did you mean --{close[0]}?" if close else "add --help to list the options"
            raise UdlensError(f"unknown option {unknown[1]}; {cure}")
        if "data.treebank" in message and "required" in message:
            raise UdlensError(
                "give --data.treebank: a folder, a CoNLL-U file, or a UD name such as Tamil-TTB"
            )
        raise UdlensError(" ".join(message.split())[:400] + "; add --help to list the options")


class UdlensCLI(LightningCLI):
    """With `build` off it only parses, which is how sweeps check their trials."""

    def __init__(self, request: Request, build: bool = True) -> None:
        self.request, self.build = request, build
        module, data = _CLASSES[request.task]
        super().__init__(
            module,
            data,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=1,
            parser_class=_ArgumentParser,
            parser_kwargs={
                "prog": f"udlens {request.command}",
                "allow_abbrev": False,
                "description": f"The {request.task}'s options.",
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--task",
            type=Literal["tagger", "parser"],
            default=self.request.task,
            help="Set by the recipe.",
        )
        parser.add_argument(
            "--base_epochs",
            type=int,
            default=30,
            help="Epochs on a treebank of 20,000 words; "
            "a larger one gets fewer and a smaller one more. "
            "--trainer.max_epochs sets the number itself.",
        )
        parser.add_class_arguments(WandbOptions, "wandb")
        for name, callback in SECTIONS[self.request.task].items():
            parser.add_class_arguments(callback, name, instantiate=False)
            parser.add_argument(
                f"--{name}.enabled", type=bool, default=False, help="Set by a recipe or a fragment."
            )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args([_from_sweep(parser, a) for a in self.request.arguments])
        if not 0 <= self.config.seed_everything < 2**32:
            raise UdlensError("--seed_everything must be from 0 to 4294967295")

    def instantiate_classes(self) -> None:
        self.settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        self.request.check_unchanged(self.settings)
        require_at_least(1, base_epochs=self.config.base_epochs)
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:  # jsonargparse wraps what a class given by path raises
            if isinstance(error.__cause__, UdlensError):
                raise error.__cause__ from None
            raise
        self.model: Any = self.config_init.model
        self.datamodule: Any = self.config_init.data
        for name in SECTIONS[self.request.task]:
            given = {
                a.partition("=")[0] for a in self.request.arguments if a.startswith(f"--{name}.")
            }
            if given and not self.settings[name]["enabled"] and f"--{name}.enabled" not in given:
                raise UdlensError(
                    f"{min(given)} has no effect, because {name} is off; add --{name}.enabled true"
                )
        self.sections = [
            callback(**{k: v for k, v in self.settings[name].items() if k != "enabled"})
            for name, callback in SECTIONS[self.request.task].items()
            if self.settings[name]["enabled"]
        ]
        if self.build:
            self._prepare_data()
            self.reporter = Reporter(
                self.request.run_dir, self.settings, wandb=self.config_init.wandb
            )
            self.trainer = self._make_trainer()

    def _prepare_data(self) -> None:
        request, data = self.request, self.datamodule
        if request.checkpoint:
            self.model.initial = request.checkpoint
            data.adopt(request.checkpoint, training=request.command == "fit")
        if request.command == "fit":
            data.check_splits()
        if (
            request.checkpoint
            and request.resuming
            and any(
                data.describe()[s] != request.checkpoint.record["data"][s] for s in ("train", "val")
            )
        ):
            raise UdlensError(
                f"the train or dev data at {data.treebank.location} is not what this run began "
                "with; "
                "restore it, or start a new run with --init_from"
            )
        self.settings["data"] |= data.locations()

    def _make_trainer(self) -> Trainer:
        options = dict(vars(self.config_init.trainer))
        if (
            str(options["precision"]).endswith("-true")
            and options["precision"] != "32-true"
            or options["precision"] in (64, "64")
        ):
            raise UdlensError(
                "weights are kept in float32; use --trainer.precision 32-true, bf16-mixed or "
                "16-mixed"
            )
        if (
            re.search("spawn|fork|notebook|fsdp|deepspeed", str(options["strategy"]))
            or options["use_distributed_sampler"]
        ):
            raise UdlensError(
                "use --trainer.strategy ddp or auto, and leave use_distributed_sampler off: "
                "udlens shards the data itself"
            )
        if options["accelerator"] == "auto" and not torch.cuda.is_available():
            options["accelerator"] = (
                "cpu"  # Apple's MPS lacks the float64 that trees and metrics need
            )
        if options["plugins"] is None and SLURMEnvironment.detect():
            # last.ckpt is the way back in.
            options["plugins"] = [SLURMEnvironment(auto_requeue=False)]
        if (
            options["max_epochs"] is None
            and options["max_steps"] == -1
            and self.request.command == "fit"
        ):
            options["max_epochs"] = scaled_epochs(
                self.config.base_epochs, self.datamodule.train_words
            )
        own = options["callbacks"] or []
        callbacks: list[Callback] = [
            *(own if isinstance(own, list) else [own]),
            self.reporter,
            *self.sections,
            Checkpoints(),
        ]
        for callback in callbacks:
            if isinstance(callback, WeightAveraging):  # it would round our index buffers off
                callback._use_buffers = False
        if not any(isinstance(callback, ProgressBar) for callback in callbacks):
            if options["enable_progress_bar"] is None:
                options["enable_progress_bar"] = sys.stdout.isatty()
            if options["enable_progress_bar"]:
                callbacks.append(_VanishingBar())
        options["callbacks"] = callbacks
        try:
            return Trainer(**options)
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise UdlensError(
                f"the trainer's options do not work here: {first_line(error)}"
            ) from None


class _VanishingBar(TQDMProgressBar):
    """Shows progress within an epoch, and then makes way for the reporter's line."""

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        self.train_progress_bar = self.init_train_tqdm()
        self.train_progress_bar.leave = False
        super().on_train_epoch_start(trainer)
        self.train_progress_bar.set_description(f"Epoch {trainer.current_epoch + 1}")

    def on_train_start(self, *_: Any) -> None:
        pass

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)
        if trainer.is_last_batch:
            self.train_progress_bar.close()

    def on_train_end(self, *_: Any) -> None:
        pass


def scaled_epochs(base: int, words: int) -> int:
    return max(1, round(base * min(2.5, max(0.2, (REFERENCE_WORDS / words) ** 0.4))))


def _from_sweep(parser: LightningArgumentParser, argument: str) -> str:
    """Read `--key=value` as W&B's agent writes it: `None` for null, and `128.0` for 128."""
    key, _, value = argument.partition("=")
    if not key.startswith("--"):
        return argument
    if value == "None":
        return f"{key}=null"
    hint = next(
        (str(getattr(a, "_typehint", "")) for a in parser._actions if key in a.option_strings), ""
    )
    if re.fullmatch(r"-?[0-9]+\.0", value) and "float" not in hint and "'str'" not in hint:
        return f"{key}={value.removesuffix('.0')}"
    return argument
