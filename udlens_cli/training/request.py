"""What a `fit`, `validate` or `test` command asks for, worked out before Lightning parses it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udlens._util.errors import UdlensError
from udlens._util.stored_names import check_stored_names, names_in
from udlens.storage.migrations.configs import migrate_config
from udlens.storage.runs import RunFolder, flatten, read_yaml
from udlens.studies import STUDIES
from udlens_cli import recipes
from udlens_cli.main import Parser, divided, option_names
from udlens_cli.training.idle import decline, is_shipped, is_stored

if TYPE_CHECKING:
    from udlens.storage.checkpoint import Checkpoint

TASKS = ("tagger", "parser", *STUDIES)
_STREAMS = ("residual", "feed_forward", "attention")
_INHERITED = ("task", "seed_everything", "base_epochs", "model", "data")
_FIXED_IN_SCORING = ("model.", "data.split_seed")
_FIXED_ON_RESUME = ("model.", "data.", "anneal.", "seed_everything")
_FREE_ON_RESUME = {
    f"data.{name}"
    for name in "treebank release embeddings base_url num_workers encoder_device_map".split()
}
#: A study compares the pairs, the model and the dictionary themselves.
_FREE_IN_A_STUDY = {*_FREE_ON_RESUME, "data.pairs", "data.encoder_precision", "model.dictionary"}


def _parser(command: str) -> Parser:
    parser = Parser(
        command,
        epilog=f"recipes:   {', '.join(recipes.names(recipes.RECIPES))}\n"
        f"fragments: {', '.join(recipes.names(recipes.FRAGMENTS))}\n\n"
        "Options such as --data.treebank, --model.beta and --trainer.devices beat every config.\n"
        f"To list them all: udlens {command} --config RECIPE --help",
    )
    parser.add_argument(
        "-c",
        "--config",
        action="append",
        default=[],
        help="a recipe, fragment or YAML file; later ones win",
    )
    parser.add_run_dir()
    if command == "fit":
        parser.add_argument(
            "--ckpt_path", help="a last.ckpt to resume, with its run's own settings"
        )
        parser.add_argument(
            "--init_from", metavar="MODEL", help="start a new run from another's weights"
        )
    else:
        parser.add_argument("--ckpt_path", help="the checkpoint or run folder to score")
        parser.add_argument(
            "--rate",
            type=float,
            metavar="NATS",
            help="the nats a word at which a vib-curve model is scored (default: its highest)",
        )
    return parser


@dataclass
class Request:
    command: str
    task: str
    #: For the Lightning CLI: the checkpoint's settings, then the configs, then the options.
    arguments: list[str]
    run_dir: Path | None
    checkpoint: "Checkpoint | None"
    resuming: bool
    rate: float | None = None
    #: The configs that are files.
    files: list[Path] = field(default_factory=list)
    #: The dotted paths in those and in the options, which a checkpoint may therefore name too.
    named: list[str] = field(default_factory=list)
    #: What followed `udlens` on the command line.
    typed: list[str] = field(default_factory=list)

    @property
    def has_weights(self) -> bool:
        """Whether the task has a module of its own, and checkpoints. Most studies have neither."""
        return self.task not in STUDIES or STUDIES[self.task].study is None

    @property
    def trains(self) -> bool:
        return self.has_weights and self.command == "fit"

    @property
    def resumed(self) -> "Checkpoint | None":
        return self.checkpoint if self.resuming else None

    @property
    def new_run(self) -> bool:
        return self.command == "fit" and not self.resuming

    @classmethod
    def parse(cls, command: str, arguments: list[str]) -> "Request":
        parser = _parser(command)
        asks_help = [a for a in arguments if a in ("-h", "--help")]
        known, options = parser.parse_known_args([a for a in arguments if a not in asks_help])
        init_from = getattr(known, "init_from", None)
        if asks_help and not (known.config or known.ckpt_path):
            parser.parse_args(["--help"])
        if known.ckpt_path and init_from:
            raise UdlensError(
                "--ckpt_path resumes a run and --init_from starts a new one; give only one"
            )
        if command != "fit" and not (known.ckpt_path or asks_help):
            raise UdlensError(
                f"udlens {command} needs --ckpt_path, such as --ckpt_path DIR/best.ckpt"
            )
        files = [recipes.find_config(name) for name in known.config]
        tasks = {str(task) for file in files if (task := read_yaml(file).get("task"))}
        resuming = command == "fit" and bool(known.ckpt_path)
        values = [o.partition("=")[2] if o.startswith("--") else o for o in options]
        named = list(names_in([*values, *map(read_yaml, files)]))
        checkpoint = _read(known.ckpt_path or init_from, resuming, named)
        configs = [_config(file) for file in files]
        if checkpoint:
            tasks.add(checkpoint.task)
            inherited = _inherited(checkpoint.record["config"], command, resuming)
            check_stored_names(_with_classes(inherited), checkpoint.path, named)
            configs.insert(0, json.dumps(inherited))
            options = [*_as_trained(checkpoint, files), *options]
        if len(tasks) > 1:
            raise UdlensError(
                "these configs and checkpoints are for different tasks "
                f"({' and '.join(sorted(tasks))}); use those of one"
            )
        if tasks - set(TASKS) or not tasks:
            raise UdlensError(
                f"give --config with a recipe ({', '.join(recipes.names(recipes.RECIPES))}), "
                f"or with a file that sets task: {' or task: '.join(TASKS)}"
            )
        if tasks == {"lens"} and not checkpoint and (study := _instead_of_probes(files, options)):
            tasks, (configs, options) = {study}, _without_probes(files, options, study)
        run_dir = known.run_dir or (checkpoint.path.parent if checkpoint and resuming else None)
        arguments = [f"--config={config}" for config in configs] + options + asks_help
        rate = getattr(known, "rate", None)
        if checkpoint and rate is not None:
            from udlens.bottleneck.rates import RateTable, check_rate

            check_rate(RateTable.read(checkpoint.record), rate)
        run_dir = run_dir and run_dir.expanduser()
        if command == "fit" and run_dir and not checkpoint and not asks_help:
            # A stopped study goes on. Nothing is inherited, so that any change shows.
            folder = RunFolder(run_dir)
            if folder.is_stopped_study and folder.info["task"] in tasks:
                checkpoint, resuming = _read(str(folder.last), True, named), True
        return cls(
            command, tasks.pop(), arguments, run_dir, checkpoint, resuming, rate, files, named
        )

    def sets(self, option: str) -> bool:
        """Whether the command, a config or a checkpoint gives an option, even at its default."""
        for argument in self.arguments:
            flag, _, value = argument.partition("=")
            if flag == "--config":
                config = json.loads(value) if value.startswith("{") else read_yaml(Path(value))
                if option in flatten(config):
                    return True
            elif flag in (f"--{option}", f"--{option.partition('.')[0]}"):
                return True
        return False

    def check_unchanged(self, config: dict[str, Any]) -> None:
        """Refuse an option that the checkpoint's weights or optimiser would silently overrule."""
        if self.checkpoint is None or self.new_run:
            return
        fixed = _FIXED_ON_RESUME if self.resuming else _FIXED_IN_SCORING
        asked, free = flatten(config), _FREE_ON_RESUME if self.has_weights else _FREE_IN_A_STUDY
        cure = "leave it out, or start a new run from these weights with udlens fit --init_from"
        if not self.has_weights:
            cure = "keep it to go on, or start a new run in another --run_dir"
        for key, value in flatten(self.checkpoint.record["config"]).items():
            same = _spelled(key, asked.get(key)) == _spelled(key, value)
            if key.startswith(fixed) and key not in free and not same:
                raise UdlensError(
                    f"--{key} is {value} in {self.checkpoint.path} and cannot become "
                    f"{asked.get(key)}; {cure}"
                )


