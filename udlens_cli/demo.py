"""`udlens demo`: both papers from end to end, small enough for a coffee break."""

import logging
import shlex
import time
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens.storage.runs import RunFolder
from udlens.treebank import check_trees, load_treebank
from udlens_cli.main import Parser

log = logging.getLogger(__name__)

LANGUAGE = "generated:suffixing-fusional:sentences=600"
_QUICK_LANGUAGE = "generated:suffixing-fusional:sentences=200"
#: What `--quick` adds to each step.
_QUICK = {
    "tagger": [
        "--trainer.max_epochs=3",
        "--pdi.permutations=200",
        "--pdi.min_count=3",
        "--pdi.ablation=false",
    ],
    "curve": [
        "--trainer.max_epochs=5",
        "--curve.points=4",
        "--probes.enabled=false",
        "--maps.enabled=false",
    ],
    "anneal": ["--data.epoch_words=2000", "--anneal.alpha=3", "--anneal.beta_min=0.1"],
}


def _steps(tagger: Path) -> dict[str, tuple[str, list[str]]]:
    """Each run's folder, what it shows, and its options."""
    on_tagger = ["--config=demo-parser", f"--data.embeddings={tagger}"]
    curve = [
        "--base_epochs=10",
        "--model.bottleneck.size=16",
        "--model.bottleneck.components=16",
        "--model.bottleneck.rates=[0.8, 10]",
        "--curve.points=7",
        "--curve.analysed_points=3",
        "--config=probes",
        "--probes.train_words=5000",
        "--config=maps",
        "--maps.methods=[tsne]",
        "--maps.points=400",
        "--trainer.check_val_every_n_epoch=12",
    ]
    anneal = ["--model.bottleneck.size=12", "--data.epoch_words=8000", "--anneal.beta_min=0.03"]
    return {
        "tagger": (
            "the character tagger, with PDI",
            ["--config=tagger", "--base_epochs=8", "--pdi.ablation=true"],
        ),
        "curve": (
            "the bottleneck on the tagger's vectors, with its whole curve from one run",
            ["--config=vib-curve", *on_tagger, *curve],
        ),
        "anneal": ("a hierarchy of tags, by annealing", ["--config=anneal", *on_tagger, *anneal]),
    }


def demo(arguments: list[str]) -> int:
    parser = Parser("demo", "It needs no network, account or data.")
    parser.add_argument(
        "--treebank",
        metavar="T",
        help="a real treebank: a folder, a file or a UD name",
    )
    parser.add_argument(
        "--run_dir",
        type=Path,
        metavar="DIR",
        help="where results go (default: a new folder under runs/)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="barely train, only to see that everything runs"
    )
    options = parser.parse_args(arguments)
    treebank = load_treebank(options.treebank or (_QUICK_LANGUAGE if options.quick else LANGUAGE))
    check_trees([*treebank.train, *treebank.dev, *treebank.test])
    folder = options.run_dir or RunFolder.new(Path("runs"), "demo").path
    steps = _steps(folder / "tagger")
    if any((folder / name).exists() for name in (*steps, "report.html")):
        raise UdlensError(f"{folder} already holds a demo; choose another --run_dir")
    from udlens.report import write_report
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
        shortened = _QUICK[name] if options.quick else []
        if status := fit([*step, *shortened, *shared, "--trainer.accelerator=cpu"]):
            return status
    write_report([folder], folder / "report.html")
    real = options.treebank or "Tamil-TTB"
    print(f"\nOpen the report: {(folder / 'report.html').resolve()}")
    print(
        f"Next, train a full model: udlens fit --config tagger --data.treebank {shlex.quote(real)}"
    )
    return 0
