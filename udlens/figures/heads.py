"""Figures of attention heads: the best one for each relation, and its arcs on a sentence."""

from collections import defaultdict
from dataclasses import replace

from matplotlib.figure import Figure

from udlens._util.tables import Row, Rows, grouped
from udlens.figures.arcs import Arc, Look, sentence_svg
from udlens.figures.chart import INTERVAL_OVER, Axis, Chart, Point, Series, Style
from udlens.figures.plotting import plot
from udlens.figures.readings import Reading, plain_rows
from udlens.figures.style import GREY, ORANGE
from udlens.figures.vector import captioned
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


def examples(best_heads: Rows, arcs: Rows) -> list[tuple[Row, Rows]]:
    """Each relation's best head, with its arcs on a sentence that has that relation.

    The rows of `head_arcs` are all of one sentence, and so serve only for its relations.
    """
    found = grouped(arcs, lambda row: (row.get("example_of"), row["layer"], row["head"]))
    shown = list[tuple[Row, Rows]]()
    for best in telling(best_heads):
        place = best["layer"], best["head"]
        words = found.get((best["relation"], *place)) or found.get((None, *place), [])
        if any(word["relation"] == best["relation"] for word in words):
            shown.append((best, words))
    return shown


def head_title(best: Row) -> str:
    return f"Layer {best['layer']:.0f}, head {best['head']:.0f}, the best for {best['relation']}"


def head_caption(best: Row) -> str:
    own, other = best["direction"].split("_to_")
    return (
        f"A dev sentence, with its gold tree above and the arcs of {best['relation']} in blue. "
        "Below, an arrow goes from each word to the word that this attention head attends to most. "
        f"Those from the relation's {own} are blue if they reach its {other}, and red and dashed "
        "if not. All others are grey. The sentence was chosen by its length alone. Over all of "
        f"dev, the attention head finds {best['accuracy']:.0%} of {best['arcs']:,.0f} such "
        f"arcs, and a fixed offset {best['baseline']:.0%}."
    )


def head_svg(best: Row, words: Rows) -> str:
    """Only the arrows by which the head is scored on its relation are right or wrong."""
    gold, wanted = [], defaultdict(set)
    for number, word in enumerate(words, 1):
        head, scored = int(word["gold_head"]), word["relation"] == best["relation"]
        gold.append(Arc(head, word["relation"], "marked" if scored else "plain"))
        if scored:
            start, end = (number, head)[:: 1 if best["direction"].startswith("dependent") else -1]
            wanted[start].add(end)
    attention = []
    for number, word in enumerate(words, 1):
        other = int(word["attends_to"])
        verdict: Look = "marked" if other in wanted.get(number, ()) else "wrong"
        attention.append(Arc(other or -1, "", verdict if number in wanted else "faint"))
    return sentence_svg([word["form"] for word in words], [], gold, attention, attention=True)


def best_head_svg(best_heads: Rows, arcs: Rows) -> str | None:
    for best, words in examples(best_heads, arcs):
        return captioned(head_svg(best, words), head_title(best), [head_caption(best)])
    return None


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
