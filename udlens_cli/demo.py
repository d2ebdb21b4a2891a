"""`udlens demo`: a first result, on an invented language or on a model of the user's choice."""

import shlex
from pathlib import Path

from udlens.storage.outputs import check_folder_for
from udlens.storage.runs import RunFolder
from udlens.treebank import check_trees
from udlens.treebank.download import DEFAULT_RELEASE
from udlens_cli.main import Parser
from udlens_cli.model_demo import FIGURE, STEPS, run_step, study_model
from udlens_cli.pairs import open_treebank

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
    "lens": ["--trainer.max_epochs=1", "--lens.units=false"],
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
    lens = [f"--data.embeddings={tagger}", "--lens.permutations=1000", "--model.tuning_words=3000"]
    curve = [
        "--base_epochs=7",
        "--model.bottleneck.size=16",
        "--model.bottleneck.components=16",
        "--model.bottleneck.rates=[0.8, 10]",
        "--curve.points=6",
        "--curve.analysed_points=3",
        "--config=probes",
        "--probes.train_words=3000",
        "--config=maps",
        "--maps.methods=[tsne]",
        "--maps.points=300",
        "--trainer.check_val_every_n_epoch=3",
    ]
    anneal = ["--model.bottleneck.size=12", "--data.epoch_words=6000", "--anneal.beta_min=0.06"]
    return {
        "tagger": (
            "the character tagger, with PDI",
            ["--config=tagger", "--base_epochs=6", "--pdi.ablation=true"],
        ),
        "lens": ("probes on each of the tagger's layers", ["--config=lens", *lens]),
        "curve": (
            "the bottleneck on the tagger's vectors, with its whole curve from one run",
            ["--config=vib-curve", *on_tagger, *curve],
        ),
        "anneal": ("a hierarchy of tags, by annealing", ["--config=anneal", *on_tagger, *anneal]),
    }


def demo(arguments: list[str]) -> int:
    parser = Parser("demo", "Without --model, it needs no network, account or data.")
    add = parser.add_argument
    add("--treebank", metavar="T", help="a real treebank: a folder, a file or a UD name")
    add("--release", default=DEFAULT_RELEASE, help="the UD release, if --treebank is a name")
    add("--model", metavar="NAME", help="study this Hugging Face model on a sample of --treebank")
    parser.add_run_dir()
    add("--quick", action="store_true", help="barely train, only to see that everything runs")
    options = parser.parse_args(arguments)
    if options.model and not options.treebank:
        parser.error("--model needs --treebank, in a language that the model knows")
    given = options.treebank or (_QUICK_LANGUAGE if options.quick else LANGUAGE)
    treebank = open_treebank(parser, given, options.release)
    check_trees([*treebank.train, *treebank.dev, *treebank.test])
    from udlens.figures.vector import javascript
    from udlens.report import write_report

    javascript()  # so that a machine that cannot write the report says so before any training
    folder = options.run_dir or RunFolder.new(Path("runs"), "demo").path
    steps = _steps(folder / "tagger")
    check_folder_for(folder, [*steps, *STEPS, FIGURE, "report.html"])
    shared = [f"--data.treebank={treebank.location}", "--wandb.mode=offline", "--wandb.group=demo"]
    release = [] if options.release == DEFAULT_RELEASE else [f"--data.release={options.release}"]
    shared += release
    if options.model:
        study_model(folder, [*shared, f"--data.embeddings={options.model}"], options.quick)
        following = ["probe", options.model, "--treebank"]
    else:
        for name, (title, step) in steps.items():
            sized = [*step, *(_QUICK[name] if options.quick else [])]
            run_step(folder / name, title, [*sized, *shared, "--trainer.accelerator=cpu"])
        following = ["fit", "--config", "tagger", "--data.treebank"]
    write_report([folder], folder / "report.html")
    following += [options.treebank or "Tamil-TTB", *release]
    print(f"\nOpen the report: {(folder / 'report.html').resolve()}")
    print(f"Next, a run at full size: udlens {shlex.join(following)}")
    return 0
