"""Runs of the `circuit` recipe: a pane for each experiment, and what it found in a sentence."""

from collections import Counter
from collections.abc import Mapping, Sequence

from udlens._util.tables import Row, Rows
from udlens.figures.circuit import circuit_figure
from udlens.figures.faithfulness import (
    ABOUT_FEATURES,
    WITH_ERRORS,
    by_circuit,
    error_said,
    estimates_charts,
    faithfulness_charts,
    overlap_chart,
    top_features_chart,
    with_clear_effect,
)
from udlens.figures.usage import by_phenomenon
from udlens.figures.vector import figure_svg
from udlens.report import circuit_tables as tables
from udlens.report.blocks import Block, Drawing, Figure, Pane, Section
from udlens.report.detail import Detail
from udlens.report.dictionaries import FIT
from udlens.report.experiments import listed
from udlens.results import Run
from udlens.results.across import model_names
from udlens.results.run import is_number
from udlens.stats.significance import ALPHA

#: The tables that are read, each with the numbers and the texts that all of its rows have.
#: `nodes` and `edges` are too long to be among them.
_TABLES = {
    "circuit": (["layer", "rank", "in_circuit", "depth"], ["kind", "role"]),
    "top_edges": (["rank"], ["from_kind", "to_kind"]),
    "top_heads": (["layer", "index"], []),
    "top_neurons": (["layer", "index"], []),
    "top_features": (["layer", "index", "rank", "score"], ["kind", "role"]),
    "dictionary": FIT,
    "faithfulness": (["size", "total", "chosen", "pairs"], ["level"]),
    "estimates": (["measured"], ["level", "estimate"]),
    "overlap": (["size"], ["circuit_phenomenon"]),
}
_PATCHING = (
    "A part is patched by giving it the output that it has on the same sentence with the "
    "controlling word changed."
)
_SPLITS = "The pairs are from all splits of the data."
_PARTS = {"nodes": "heads and feed-forward blocks", "features": "sparse features and error nodes"}


def circuits_section(runs: Sequence[Run], _: Detail) -> Section:
    panes, findings, models = [], [], model_names(runs)
    runs = [run for run in runs if run.task == "circuit"]
    alike = Counter((models[run], run.treebank) for run in runs)
    for run in runs:
        read = {
            table: by_phenomenon(run.table(table, numbers, ["phenomenon", *texts]))
            for table, (numbers, texts) in _TABLES.items()
        }
        model = models[run] + (f" (run {run.name})" if alike[models[run], run.treebank] > 1 else "")
        layers, said = run.options.get("data.layers"), []
        for name in read["faithfulness"] | read["circuit"]:
            own = {table: rows.get(name, []) for table, rows in read.items()}
            others = [row for row in own["faithfulness"] if row["level"] != "features"]
            found = _features_finding(model, name, own) + _finding(model, name, others, layers)
            note = " ".join(text[0].upper() + text[1:] for text in found)
            fits = [row["dictionary"] for row in own["dictionary"]]
            topic = f"{name}, with the dictionary {listed(fits)}" if fits else name
            panes.append(Pane.of(run, *_blocks(models[run], name, own), note=note, topic=topic))
            said += found
        said[1:1] = _overlap_finding(model, read["overlap"], run.options.get("model.random_sets"))
        findings += [f"On {run.treebank}, {text}" for text in said]
    intro = (
        "Which parts of a model carry a feature from the controller to the word that must agree "
        "with it. Each part is scored by patching it from a counterfactual, and the circuit is the "
        "top of those. Some minimal pairs choose the circuit, and others measure its faithfulness."
    )
    return Section("Circuits", panes=panes, findings=findings, intro=intro)


def _blocks(model: str, name: str, own: Mapping[str, Rows]) -> list[Block]:
    pairs = max((row["pairs"] for row in own["faithfulness"]), default=0)
    faithfulness = (
        f"How much of the model's agreement a set of its top-scoring parts carries. {_PATCHING} "
        "What a set keeps is left when all other parts of its level are patched, and what is lost "
        "goes when the set alone is patched. Both can pass 1. On "
        f"{pairs:,.0f} minimal pairs that did not choose the sets. {_SPLITS}"
    )
    if len(with_clear_effect(own["faithfulness"])) < len(own["faithfulness"]):
        faithfulness += " A level whose whole effect is within chance has no chart."
    estimates = (
        "Each of the model's top parts has a dot for either estimate. They were also patched one "
        f"by one, on the minimal pairs that chose the circuit. {_SPLITS} {_PATCHING} The nearer a "
        "dot is to the line, the better its estimate was."
    )
    overlap = (
        "Each experiment's circuit of nodes, kept running on this one's held-out pairs. A random "
        "set has the same feed-forward blocks, and as many heads of each layer. So a circuit's "
        "heads serve here only as far as it is ahead of those sets."
    )
    error = error_said(own["dictionary"])
    if any(row["level"] == "features" for row in own["faithfulness"]):
        faithfulness += f" {WITH_ERRORS} {error}"
    top = top_features_chart(name, own["top_features"])
    curves = faithfulness_charts(name, own["faithfulness"], own["dictionary"])
    estimated = estimates_charts(name, own["circuit"], own["top_features"])
    return [
        *_drawing(model, own),
        Figure(
            "Sparse features and the dictionary's error",
            [top],
            f"{ABOUT_FEATURES} {error} {_SPLITS}",
        ),
        *tables.dictionaries(own["dictionary"]),
        Figure("Faithfulness of the circuit", curves, faithfulness),
        *tables.faithfulness(own["faithfulness"], own["dictionary"]),
        *tables.heads(own["top_heads"]),
        *tables.neurons(own["top_neurons"]),
        *tables.features(own["top_features"], error),
        tables.edges(own["top_edges"]),
        Figure("Estimated and exact effects", estimated, estimates),
        tables.estimates(own["estimates"]),
        Figure("Overlap of circuits", [overlap_chart(name, own["overlap"])], overlap),
        *tables.overlap(by_circuit(own["overlap"])),
    ]


