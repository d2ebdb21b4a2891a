"""Runs on sparse dictionaries: how each fits, and a pane for each of its targets and layers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from udlens._util.measure import Measure, count, share
from udlens._util.tables import Row, Rows, grouped
from udlens.figures import dictionary as figures
from udlens.figures.dictionary import F1, LEAD, OnLemmas, by_place
from udlens.report.blocks import Block, Figure, Pane, Section, Table
from udlens.report.cells import (
    Column,
    Columns,
    counting,
    group_cell,
    measured,
    reading_cells,
    row_cells,
)
from udlens.report.detail import Detail
from udlens.report.experiments import listed, target_name
from udlens.results import Run
from udlens.results.across import model_names
from udlens.results.measures import PDI, Q_VALUE
from udlens.results.run import is_number

#: The tables that are read, each with the numbers and the texts that all of its rows have, beside
#: its target and layer. `units` is too long to be among them.
_TABLES = {
    "controls": (["mean", "k", "lemmas"], ["label", "basis"]),
    "unit_counts": (["units", "significant"], []),
    "top_units": (["unit", "held_out"], ["label", "top_words", "examples"]),
}
#: The same for the table of dictionaries, which a circuit of features has too.
FIT = (["layer", "features", "active", "variance_explained"], ["dictionary", "site"])
_SITES = {
    "residual": "layer",
    "feed_forward": "the feed-forward units of layer",
    "mlp": "the feed-forward block of layer",
    "head": "the attention heads of layer",
}
_UNITS = {"neurons": "neuron", "components": "principal component", "random": "random feature"}


def _loss(name: str, how: str) -> Column:
    return Column(name, Measure(f"{name} loss", "nats", f"The model's loss on a piece, {how}."))


_FIT: Columns = {
    "variance_explained": Column.of("dictionary/variance_explained"),
    "features": Column.named(count("Features", "How many the dictionary has.")),
    "active": Column.of("dictionary/active", "Active"),
}
_LOSSES: Columns = {
    "loss": _loss("Own", "with its own vectors"),
    "loss_spliced": _loss("Spliced", "with the dictionary spliced in"),
    "loss_mean": _loss("Mean", "with one mean vector in place of all those that it rebuilds"),
    "loss_recovered": Column.of("dictionary/loss_recovered", "Recovered"),
}
_MARKING: Columns = {
    "label": "Label",
    "unit": counting("Feature"),
    "pdi": Column.named(PDI),
    "q_value": Column.named(Q_VALUE),
    "precision": Column.named(share("Precision", "Of the lemmas it fires on, the label's share.")),
    "recall": Column.named(share("Recall", "Of the lemmas with the label, those it fires on.")),
    "held_out": Column("n", count("Lemmas fired on", "The held-out ones on which it fires.")),
}
_SCORES: Columns = {"f1": Column.named(F1), "difference": Column.named(LEAD)}
_WORDS: Columns = {
    "name": "Feature",
    "precision": _MARKING["precision"],
    "top_words": "Top words",
    "examples": "In their sentences",
}


def place_of(fit: Row) -> str:
    return f"{_SITES.get(fit['site'], fit['site'])} {fit['layer']:.0f}"


def fit_tables(fits: Sequence[tuple[object, Row]]) -> list[Table]:
    """From each dictionary's first cell, and its row of `tables/dictionary.csv`."""

    def table(title: str, columns: Columns, caption: str, needs: str) -> Table:
        rows = [
            {"Dictionary": name, **row_cells([fit], columns)[0]}
            for name, fit in fits
            if is_number(fit.get(needs))
        ]
        return Table.of(title, rows, caption)

    fitting = (
        "How much of the model's vectors each dictionary rebuilds, and from how few features. "
        "What it misses, its features cannot show."
    )
    losses = "The model's loss on its own, with the dictionary spliced in, and with a mean vector."
    return [
        table("Fit of the dictionaries", _FIT, fitting, "variance_explained"),
        table("Loss with a dictionary", _LOSSES, losses, "loss"),
    ]


def dictionaries_section(runs: Sequence[Run], _: Detail) -> Section:
    panes, findings, fits, models = [], [], [], model_names(runs)
    tables = {run: run.table("dictionary", *FIT) for run in runs if run.task == "dictionary"}

    def name_of(run: Run, fit: Row) -> str:
        return f"{fit['dictionary']} at {place_of(fit)} of {models[run]}"

    alike = Counter((name_of(run, fit), run.treebank) for run in tables for fit in tables[run])
    for run, dictionaries in tables.items():
        read = {
            table: by_place(run.table(table, ["layer", *numbers], ["target", *texts]))
            for table, (numbers, texts) in _TABLES.items()
        }
        places = read["unit_counts"] | read["controls"] | read["top_units"]
        for fit in dictionaries:
            name = name_of(run, fit)
            name += f" (run {run.name})" if alike[name, run.treebank] > 1 else ""
            fits.append((group_cell([run], f"{name} on {run.treebank}"), fit))
            for place in (at for at, rows in places.items() if rows[0]["layer"] == fit["layer"]):
                own = {table: rows.get(place, []) for table, rows in read.items()}
                found = f"On {run.treebank}, {_finding(name, fit, own['controls'])}"
                topic = f"{place}, dictionary {fit['dictionary']}"
                panes.append(Pane.of(run, *_blocks(place, own), note=found, topic=topic))
                findings.append(found)
    intro = (
        "Whether the features of a sparse dictionary stand for the treebank's labels. Any set of "
        "directions in a layer shows something of them, so the features are set against the "
        "layer's neurons, its principal components and a random dictionary."
    )
    return Section("Sparse features", [*fit_tables(fits)], panes, findings, intro)


