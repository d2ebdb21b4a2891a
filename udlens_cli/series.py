"""`udlens series`: a lens and minimal pairs for each of a model's checkpoints."""

import json
import re
import shutil
from hashlib import sha256
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.files import activations_dir
from udlens._util.lists import listed
from udlens.results import Run
from udlens.results.across import series_pair_rows, series_rows
from udlens_cli.batches import Batch
from udlens_cli.main import Parser, divided

_STEP = re.compile(r"(?:^|(?:checkpoint|ckpt|step|iter)s?[-_]?)([0-9]+)(k?)(?![0-9a-z])", re.I)
#: The options that the pairs share with the probes. Others are for the probes alone.
_SHARED = (
    "--wandb.", "--trainer.accelerator", "--trainer.devices", "--data.encoder_", "--data.layers",
    "--data.release", "--data.base_url", "--data.skip_faulty",
)  # fmt: skip
_HELP = """\
Other options, such as --model.targets or --trainer.devices, are those of udlens fit --config lens.
The same command with the same --run_dir goes on after a stop, and takes in new checkpoints."""


def _step(name: str) -> int | None:
    found = _STEP.search(name)
    return int(found[1]) * (1000 if found[2] else 1) if found else None


def checkpoints(model: str, revisions: list[str]) -> dict[int, str]:
    """What `--data.embeddings` calls each checkpoint, in the order of the steps."""
    folder, found = Path(model).expanduser(), list[tuple[int, str]]()
    if folder.is_dir() == bool(revisions):
        raise UdlensError(
            "give a folder that holds checkpoint-N folders, or a hub model's name and --revisions"
        )
    for revision, _, given in (revision.partition("=") for revision in revisions):
        if (step := _step(given or revision)) is None:
            raise UdlensError(f"{revision} does not name its step; give it as {revision}=STEP")
        found.append((step, f"{model}@{revision}"))
    for child in sorted(folder.iterdir()) if folder.is_dir() else ():
        whole = any((child / name).is_file() for name in ("config.json", "adapter_config.json"))
        if whole and not child.name.startswith("tmp") and (step := _step(child.name)) is not None:
            found.append((step, str(child.resolve())))
    if not found:
        raise UdlensError(f"{folder} holds no checkpoint-N folder with a model; give one that does")
    steps = dict(sorted(found))
    if twin := next(((step, name) for step, name in found if steps[step] != name), None):
        raise UdlensError(f"{twin[1]} and {steps[twin[0]]} are both step {twin[0]}; leave one out")
    return steps


def series(arguments: list[str]) -> None:
    parser = Parser("series", _HELP)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder of checkpoint-N folders, or a hub model's name")
    add("--revisions", nargs="+", default=[], metavar="NAME", help="such as step1000 or main=9000")
    add("--data.treebank", dest="treebank", metavar="TREEBANK", help="to train the probes on")
    add("--pairs", nargs="*", metavar="FILE", help="minimal pairs; alone: mine the treebank's")
    add("--max_pairs", type=int, metavar="N", help="a sample of each phenomenon (default: all)")
    add("--run_dir", type=Path, help="where results go (default: a new folder under runs/)")
    known, options = parser.parse_known_args(arguments)
    if arguments[0] != known.model:
        parser.error("give MODEL before the options")
    if not (known.treebank or known.pairs):
        parser.error("give --data.treebank for probes, --pairs FILE for minimal pairs, or both")
    if own := [o for o in options if o.startswith(("--data.embeddings", "--ckpt_path"))]:
        parser.error(f"MODEL gives the checkpoints, so leave {own[0]} out")
    if "attention" in (option.rpartition("=")[2] for option in options):
        parser.error("a series is of probes and pairs, and not of attention heads")
    steps = checkpoints(known.model, listed(known.revisions))
    from udlens.figures.grids import series_figure, series_pairs_figure

    treebank = f"--data.treebank={known.treebank}"
    commands = {"probes": ["fit", "--config=lens", treebank, *options]} if known.treebank else {}
    if known.pairs is not None:
        pairs = f"--data.pairs={json.dumps(known.pairs)}" if known.pairs else treebank
        sample = f"--data.max_pairs={json.dumps(known.max_pairs)}"
        given = divided(options, _SHARED)[0] if known.treebank else options
        commands["pairs"] = ["fit", "--config=judge", pairs, sample, "--data.layers=all", *given]
    with Batch.at(known.run_dir, "series", {"model": known.model, "options": commands}) as batch:
        # By the batch's own path, so that whatever a killed run left is found again.
        store = (
            activations_dir() / f"series-{sha256(bytes(batch.folder.resolve())).hexdigest()[:16]}"
        )
        runs: dict[str, dict[int, Run]] = {"probes": {}, "pairs": {}}
        for step, checkpoint in steps.items():
            try:
                for kind, command in commands.items():
                    runs[kind][step] = batch.run(
                        f"step-{step}/{kind}",
                        [*command, f"--data.embeddings={checkpoint}"],
                        UDLENS_ACTIVATIONS=str(store),
                    )
            finally:
                shutil.rmtree(store, ignore_errors=True)
        batch.keep("series", series_rows(runs["probes"]), series_figure)
        batch.keep("series_pairs", series_pair_rows(runs["pairs"]), series_pairs_figure)
