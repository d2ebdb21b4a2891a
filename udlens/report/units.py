"""A tagger's character units: the explorer, and the charts of their PDI."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.style import BLUE, GREY, ORANGE, PALETTE
from udlens.report.blocks import Block, Explorer, Figure, Pane, Section
from udlens.report.detail import Detail, from_document
from udlens.results import Run
from udlens.results.measures import Measure, measure
from udlens.results.run import is_number

PDI = Measure(
    "PDI",
    "nats",
    "The information between a unit's activation and a word type's label.",
    digits=3,
)
_DIRECTIONS = (Style("forward", BLUE), Style("backward", ORANGE))
_LEAST_WORDS = 6


def explorer_section(runs: Sequence[Run], detail: Detail) -> Section:
    panes = [
        Pane(
            run.name,
            from_document(run, "activations", lambda a: _explorer(a, detail)),
            run=run.name,
        )
        for run in runs
    ]
    return Section("Unit explorer", panes=panes)


def _explorer(activations: dict[str, Any], detail: Detail) -> list[Block]:
    words = detail.first(activations["words"], _LEAST_WORDS)
    pdi = [float(value) for value in activations["pdi"]]
    for entry in words:
        if np.array(entry["percent"], dtype=int).shape != (len(pdi), len(entry["word"])):
            raise ValueError("a word needs a value for each unit and character")
    shown = {"forward_units": int(activations["forward_units"]), "pdi": pdi, "words": words}
    word, top = words[0], int(np.argmax(pdi))
    path = [Point(place, value / 100) for place, value in enumerate(word["percent"][top])]
    chart = Chart(
        f"Unit {top} along {word['word']}",
        Axis.counting("Character", list(word["word"])),
        Axis(Measure("Activation"), limits=(-1, 1)),
        [Series(path)],
    )
    caption = (
        "Each row is a character unit, and each cell its activation after that character: red is "
        "positive and blue negative. → reads the word forward, and ← backward. Choose a row, by "
        "touch or with the arrow keys, to chart it."
    )
    caption += detail.notice(len(words), len(activations["words"]), "words")
    return [Explorer("Every unit along a word", shown, chart, caption)]


def pdi_figure(run: Run) -> Figure:
    rows = run.table("pdi_units", ["unit", "pdi", "null"], ["direction"])
    ranked = sorted(rows, key=lambda row: -row["pdi"])

    def bars(key: str, placed: list[tuple[float, dict[str, Any]]]) -> list[Series]:
        return [
            Series(
                [
                    Point(x, row[key], f"unit {row['unit']:.0f}")
                    for x, row in placed
                    if row["direction"] == style.name and is_number(row.get(key))
                ],
                style,
                "bars",
            )
            for style in _DIRECTIONS
        ]

    by_rank = list(enumerate(ranked, 1))
    null = Series(
        [Point(x, row["null"]) for x, row in by_rank], Style("shuffled", "#000000"), "trace"
    )
    pair = " minus ".join(map(str, run.options.get("pdi.pair") or ["one tag", "another"]))
    ppdi = Measure("PPDI", "", "A unit's mean base measure on one tag minus that on another.", 3)
    by_unit = bars("ppdi", [(row["unit"], row) for row in rows])
    charts = [
        Chart(
            "Units by PDI", Axis.counting("Rank"), Axis(PDI), [*bars("pdi", list(by_rank)), null]
        ),
        Chart(f"PPDI: {pair}", Axis.counting("Unit"), Axis(ppdi), by_unit),
    ]
    caption = (
        "A bar for each character unit. The black line is that unit's mean PDI with the tags "
        "shuffled, so only the height above it is evidence."
    )
    return Figure("Character units", charts, caption)


def ablation_figure(run: Run) -> Figure:
    orders = {
        "highest_first": Style("highest PDI first", PALETTE[4]),
        "lowest_first": Style("lowest PDI first", PALETTE[2]),
        "random": Style("random", GREY),
    }
    rows = run.table("ablation", ["silenced", *orders, "random_min", "random_max"])
    series = [
        Series(
            [
                Point(
                    row["silenced"],
                    row[key],
                    y_interval=(row["random_min"], row["random_max"]) if key == "random" else None,
                )
                for row in rows
            ],
            style,
        )
        for key, style in orders.items()
    ]
    chart = Chart(
        "Dev accuracy", Axis.counting("Units silenced"), Axis(measure("val/upos")), series
    )
    caption = (
        "If PDI finds the units that matter, silencing the highest first hurts soonest. Bars give "
        "the range over random orders."
    )
    return Figure("Ablation", [chart], caption)
