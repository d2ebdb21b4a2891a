"""`udlens series`: a lens and minimal pairs for each of a model's checkpoints."""

import json
import shutil
from dataclasses import asdict
from hashlib import sha256
from typing import Any

from udlens._util.files import activations_dir
from udlens._util.lists import listed
from udlens._util.version import FORMAT_VERSION
from udlens.embeddings.source import short_hash
from udlens.results import Run
from udlens.results.across import MADE_FROM, Step, series_pair_rows, series_rows
from udlens.runtime.hub import ModelFiles
from udlens.runtime.spec import ReadingSpec
from udlens_cli.batches import Batch
from udlens_cli.main import Parser, divided
from udlens_cli.steps import DistinctWeights, checkpoints
from udlens_cli.training.commands import refuse_shadowing
from udlens_cli.training.request import Request

#: The options that the pairs share with the probes. Others are for the probes alone.
_SHARED = (
    "--wandb.", "--trainer.accelerator", "--trainer.devices", "--data.encoder_", "--data.layers",
)  # fmt: skip
#: Mined pairs share these too.
_OF_THE_TREEBANK = ("--data.release", "--data.base_url", "--data.skip_faulty")
#: These are for the pairs alone.
_OF_THE_PAIRS = (
    "--model.by", "--model.chat_template", "--model.no_start_token", "--data.phenomena",
    "--data.min_distance", "--data.min_attractors",
)  # fmt: skip
_HELP = """\
Other options, such as --model.targets or --trainer.devices, are those of udlens fit --config lens.
The same command with the same --run_dir goes on after a stop, and takes in checkpoints and
data that are new or have changed."""


def _hash_of(command: list[str], model: str) -> str:
    """Of a command's options and its data's content, but not its model. Mistakes show here."""
    from udlens.runtime.transformer import Transformer
    from udlens_cli.training.lightning_cli import UdlensCLI

    cli = UdlensCLI(Request.parse("fit", [*command[1:], f"--data.embeddings={model}"]), build=False)
    cli.refuse_idle_options()
    data: Any = cli.datamodule
    opened = Transformer(ModelFiles.find(model), ReadingSpec(**asdict(data.spec)))
    read = {
        "embeddings": None,
        "encoder_precision": opened.bound_for(data.planned_device).precision,
    }
    settings = cli.settings | {"data": cli.settings["data"] | read}
    return short_hash([FORMAT_VERSION, settings, cli.datamodule.fingerprints()])


def series(arguments: list[str]) -> None:
    parser = Parser("series", _HELP)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder of checkpoint-N folders, or a hub model's name")
    add(
        "--revisions",
        nargs="+",
        default=[],
        metavar="NAME",
        help="a hub model's revisions, or the folders to read (default: all), such as "
        "step1000 or main=9000",
    )
    add("--data.treebank", dest="treebank", metavar="TREEBANK", help="to train the probes on")
    add("--pairs", nargs="*", metavar="FILE", help="minimal pairs; alone: mine the treebank's")
    add("--max_pairs", type=int, metavar="N", help="a sample of each phenomenon (default: all)")
    parser.add_run_dir()
    known, options = parser.parse_known_args(arguments)
    if arguments[0] != known.model:
        parser.error("give MODEL before the options")
    if not (known.treebank or known.pairs):
        parser.error("give --data.treebank for probes, --pairs FILE for minimal pairs, or both")
    if known.max_pairs is not None and known.pairs is None:
        parser.error("--max_pairs would have no effect without --pairs")
    if own := [o for o in options if o.startswith(("--data.embeddings", "--ckpt_path"))]:
        parser.error(f"MODEL gives the checkpoints, so leave {own[0]} out")
    if "attention" in (option.rpartition("=")[2] for option in options):
        parser.error("a series is of probes and pairs, and not of attention heads")
    if any(option.startswith("--model.dictionary") for option in options):
        parser.error("a dictionary is for one model, and so for no series of checkpoints")
    steps = checkpoints(known.model, listed(known.revisions))
    from udlens.figures.grids import series_figure, series_pairs_figure

    treebank = f"--data.treebank={known.treebank}"
    probing = options if known.pairs is None else divided(options, _OF_THE_PAIRS)[1]
    commands = {"probes": ["fit", "--config=lens", treebank, *probing]} if known.treebank else {}
    if known.pairs is not None:
        pairs = f"--data.pairs={json.dumps(known.pairs)}" if known.pairs else treebank
        sample = f"--data.max_pairs={json.dumps(known.max_pairs)}"
        shared = _SHARED + _OF_THE_TREEBANK + _OF_THE_PAIRS
        given = divided(options, shared)[0] if known.treebank else options
        commands["pairs"] = ["fit", "--config=judge", pairs, sample, "--data.layers=all", *given]
    asked = {"model": known.model, "options": dict(commands)}
    if known.treebank and known.pairs:
        commands["pairs"] = divided(commands["pairs"], _OF_THE_TREEBANK)[1]
    refuse_shadowing()
    inputs = {kind: _hash_of(own, [*steps.values()][0]) for kind, own in commands.items()}
    models, distinct = {step: ModelFiles.find(at) for step, at in steps.items()}, DistinctWeights()
    for step, files in models.items():
        distinct.check(step, files)
    made_from = {
        (step, kind): short_hash([step, files.version, inputs[kind]])
        for step, files in models.items()
        for kind in commands
    }
    with Batch.at(known.run_dir, "series", asked, **{MADE_FROM: [*made_from.values()]}) as batch:
        # By the batch's own path, so that whatever a killed run left is found again.
        digest = sha256(bytes(batch.folder.resolve())).hexdigest()
        store = activations_dir() / f"series-{digest[:16]}"
        runs: dict[str, dict[Step, Run]] = {"probes": {}, "pairs": {}}
        for step, checkpoint in steps.items():
            try:
                for kind, command in commands.items():
                    runs[kind][step] = batch.run(
                        f"{step.folder}/{kind}",
                        [*command, f"--data.embeddings={checkpoint}"],
                        made_from[step, kind],
                        UDLENS_ACTIVATIONS=str(store),
                    )
            finally:
                shutil.rmtree(store, ignore_errors=True)
            distinct.check(step, models[step])  # a hub model's weights have only now been fetched
        batch.keep("series", series_rows(runs["probes"]), series_figure)
        batch.keep("series_pairs", series_pair_rows(runs["pairs"]), series_pairs_figure)
