"""`udlens demo`: both papers from end to end, small enough for a coffee break."""

import logging
import shlex
import time
from pathlib import Path

from udlens.errors import UdlensError
from udlens.runs import RunFolder
from udlens.treebank import load_treebank
from udlens_cli.main import Parser

log = logging.getLogger(__name__)

LANGUAGE = "generated:suffixing-fusional:sentences=600"
BETAS = (0.0, 0.03, 0.2, 1.0)


def _steps(tagger: Path) -> dict[str, tuple[str, list[str]]]:
    """Each run's folder, what it shows, and its options."""
    on_tagger = ["--config=demo-parser", f"--data.embeddings={tagger}"]
    steps = {
        "tagger": (
            "the character tagger, with PDI",
            ["--config=tagger", "--base_epochs=8", "--pdi.ablation=true"],
        )
    }
    for beta in BETAS:
        analyses = [
            "--config=probes",
            "--config=maps",
            "--maps.methods=[tsne]",
            "--maps.points=400",
            "--probes.train_words=5000",
        ]
        options = [
            "--config=vib-continuous",
            *on_tagger,
            *analyses,
            "--model.bottleneck.size=32",
            "--model.select_by=objective",
        ]
        steps[f"beta-{beta:g}"] = (
            f"the bottleneck on the tagger's vectors, at beta {beta:g}",
            [*options, f"--model.beta={beta}"],
        )
    annealing = [
        "--model.bottleneck.size=12",
        "--data.epoch_words=8000",
        "--anneal.beta_min=0.03",
    ]
    return steps | {
        "anneal": ("a hierarchy of tags, by annealing", ["--config=anneal", *on_tagger, *annealing])
    }


def demo(arguments: list[str]) -> int:
    parser = Parser("demo", "It needs no network, account or data.")
    parser.add_argument(
        "--treebank",
        default=LANGUAGE,
        metavar="T",
        help="a real treebank: a folder, a file or a UD name",
    )
    parser.add_argument(
        "--run_dir",
        type=Path,
        metavar="DIR",
        help="where results go (default: a new folder under runs/)",
    )
    options = parser.parse_args(arguments)
    treebank = load_treebank(options.treebank)
    from udlens.treebank.gold import check_trees

    check_trees([*treebank.train, *treebank.dev, *treebank.test])
    folder = options.run_dir or RunFolder.new(Path("runs"), "demo").path
    steps = _steps(folder / "tagger")
    if any((folder / name).exists() for name in (*steps, "report.html")):
        raise UdlensError(f"{folder} already holds a demo; choose another --run_dir")
    from udlens_cli.report.command import write_report
    from udlens_cli.training.commands import fit

    started = time.monotonic()
    for number, (name, (title, step)) in enumerate(steps.items(), 1):
        log.info(
            "\n== Step %d of %d (%.0f s in): %s ==",
            number,
            len(steps),
            time.monotonic() - started,
            title,
        )
        shared = [
            f"--data.treebank={treebank.location}",
            f"--run_dir={folder / name}",
            "--wandb.mode=offline",
            "--wandb.group=demo",
        ]
        if status := fit([*step, *shared, "--trainer.accelerator=cpu"]):
            return status
    write_report([folder], folder / "report.html")
    real = "Tamil-TTB" if options.treebank == LANGUAGE else options.treebank
    print(f"\nOpen the report: {(folder / 'report.html').resolve()}")
    print(
        f"Next, train a full model: udlens fit --config tagger --data.treebank {shlex.quote(real)}"
    )
    return 0
