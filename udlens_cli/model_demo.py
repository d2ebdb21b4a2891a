"""`udlens demo --model`: five runs on samples that suit a laptop, and one figure of them all."""

import logging
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.files import atomic_write
from udlens._util.tables import Rows, grouped
from udlens.results import read_results
from udlens.results.across import layer_table, model_of
from udlens.storage.runs import RunFolder

log = logging.getLogger(__name__)

#: Each run's folder, with what it shows and its options.
STEPS = {
    "layers": (
        "probes on every layer",
        [
            "--config=lens",
            "--lens.units=false",
            "--data.max_words=4000",
            "--data.max_dev_words=1000",
            "--data.max_test_words=1500",
        ],
    ),
    "pairs": ("minimal pairs", ["--config=judge", "--data.max_words=15", "--data.max_pairs=25"]),
    "edits": (
        "edits of the model while it runs",
        [
            "--config=causal",
            "--data.max_words=40",
            "--model.methods=[means]",
            "--model.silenced=[]",
            "--model.max_pairs=60",
        ],
    ),
    "circuit": (
        "the heads and feed-forward blocks that carry the feature",
        [
            "--config=circuit",
            "--data.max_words=40",
            "--model.levels=[nodes]",
            "--model.max_pairs=32",
            "--model.exact=4",
        ],
    ),
    "channel": (
        "the nats that the model uses, two thirds of the way up",
        [
            "--config=channel",
            "--data.max_words=25",
            "--model.rates=[0.25, 1, 4, 16, 64, 256]",
            "--model.max_pairs=80",
            "--model.fitted_pairs=300",
            "--model.draws=1",
            "--model.targets=[]",
        ],
    ),
}
#: What `--quick` adds to each.
_QUICK = {
    "layers": ["--data.max_words=1000", "--data.max_dev_words=250", "--data.max_test_words=250"],
    "pairs": ["--data.max_pairs=5"],
    "edits": ["--data.max_words=20", "--model.max_pairs=20"],
    "circuit": ["--data.max_words=15", "--model.max_pairs=20", "--model.exact=1"],
    "channel": ["--model.rates=[0.25, 8, 256]", "--model.max_pairs=20", "--model.fitted_pairs=20"],
}
FIGURE = "result.png"


def run_step(folder: Path, title: str, options: list[str]) -> None:
    from udlens_cli.training.commands import fit

    log.info("\n== %s: %s ==", folder.name, title)
    if status := fit([*options, f"--run_dir={folder}"]):
        raise SystemExit(status)


def study_model(folder: Path, shared: list[str], quick: bool) -> None:
    """Only the layers must succeed. Of any other step that is refused, the reason is told."""

    def run(name: str, *options: str) -> None:
        title, own = STEPS[name]
        run_step(folder / name, title, [*own, *(_QUICK[name] if quick else []), *options, *shared])

    def attempt(name: str, phenomenon: str, *options: str) -> bool:
        try:
            run(name, f"--model.phenomena=[{phenomenon}]", *options)
        except UdlensError as error:
            log.warning("The demo goes on with no %s for %s: %s.", name, phenomenon, error)
            return False
        return True

    run("layers")
    depth = RunFolder(folder / "layers").info["depth"]
    try:
        run("pairs")
        phenomena = _phenomena(read_results([folder / "pairs"]).runs[0].table("pairs"))
    except UdlensError as error:
        log.warning("The demo ends early: %s.", error)
    else:
        layers = f"--data.layers={sorted({round(depth * sixth / 6) for sixth in range(7)})}"
        edited = (name for name in phenomena if attempt("edits", name, layers))
        phenomenon = next(edited, phenomena[0])
        attempt("circuit", phenomenon)
        attempt("channel", phenomenon, f"--data.layers=[{round(2 * depth / 3)}]")
    _draw(folder)


def _phenomena(pairs: Rows) -> list[str]:
    """Those that have a feature: subject and verb, and then those with most counterfactuals."""
    found = grouped((row for row in pairs if row["feature"] != "Order"), lambda r: r["phenomenon"])
    if not found:
        raise UdlensError("the treebank's short sentences give pairs for word order alone")

    def promise(name: str) -> tuple[bool, int, int]:
        counterfactuals = sum(bool(row.get("sentence_counterfactual")) for row in found[name])
        return name == "nsubj_Number", counterfactuals, len(found[name])

    return sorted(found, key=promise, reverse=True)


def _draw(folder: Path) -> None:
    from udlens.figures.first_result import TABLES, first_result_figure

    runs = {run.task: run for run in read_results([folder]).runs}
    lens = runs["lens"]
    tables = {name: runs[task].table(name) for name, task in TABLES.items() if task in runs}
    layers = layer_table(lens, "test") or layer_table(lens)
    figure = first_result_figure(f"{model_of(lens)} on {lens.info['treebank']}", layers, tables)
    with atomic_write(folder / FIGURE) as file:
        figure.savefig(file, format="png")
    print(f"\nThe result in one figure: {(folder / FIGURE).resolve()}")
