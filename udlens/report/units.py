"""A tagger's character units: the explorer, and the charts of their PDI."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from udlens.figures.units import ablation_chart, activation_chart, pdi_chart, ppdi_chart
from udlens.report.blocks import Block, Explorer, Figure, Pane, Section
from udlens.report.detail import Detail, from_document
from udlens.results import Run

_ABLATION = ("silenced", "highest_first", "lowest_first", "random", "random_min", "random_max")
_LEAST_WORDS = 6


def explorer_section(runs: Sequence[Run], detail: Detail) -> Section:
    explorer = partial(_explorer, detail=detail)
    panes = [Pane.of(run, *from_document(run, "activations", explorer)) for run in runs]
    intro = "What each of a tagger's units does as it reads a word, letter by letter."
    return Section("Unit explorer", panes=panes, intro=intro)


def _explorer(activations: dict[str, Any], detail: Detail) -> list[Block]:
    words = detail.first(activations["words"], _LEAST_WORDS)
    pdi = [float(value) for value in activations["pdi"]]
    for entry in words:
        if np.array(entry["percent"], dtype=int).shape != (len(pdi), len(entry["word"])):
            raise ValueError("a word needs a value for each unit and character")
    shown = {"forward_units": int(activations["forward_units"]), "pdi": pdi, "words": words}
    word, top = words[0], int(np.argmax(pdi))
    values = [percent / 100 for percent in word["percent"][top]]
    chart = activation_chart(f"Unit {top} along {word['word']}", list(word["word"]), values)
    caption = (
        "Each row is a character unit, and each cell its activation after that character: red is "
        "positive and blue negative. → reads the word forward, and ← backward. Choose a row, by "
        "touch or with the arrow keys, to chart it."
    )
    caption += detail.notice(len(words), len(activations["words"]), "words")
    about = (
        "The activation of one hidden unit of a part-of-speech tagger, after each character of one "
        "word. The unit reads forward or backward, and its PDI is on train's frequent word types."
    )
    return [Explorer("Every unit along a word", shown, chart, caption, about)]


def pdi_figure(run: Run) -> Figure:
    rows = run.table("pdi_units", ["unit", "pdi", "null"], ["direction"])
    pair = run.options.get("pdi.pair") or ["one tag", "another"]
    caption = (
        "A bar for each hidden unit that reads a word's characters, on train's frequent word types."
    )
    chance = (
        "The black line is that unit's mean PDI with the labels shuffled, so only the height above "
        "it is evidence."
    )
    if excluded := run.options.get("pdi.excluded_tags"):
        chance += f" This PDI leaves out these tags: {', '.join(excluded)}."
    charts = [pdi_chart(rows), ppdi_chart(rows, pair)]
    return Figure("Character units", charts, caption, notes={charts[0].title: chance})


def ablation_figure(run: Run) -> Figure:
    chart = ablation_chart(run.table("ablation", _ABLATION))
    caption = (
        "The tagger's dev accuracy as more and more of its units are silenced. PDI finds the "
        "units that matter only as far as silencing the highest first hurts sooner than other "
        "orders do. Error bars give the range over random orders."
    )
    return Figure("Ablation", [chart], caption)
