"""Figures of attention heads: the best one for each relation, and which are worth drawing."""

from dataclasses import replace

from matplotlib.figure import Figure

from udlens._util.tables import Row, Rows, grouped
from udlens.figures.arcs import head_svg
from udlens.figures.chart import INTERVAL_OVER, Axis, Chart, Point, Series, Style
from udlens.figures.plotting import plot
from udlens.figures.readings import Reading, plain_rows
from udlens.figures.style import GREY, ORANGE
from udlens.pairs.scores import ALL
from udlens.results.measures import measure

_SHOWN_RELATIONS = 24


def _better_directions(rows: Rows) -> list[Row]:
    """Each relation in the direction whose best head does better on train, the commonest first."""
    rivals = grouped(rows, lambda row: (row["relation"], row["direction"] == "undirected"))
    better = [max(own, key=lambda row: row["train_accuracy"]) for own in rivals.values()]
    return sorted(better, key=lambda row: -row["arcs"])


def telling(rows: Rows) -> list[Row]:
    """The relations, first those where a head surely gets the most arcs that an offset misses."""
    own = [row for row in _better_directions(rows) if row["relation"] != ALL]
    return sorted(own, key=lambda row: (row["baseline"] - row["accuracy_low"]) * row["arcs"])


def telling_examples(best_heads: Rows, head_arcs: Rows) -> list[tuple[Row, Rows]]:
    """For the relations that the example sentence has, each best head once, with its arcs."""
    heads = grouped(head_arcs, lambda row: (row["layer"], row["head"]))
    present = {row["relation"] for row in head_arcs}
    return [
        (best, words)
        for best in telling(best_heads)
        if best["relation"] in present and (words := heads.pop((best["layer"], best["head"]), None))
    ]


def best_head_svg(best_heads: Rows, head_arcs: Rows) -> str | None:
    examples = telling_examples(best_heads, head_arcs)
    return head_svg(examples[0][1]) if examples else None


def heads_chart(rows: Rows) -> Chart:
    shown = _better_directions(rows)[:_SHOWN_RELATIONS]
    names = [
        f"{row['relation']}, {row['direction'].replace('_', ' ')}: "
        f"layer {row['layer']:.0f}, head {row['head']:.0f}"
        for row in shown
    ]
    styles = {
        "accuracy": Style("the best head on train"),
        "baseline": Style("the best fixed offset", ORANGE, dash=2),
        "control_accuracy": Style("the best head with random weights", GREY, dash=1),
    }
    series = []
    for key, style in styles.items():
        dots = [
            Point(row[key], place, x_interval=Reading("", [], [row]).interval(key))
            for place, row in enumerate(shown)
            if key in row
        ]
        series.append(Series(dots, style, "dots", spread=INTERVAL_OVER + "sentences"))
    accuracy = Axis(replace(measure("attention/accuracy"), name="Dev accuracy"), limits=(0, 1.02))
    return Chart("Attention heads", accuracy, Axis.counting("", names), series)


def heads_figure(rows: Rows) -> Figure:
    """Show each relation's best attention head, from the rows of `tables/best_heads.csv`."""
    chart = heads_chart(plain_rows(rows))
    return plot([chart], 1, (8.5, 1.6 + 0.24 * len(chart.y.names)))
