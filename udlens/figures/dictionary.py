"""A sparse dictionary's features: against other bases of their layer, and label by label."""

from dataclasses import replace
from itertools import islice

from matplotlib.figure import Figure

from udlens._util.measure import share
from udlens._util.tables import Row, Rows, T, grouped
from udlens.figures.chart import Axis, Chart, Style
from udlens.figures.lens import plot_with_words
from udlens.figures.readings import Reading, dots_chart, plain_rows, series_of, text_in
from udlens.figures.style import BLUE, GREEN, GREY, ORANGE, PINK
from udlens.figures.usage import plot_wrapped
from udlens.results.run import is_number

F1 = share("F1", "Of a linear probe for one label against the rest, on held-out lemmas.")
LEAD = share("Features' lead", "Their F1 minus that of as many other units, on the same lemmas.")
_BASES = {
    "features": Style("features"),
    "neurons": Style("neurons", ORANGE),
    "components": Style("principal components", GREEN),
    "random": Style("features of a random dictionary", GREY, dash=1),
}
ABOUT_PROBES = (
    "For each label, a linear probe reads the best units of one kind, and is scored on held-out "
    "lemmas of train and dev."
)
ABOUT_LEADS = (
    "The lead is the F1 of one feature minus that of one unit of the kind in the legend, so the "
    "feature is clearly better where a bar lies right of zero. No bar is corrected for the number "
    "of labels. n counts a label's held-out lemmas, and a label with too few is left out."
)
ABOUT_FEATURES = (
    "Of the features that beat chance for a label, the surest. Its precision and recall are "
    "on held-out lemmas of train and dev, which did not choose it. n counts those on which it "
    "fires."
)
#: More would not fit on a page.
_MOST_LABELS = 40
#: How far apart the lines stand at one k, so that none hides another's bar.
_SHIFT = 0.05


class OnLemmas(Reading):
    def over(self, key: str) -> str:
        return "held-out lemmas"


def by_place(rows: Rows) -> dict[str, list[Row]]:
    return grouped(plain_rows(rows), lambda row: f"{row['target']} at layer {row['layer']:.0f}")


def _by_basis(rows: Rows) -> dict[str, Row]:
    return {row["basis"]: row for row in rows}


def means_by_k(rows: Rows) -> dict[float, dict[str, Row]]:
    """Of one target and layer, the means over labels, by k and then by basis."""
    means = (row for row in rows if row["mean"] and row["basis"] in _BASES)
    return {k: _by_basis(own) for k, own in sorted(grouped(means, lambda row: row["k"]).items())}


def whole_layer(rows: Rows) -> Row:
    return _by_basis([row for row in rows if row["mean"]]).get("layer", {})


def _capped(labels: dict[str, T], which: str) -> tuple[dict[str, T], str]:
    """The first labels, and what a title says if those are not all."""
    cut = f" (the {_MOST_LABELS} {which} of {len(labels)})" if len(labels) > _MOST_LABELS else ""
    return dict(islice(labels.items(), _MOST_LABELS)), cut


def singles_by_label(rows: Rows) -> tuple[dict[str, dict[str, Row]], str]:
    """Of one target and layer, the rows at k = 1, by label and basis. The commonest are first."""
    singles = [r for r in rows if not r["mean"] and r["basis"] in _BASES and r["k"] == 1]
    labels = grouped(sorted(singles, key=lambda row: -row["lemmas"]), lambda row: row["label"])
    return _capped({label: _by_basis(own) for label, own in labels.items()}, "commonest")


def _curves(name: str, rows: Rows) -> Chart:
    means, series = means_by_k(rows), []
    for number, (basis, style) in enumerate(_BASES.items()):
        shift = _SHIFT * (number - (len(_BASES) - 1) / 2)
        readings = [
            OnLemmas("", [], [own.get(basis, {}) | {"place": place + shift}])
            for place, own in enumerate(means.values())
        ]
        series.append(series_of(readings, "place", "f1", style))
    x = Axis.counting("Units that the probe reads", [f"{k:.0f}" for k in means])
    y = Axis(replace(F1, name="F1, as a mean over labels"), limits=(-0.02, 1.02))
    whole = whole_layer(rows).get("f1")
    return Chart(name, x, y, series, {"the whole layer": whole} if is_number(whole) else {})