def _drawing(model: str, own: Mapping[str, Rows]) -> list[Drawing]:
    if not own["circuit"]:
        return []
    caption = (
        "Read it from the bottom up. The nodes are attention heads and feed-forward blocks. Each "
        "stands wherever its output moves the margin: at the controller, at the prediction, or "
        f"at other words. {_SPLITS}"
    )
    given = own["circuit"], own["top_edges"], own["faithfulness"]
    svg = figure_svg(circuit_figure(*given, subject=model))
    return [Drawing("The circuit", svg, caption)]


def _finding(model: str, name: str, rows: Rows, layers: object = None) -> list[str]:
    """Of the first level, which is that of nodes if the run has it."""
    if not rows:
        return []
    level: str = rows[0]["level"]
    row = next((row for row in rows if row["chosen"] and row["level"] == level), {})
    parts = _PARTS.get(level, level)
    if isinstance(layers, list):
        parts += f" in layer{'s' * (len(layers) > 1)} {listed(map(str, layers))}"
    if not _has(row, "faithfulness", "faithfulness_low", "faithfulness_high", "lost_random"):
        return [
            f"no circuit of {model} for {name} is shown to be faithful. On these pairs, patching "
            f"all of its {parts} moves the margin by no more than chance would."
        ]
    low, high = row["faithfulness_low"], row["faithfulness_high"]
    clear = _has(row, "random_high") and low > row["random_high"]
    return [
        f"the circuit of {model} for {name} has {row['size']:,.0f} of {row['total']:,.0f} {parts}. "
        f"On {row['pairs']:,.0f} pairs that did not choose it, its faithfulness is "
        f"{row['faithfulness']:z.2f} (95% interval {low:z.2f} to {high:z.2f}), and that of random "
        f"sets is {row['random']:z.2f}{'' if clear else ', so it is not clearly better than those'}"
        f". Patching the circuit alone takes away {row['lost']:z.0%} of the effect, and patching "
        f"random sets {row['lost_random']:z.0%}."
    ]


def _features_finding(model: str, name: str, own: Mapping[str, Rows]) -> list[str]:
    """Its faithfulness counts the error nodes, so it never stands without their share."""
    rows = [row for row in own["faithfulness"] if row["level"] == "features"]
    alone = "".join(
        " Without its error nodes, its faithfulness is {features_alone:z.2f} (95% interval "
        "{features_alone_low:z.2f} to {features_alone_high:z.2f}).".format_map(row)
        if row["errors"]
        else " It has no error node."
        for row in with_clear_effect(rows)
        if row["chosen"] and _has(row, "errors", "features_alone_low")
    )
    return [
        f"{text}{alone} {error_said(own['dictionary'])}" for text in _finding(model, name, rows)
    ]


def _has(row: Row, *keys: str) -> bool:
    return all(is_number(row.get(key)) for key in keys)


def _overlap_finding(
    model: str, overlap: dict[str, list[Row]], random_sets: int | None
) -> list[str]:
    """It covers every pair of experiments, since the best of many would flatter."""
    rows = [
        row
        for name, own in overlap.items()
        for other, row in by_circuit(with_clear_effect(own)).items()
        if other != name and _has(row, "random", "p_value")
    ]
    if not rows:
        return []

    def span(key: str) -> str:
        values = sorted(row[key] for row in rows)
        return " to ".join(dict.fromkeys(f"{value:z.2f}" for value in (values[0], values[-1])))

    beating = sum(row["p_value"] <= ALPHA for row in rows)
    verdict = (
        f"Their own heads do better than those in {beating} of {len(rows)} cases (p ≤ {ALPHA}, "
        "uncorrected)."
    )
    if random_sets and 1 / (random_sets + 1) > ALPHA:
        verdict = f"{random_sets} random sets are too few to tell if their own heads do better."
    return [
        f"the circuits of {model} have a faithfulness of {span('faithfulness')} on each other's "
        f"pairs, and {span('random')} with random heads in place of their own. {verdict}"
    ]