def _blocks(place: str, own: Mapping[str, Rows]) -> list[Block]:
    controls, top = own["controls"], own["top_units"]
    charts, best = figures.controls_charts(place, controls), figures.features_chart(place, top)
    notes = {chart.title: figures.ABOUT_LEADS for chart in charts if chart.y.names}
    return [
        Figure("Sparse features against other units", charts, figures.ABOUT_PROBES, notes=notes),
        _means(controls),
        _singles(controls),
        _counts(own["unit_counts"]),
        Figure("The best sparse feature of each label", [best], figures.ABOUT_FEATURES),
        *_features(top),
    ]


def _side(row: Row) -> int:
    """Where the features' lead lies from zero, or 0 if its interval does not tell."""
    low, high = OnLemmas("", [], [row]).interval("difference") or (0, 0)
    return 1 if low > 0 else -1 if high < 0 else 0


def _means(controls: Rows) -> Table:
    rows = [
        {"Units read": f"{row['basis']}: {row['k']:.0f}"}
        | reading_cells(OnLemmas("", [], [row]), _SCORES)
        for row in sorted(controls, key=lambda row: (row["basis"] == "layer", row["k"]))
        if row["mean"]
    ]
    caption = "“Random” is a random dictionary's features, and “layer” is all of the neurons."
    return Table.of("F1 as a mean over labels", rows, caption, folded=True)


def _singles(controls: Rows) -> Table:
    singles, cut = figures.singles_by_label(controls)
    rows = [
        {"Label": label}
        | {
            Column(basis.capitalize(), F1): replace(measured(r.get("f1"), F1), strong=_side(r) != 0)
            for basis, r in bases.items()
        }
        for label, bases in singles.items()
    ]
    caption = (
        "The F1 of one unit of each kind, on held-out lemmas. It is bold if it differs clearly "
        "from the feature's, with no correction for the number of labels."
    )
    return Table.of(f"Single units{cut}", rows, caption, folded=True)


def _counts(counts: Rows) -> Table:
    rows = [
        {
            "Dictionary": name,
            counting("Features tested"): row.get(f"units{suffix}"),
            counting("Significant"): row.get(f"significant{suffix}"),
        }
        for row in counts
        for name, suffix in (("this one", ""), ("a random one", "_random"))
    ]
    caption = (
        "Features whose PDI beats chance, at a false discovery rate of 5%. Where a random "
        "dictionary has as many, the count shows that the layer knows the labels, and not that "
        "these features stand out."
    )
    return Table.of("Significant features", rows, caption)


def _features(top: Rows) -> list[Table]:
    best, cut = figures.best_by_label(top)
    rows = [row | {"name": f"{label} {row['unit']:.0f}"} for label, row in best.items()]
    marking = row_cells(rows, _MARKING)
    about = (
        "The words on which each label's best feature is strongest, marked [[so]] in their "
        "sentences. With a low precision, it fires mostly on words of other labels."
    )
    return [
        Table.of(f"Best features{cut}", marking, figures.ABOUT_FEATURES, folded=True),
        Table.of(f"The words of the best features{cut}", row_cells(rows, _WORDS), about),
    ]


def _compared(bases: Mapping[str, Row]) -> str:
    """The features' mean F1 at one k, and what the paired intervals say of the other bases'."""
    others = [row for basis in _UNITS if is_number((row := bases.get(basis, {})).get("f1"))]
    verdicts = {1: "clearly above", -1: "clearly below", 0: "not clearly different from"}
    said = [
        f"{verdicts[side]} "
        + listed(f"{_UNITS[row['basis']]}s ({F1.text(row['f1'])})" for row in own)
        for side, own in grouped(others, _side).items()
    ]
    if said[1:]:
        said[-1] = f"and {said[-1]}"
    return ", ".join([F1.text(bases["features"]["f1"]), *said])


def _finding(name: str, fit: Row, controls: Rows) -> str:
    """Of the fewest units and the most, since the best k would flatter."""
    text = (
        f"the sparse dictionary {name} explains {fit['variance_explained']:.0%} of the variance, "
        f"with {fit['active']:,.0f} of its {fit['features']:,.0f} features active on a piece."
    )
    means = [
        (k, bases)
        for k, bases in figures.means_by_k(controls).items()
        if is_number(bases.get("features", {}).get("f1"))
    ]
    if not means:
        return f"{text} Its features were not scored on held-out lemmas."
    (least, first), (most, last) = means[0], means[-1]
    text += (
        f" From {least:.0f} feature{'s' if least > 1 else ''} for each label, a probe reads "
        f"{target_name(controls[0]['target'])} with a mean F1 of {_compared(first)}."
    )
    if most > least:
        text += f" From {most:.0f}, it is {_compared(last)}."
    if is_number(whole := figures.whole_layer(controls).get("f1")):
        text += f" The whole layer gives {F1.text(whole)}."
    return text