def _given(key: str, files: list[Path], options: list[str]) -> object:
    parser = Parser("fit")
    parser.add_argument(f"--{key}", dest="value")
    configured = [own for file in files if (own := flatten(read_yaml(file)).get(key))]
    return parser.parse_known_args(options)[0].value or next(reversed(configured), None)


def _instead_of_probes(files: list[Path], options: list[str]) -> str | None:
    """The study that a lens's options turn it into, if any."""
    if (stream := _given("data.stream", files, options)) not in (None, *_STREAMS):
        raise UdlensError(f"there is no --data.stream {stream!r}; give {' or '.join(_STREAMS)}")
    if _given("model.dictionary", files, options) not in (None, "null"):
        return "dictionary"
    return "attention" if stream == "attention" else None


def _without_probes(
    files: list[Path], options: list[str], study: str
) -> tuple[list[str], list[str]]:
    """A lens's configs and options for a study that trains nothing."""
    configs, why = [], f"no probes are trained for the task {study}"
    sections = ("lens", "base_epochs", *([] if STUDIES[study].settings else ["model"]))
    for file in files:
        config = read_yaml(file)
        unused = flatten({key: config.pop(key) for key in sections if key in config})
        if unused and not is_shipped(file):
            decline(next(iter(unused)), why, is_stored(file))
        configs.append(json.dumps({k: v for k, v in config.items() if k != "task"}))
    if study == "dictionary" and _given("data.stream", files, options) == "feed_forward":
        configs.insert(0, json.dumps({"model": {"dictionary_site": "feed_forward"}}))
    typed, kept = divided(options, tuple(f"--{section}" for section in sections))
    if typed:
        decline(option_names(typed)[0], why)
    return configs, kept