def _leads(name: str, rows: Rows) -> Chart:
    singles, cut = singles_by_label(rows)
    readings = {
        style: {
            f"{label} (n = {row['lemmas']:,.0f})": OnLemmas("", [], [row])
            for label, bases in singles.items()
            if (row := bases.get(basis))
        }
        for basis, style in _BASES.items()
        if basis != "features"
    }
    lead = Axis(replace(LEAD, name="One feature's lead in F1"))
    chart = dots_chart(f"{name}, by label{cut}", lead, "difference", readings)
    return replace(chart, levels={"no lead": 0.0} if chart.series else {})


def controls_charts(name: str, rows: Rows) -> list[Chart]:
    return [_curves(name, rows), _leads(name, rows)]


def subject_of(dictionaries: Rows) -> str:
    """How a caption opens, so that its figure can be understood alone."""
    named = (f"{row['dictionary']} at layer {row['layer']:.0f}" for row in dictionaries)
    names = ", ".join(dict.fromkeys(named))
    return f"Sparse features of {dictionaries[0]['model']}, from {names}. " if names else ""


def _inches(chart: Chart) -> float:
    return 1.3 + 0.26 * len(chart.y.names)


def controls_figure(controls: Rows, dictionaries: Rows = ()) -> Figure:
    """Show k features against k neurons, components or random features, from `tables/controls.csv`.

    With the rows of `tables/dictionary.csv`, it names its model and its dictionaries.
    """
    charts = [c for name, own in by_place(controls).items() for c in controls_charts(name, own)]
    caption = subject_of(dictionaries) + f"{ABOUT_PROBES} {ABOUT_LEADS}"
    size = 5.0, max(3.0, *map(_inches, charts))
    return plot_wrapped(charts, 2, size=size, bands=False, caption=caption)


def best_by_label(rows: Rows) -> tuple[dict[str, Row], str]:
    """Of one target and layer. `rows` is best first, by lemmas that are not held out."""
    labels = grouped(rows, lambda row: text_in(row, "label"))
    return _capped({label: own[0] for label, own in labels.items() if label}, "best")


def features_chart(name: str, rows: Rows) -> Chart:
    best, cut = best_by_label(rows)
    named = {f"{k}: feature {r['unit']:.0f} (n = {r['held_out']:,.0f})": r for k, r in best.items()}
    readings = {
        Style(key, colour): {
            feature: Reading(text_in(row, "top_words"), [], [{"share": row.get(key)}])
            for feature, row in named.items()
        }
        for key, colour in (("precision", BLUE), ("recall", PINK))
    }
    x = Axis(share("Precision and recall", ""), limits=(0, 1))
    chart = dots_chart(name + cut, x, "share", readings)
    return replace(chart, series=[replace(s, mark="bars") for s in chart.series], bar_width=0.35)


def features_figure(top_units: Rows, dictionaries: Rows = ()) -> Figure | None:
    """Show each label's best feature and its top words, from `tables/top_units.csv`.

    There is no figure if no feature has a label. With the rows of `tables/dictionary.csv`, it
    names its model and its dictionaries.
    """
    charts = [features_chart(name, own) for name, own in by_place(top_units).items()]
    if not (charts := [chart for chart in charts if chart.series]):
        return None
    caption = f"{subject_of(dictionaries)}{ABOUT_FEATURES} Its top words stand beside it."
    return plot_with_words(charts, [*map(_inches, charts)], caption)


def control_lines(rows: Rows) -> list[Row]:
    """The means over labels for W&B, whose panels have one name a line."""
    return [
        {"curve": f"{name}: {basis}", "k": k, "f1": row["f1"]}
        for name, own in by_place(rows).items()
        for k, bases in means_by_k(own).items()
        for basis, row in bases.items()
    ]
