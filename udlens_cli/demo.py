"""`udlens demo`: a first result, on an invented language or on a model of the user's choice."""

import logging
import shlex
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.files import atomic_write
from udlens.results import read_results
from udlens.results.across import layer_table, model_of
from udlens.storage.outputs import check_folder_for
from udlens.storage.runs import RunFolder
from udlens.treebank import check_trees
from udlens.treebank.download import DEFAULT_RELEASE
from udlens_cli.main import Parser
from udlens_cli.pairs import open_treebank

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
        "--trainer.check_val_every_n_epoch=12",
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


def _on_a_model(folder: Path, model: str, shared: list[str], quick: bool) -> None:
    """A model or a treebank that cannot give pairs still gets its layers."""
    from udlens.figures.first_result import first_result_figure

    words, pairs = (500, 20) if quick else (5000, 100)
    sizes = {"max_words": 2 * words, "max_dev_words": words // 2, "max_test_words": words // 2}
    lens = ["--config=lens", "--lens.units=false", *(f"--data.{k}={n}" for k, n in sizes.items())]
    shared = [*shared, f"--data.embeddings={model}"]
    _step(folder / "layers", "probes on every layer", [*lens, *shared])
    depth = RunFolder(folder / "layers").info["depth"]
    judge = ["--config=judge", "--data.max_words=15", f"--data.max_pairs={pairs // 4}"]
    causal = [
        "--config=causal",
        "--data.max_words=40",
        f"--data.layers={sorted({round(depth * sixth / 6) for sixth in range(7)})}",
        "--model.methods=[means]",
        "--model.silenced=[]",
        f"--model.max_pairs={pairs}",
    ]
    edits = folder / "edits", "edits of the model while it runs"
    try:
        _step(folder / "pairs", "minimal pairs", [*judge, *shared])
        try:
            _step(*edits, [*causal, *shared, "--model.phenomena=[nsubj_Number]"])
        except UdlensError:
            _step(*edits, [*causal, *shared])
    except UdlensError as error:
        log.warning("The demo ends early: %s.", error)
    runs = {run.task: run for run in read_results([folder]).runs}
    tables = {"judge": "phenomena", "causal": "interventions"}
    rows = [runs[task].table(name) if task in runs else [] for task, name in tables.items()]
    layers = layer_table(runs["lens"], "test") or layer_table(runs["lens"])
    with atomic_write(folder / "result.png") as file:
        first_result_figure(model_of(runs["lens"]), layers, *rows).savefig(file, format="png")
    print(f"\nThe result in one figure: {(folder / 'result.png').resolve()}")


def _step(folder: Path, title: str, options: list[str]) -> None:
    from udlens_cli.training.commands import fit

    log.info("\n== %s: %s ==", folder.name, title)
    if status := fit([*options, f"--run_dir={folder}"]):
        raise SystemExit(status)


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
    check_folder_for(folder, [*steps, "layers", "pairs", "edits", "result.png", "report.html"])
    shared = [f"--data.treebank={treebank.location}", "--wandb.mode=offline", "--wandb.group=demo"]
    release = [] if options.release == DEFAULT_RELEASE else [f"--data.release={options.release}"]
    shared += release
    if options.model:
        _on_a_model(folder, options.model, shared, options.quick)
        following = ["probe", options.model, "--treebank"]
    else:
        for name, (title, step) in steps.items():
            shortened = _QUICK[name] if options.quick else []
            _step(folder / name, title, [*step, *shortened, *shared, "--trainer.accelerator=cpu"])
        following = ["fit", "--config", "tagger", "--data.treebank"]
    write_report([folder], folder / "report.html")
    following += [options.treebank or "Tamil-TTB", *release]
    print(f"\nOpen the report: {(folder / 'report.html').resolve()}")
    print(f"Next, a run at full size: udlens {shlex.join(following)}")
    return 0