def _spelled(key: str, value: Any) -> Any:
    """A class may be named by any module that has it."""
    return value.rpartition(".")[2] if key.endswith("class_path") and value else value


def _config(file: Path) -> str:
    """What the Lightning CLI gets for a file: its name, or its content if that was migrated."""
    stored = read_yaml(file)
    migrated = migrate_config(stored)
    return str(file) if migrated == stored else json.dumps(migrated)


def _as_trained(checkpoint: "Checkpoint", files: list[Path]) -> list[str]:
    """Options that take back what the recipes choose for new weights only."""
    record = flatten(checkpoint.record)
    trained = {
        "model.bottleneck.init_args.gated": record.get("bottleneck.init_args.gated", False),
        "data.as_written": record.get("config.data.as_written"),
    }
    chosen = {key for f in files if f.parent == recipes.RECIPES for key in flatten(read_yaml(f))}
    return [f"--{key}={json.dumps(value)}" for key, value in trained.items() if key in chosen]


def _read(model: str | None, resuming: bool, named: list[str]) -> "Checkpoint | None":
    if not model:
        return None
    from udlens.storage.checkpoint import read_checkpoint

    path = Path(model).expanduser()
    path = RunFolder(path).last if resuming and path.is_dir() else path
    if resuming and not path.exists() and RunFolder(path.parent).finished:
        raise UdlensError(
            f"the run in {path.parent} has finished, and has no {path.name} to go on from"
        )
    checkpoint = read_checkpoint(path, named, resuming)
    if resuming and not checkpoint.resumable:
        raise UdlensError(
            f"{model} holds weights only; resume from last.ckpt, or start a new run from it with "
            "--init_from"
        )
    return checkpoint


def _with_classes(config: dict[str, Any]) -> list[Any]:
    """Its parts that may name a class. The options of the others are words, labels and paths."""
    plain = ("data", "wandb", "pdi")
    return [own for key, own in config.items() if key not in plain or not isinstance(own, dict)]


def _inherited(saved: dict[str, Any], command: str, resuming: bool) -> dict[str, Any]:
    """The part of a checkpoint's settings that a command starts from."""
    if resuming:
        return saved
    config = {key: value for key, value in saved.items() if key in _INHERITED}
    config["wandb"] = {key: saved.get("wandb", {}).get(key) for key in ("project", "entity")}
    if command == "fit":
        config["trainer"] = {"gradient_clip_val": saved.get("trainer", {}).get("gradient_clip_val")}
    return config
