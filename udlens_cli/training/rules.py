"""When each option is idle: when the run would be the same whatever its value."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

from lightning.pytorch.callbacks import EarlyStopping, WeightAveraging
from lightning.pytorch.loggers import WandbLogger

from callbacks.provenance import source_of
from datamodules import TreebankDataModule
from lightning_modules import ParserModule
from udlens.embeddings.lookup import transformer_of
from udlens.runtime.spec import ReadingSpec
from udlens.studies import STUDIES
from udlens.treebank import Treebank
from udlens.treebank.download import names_release
from udlens.treebank.generated import PREFIX
from udlens_cli.training.spelling import as_list

if TYPE_CHECKING:
    from udlens_cli.training.lightning_cli import UdlensCLI

_OF_TRAINING = """
    fast_dev_run max_epochs min_epochs max_steps min_steps max_time limit_train_batches
    overfit_batches val_check_interval check_val_every_n_epoch num_sanity_val_steps
    log_every_n_steps enable_model_summary accumulate_grad_batches gradient_clip_val
    gradient_clip_algorithm detect_anomaly sync_batchnorm reload_dataloaders_every_n_epochs
"""
_OF_THE_ENCODER = " ".join(
    option.name for option in fields(ReadingSpec) if option.name != "pooling"
)


@dataclass
class Rule:
    """Some options of a section are idle if `holds`, which is asked only once one is given."""

    section: str
    names: str
    why: str
    holds: Callable[[], object] = lambda: True
    #: An option that makes them idle, and that overrides them if it is typed after them.
    switch: str | None = None

    @property
    def options(self) -> list[str]:
        return [f"{self.section}.{name}".removeprefix(".") for name in self.names.split()]


def rules(cli: "UdlensCLI") -> Iterator[Rule]:
    """A rule may name options that the task lacks. Of several that hold, the first is cited."""
    yield from _of_the_trainer(cli)
    yield from _of_the_treebank(cli)
    yield from _of_the_encoder(cli)
    yield from _of_the_parser(cli)
    yield from _of_sections(cli)
    yield from _of_studies(cli)


def _of_the_trainer(cli: "UdlensCLI") -> Iterator[Rule]:
    own, request = cli.config_init.trainer, cli.request
    callbacks = as_list(own.callbacks)

    def for_training(section: str, names: str, why: str, holds: object = True) -> Rule:
        return Rule(section, names, why, lambda: holds and not request.trains)

    who = f"udlens {request.command}" if request.has_weights else f"the task {request.task}"
    idle = f"{who} trains nothing"
    yield for_training("trainer", _OF_TRAINING, idle)
    yield for_training("", "base_epochs scale_batch", idle)
    yield for_training("data", "batch_words epoch_words sampling_temperature", idle)
    yield for_training("anneal", " ".join(cli.settings.get("anneal", ())), idle)
    yield for_training(
        "trainer",
        "callbacks",
        f"{idle}, and one of these is for training",
        any(isinstance(callback, EarlyStopping | WeightAveraging) for callback in callbacks),
    )
    yield for_training(
        "trainer",
        "precision",
        f"{idle}, scores are worked out in float32, and a model runs in --data.encoder_precision",
        str(own.precision) not in ("32", "32-true"),
    )
    sample = "--data.max_pairs or --model.max_pairs takes a sample"
    if isinstance(cli.datamodule, TreebankDataModule):
        sample = "--data.max_dev_words and --data.max_test_words take samples"
    whole = f"final figures cover all that is read, and {sample}"
    yield for_training("trainer", "limit_val_batches", whole)
    yield Rule("trainer", "limit_test_batches limit_predict_batches", whole)
    yield Rule("trainer", "barebones", "a run needs its logger for its folder")
    yield Rule("trainer", "model_registry", "checkpoints go in the run folder")
    yield Rule("trainer", "use_distributed_sampler", "udlens shards its own data")
    yield Rule(
        "trainer",
        "enable_checkpointing",
        "a run that trains always keeps its checkpoints, and no other has any",
        lambda: own.enable_checkpointing != request.trains,
    )
    yield Rule(
        "trainer",
        "default_root_dir",
        "it says where a new folder is made, and this run's folder is named already",
        lambda: request.run_dir and own.logger is not True,
    )
    yield Rule(
        "trainer",
        "gradient_clip_algorithm",
        "--trainer.gradient_clip_val is not set",
        lambda: not own.gradient_clip_val,
    )
    yield Rule(
        "trainer",
        "log_every_n_steps",
        "udlens logs at each validation, which --trainer.val_check_interval sets, and no callback "
        "of yours logs in between",
        lambda: not callbacks,
    )
    has_length = own.max_epochs is not None or own.max_steps != -1
    may_stop = callbacks or own.max_time or "anneal" in cli.sections
    never = "neither --trainer.max_time nor a callback can end this run early"
    yield Rule("trainer", "min_steps", never, lambda: not may_stop)
    yield Rule("trainer", "min_epochs", never, lambda: has_length and not may_stop)
    lower = "the run's maximum is lower"
    yield Rule("trainer", "min_steps", lower, lambda: 0 <= own.max_steps < own.min_steps)
    yield Rule("trainer", "min_epochs", lower, lambda: 0 < (own.max_epochs or 0) < own.min_epochs)
    yield Rule(
        "",
        "base_epochs",
        "--trainer.max_epochs or --trainer.max_steps sets this run's length",
        lambda: has_length,
        switch="trainer.max_epochs",
    )
    yield Rule(
        "",
        "scale_batch",
        "the batch is set already, by --data.batch_words or by the run that is resumed",
        lambda: request.resuming or cli.settings["data"]["batch_words"],
    )
    yield Rule(
        "wandb",
        "project entity group name tags mode",
        "the WandbLogger of --trainer.logger starts the W&B run",
        lambda: any(isinstance(logger, WandbLogger) for logger in as_list(own.logger)),
    )


def _of_the_treebank(cli: "UdlensCLI") -> Iterator[Rule]:
    data: Any = cli.datamodule

    yield Rule(
        "data",
        "max_words",
        "it is for pairs that are mined, and these come from files",
        lambda: cli.settings["data"].get("pairs"),
    )
    yield Rule(
        "data",
        "release base_url split_seed skip_faulty",
        "it is for a treebank, and these pairs come from files",
        lambda: not cli.settings["data"]["treebank"],
    )
    yield Rule(
        "data",
        "release base_url",
        "it is for a treebank that is downloaded by its name, such as Tamil-TTB",
        lambda: not names_release([part.location for part in data.parts]),
    )
    yield Rule(
        "data",
        "split_seed",
        "the treebank has a dev of its own, so none is held out",
        lambda: not any(map(_was_divided, data.parts)),
    )
    yield Rule(
        "data", "sampling_temperature", "there is only one treebank", lambda: len(data.parts) == 1
    )
    yield Rule(
        "data",
        "max_test_words",
        "test is not scored",
        lambda: cli.request.command == "validate" or not cli.request.has_weights,
    )


def _was_divided(part: Treebank) -> bool:
    files = [{sentence.source for sentence in split} for split in (part.train, part.dev)]
    return not part.location.startswith(PREFIX) and bool(part.lone or files[0] & files[1])


def _of_the_encoder(cli: "UdlensCLI") -> Iterator[Rule]:
    def no_transformer() -> bool:
        """A source of the user's own may have a use for a transformer's options."""
        source = source_of(cli.datamodule)
        inner = getattr(source, "inner", source)
        return bool(
            source and not transformer_of(source) and inner.__module__.startswith("udlens.")
        )

    def marks_language() -> bool:
        source = source_of(cli.datamodule)
        inner = transformer_of(source) if source else None
        return bool(inner and "language" in inner.transformer.faults)

    yield Rule(
        "data",
        f"embeddings layer bands pooling {_OF_THE_ENCODER}",
        "this bottleneck reads no word vectors",
        lambda: isinstance(cli.model, ParserModule) and not cli.model.needs().vectors,
    )
    yield Rule("data", _OF_THE_ENCODER, "these embeddings are no transformer's", no_transformer)
    yield Rule(
        "data",
        "language",
        "this model is not told the language of its text",
        lambda: not marks_language(),
    )
    yield Rule(
        "model",
        "encoder_learning_rate",
        "the encoder is frozen, unless you add --model.finetune true",
        lambda: not cli.settings["model"]["finetune"],
    )


def _of_the_parser(cli: "UdlensCLI") -> Iterator[Rule]:
    if isinstance(cli.model, ParserModule):
        cli.model.options_checked = True
        for name, why in cli.model.idle_options("anneal" in cli.sections).items():
            yield Rule("model", name, why)
        unbanded = not cli.settings["data"]["bands"]
        yield Rule("model", "mix_bands", "--data.bands is not set", lambda: unbanded)


def _of_studies(cli: "UdlensCLI") -> Iterator[Rule]:
    data, model = cli.settings["data"], cli.settings.get("model", {})
    entry = STUDIES.get(cli.request.task)
    batched = cli.request.has_weights
    yield Rule("data", "num_workers", "a study has no batches to prepare", lambda: not batched)
    of_features = cli.request.task == "dictionary"
    yield Rule("data", "control", "a dictionary has controls of its own", lambda: of_features)
    elsewhere = of_features and data["stream"] != model["dictionary_site"]
    yield Rule("data", "stream", "a dictionary has its --dictionary_site", lambda: elsewhere)
    yield Rule(
        "data",
        "sample_seed",
        "all pairs are judged, unless you add --data.max_pairs",
        lambda: not data["max_pairs"],
    )
    yield Rule(
        "model",
        "silenced stream ranking_words",
        "units are ranked on a treebank, so add --data.treebank to these pairs",
        lambda: not data["treebank"],
    )
    yield Rule(
        "data",
        "treebank",
        "beside files of pairs it only ranks units, and --model.silenced is empty",
        lambda: data.get("pairs") and "silenced" in model and not model["silenced"],
    )
    yield Rule(
        "data",
        "treebank",
        "beside files of pairs it only describes heads and neurons, and --model.levels has neither",
        lambda: data.get("pairs") and {*(model.get("levels") or ())} == {"edges"},
    )
    yield Rule(
        "model",
        "probe_words",
        "the channel's probes read a treebank, so add --data.treebank to these pairs",
        lambda: not data["treebank"],
    )
    yield Rule(
        "data",
        "treebank",
        "beside files of pairs it is only for the channel's probes, and --model.targets is empty",
        lambda: data.get("pairs") and model.get("targets") == [],
    )
    for options, why, holds, switch in entry.idle if entry else ():
        section = switch.partition(".")[0]
        yield Rule(section, options, why, partial(holds, cli.settings[section]), switch)


def _of_sections(cli: "UdlensCLI") -> Iterator[Rule]:
    for name, own in cli.settings.items():
        if isinstance(own, dict) and own.get("enabled") is False:
            why = f"{name} is off, unless you add --{name}.enabled true"
            yield Rule(name, " ".join(own), why, switch=f"{name}.enabled")
    for name, why in cli.idle_sections().items():
        yield Rule(name, " ".join(cli.settings[name]), why)
    yield Rule("model", "rank", "the tree is no target", lambda: "las" not in cli.model.score_names)
    yield Rule(
        "plane",
        "train_words tighten",
        "the treebank has no train",
        lambda: not cli.datamodule.treebank.train,
    )
