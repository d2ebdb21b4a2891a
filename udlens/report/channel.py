"""Runs of the `channel` recipe: for each setting and behaviour, the headline, then each layer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

from udlens._util.measure import Measure
from udlens._util.tables import Row, Rows, grouped
from udlens.figures import channel as figures
from udlens.figures.channel import RATE, NoisyReading, at, spaced
from udlens.figures.nats import HEADLINE, Needed, about_nats, headline_of, nats_chart
from udlens.figures.usage import by_phenomenon
from udlens.report.blocks import Block, Figure, Pane, Section, Table
from udlens.report.cells import Cell, Column, counting, group_cell, interval_cell
from udlens.report.detail import Detail
from udlens.report.experiments import MINED
from udlens.report.grouping import Group, named_groups
from udlens.results import Run
from udlens.results.comparison import data_names, seed_groups

#: The tables that are read, each with the numbers and the texts that all of its rows have.
_TABLES = {
    "nats": (["layer", "kept", "highest_rate"], []),
    "channel": (["layer", "rate"], ["fitted_to"]),
    "through": (["layer", "rate"], ["fitted_to", "target"]),
    "crossed": (["layer", "rate"], ["channel_phenomenon"]),
}
_MEANINGS = {
    "used": "The rate that the model needs, through the channel that was fitted to the behaviour.",
    "read": "The rate that a linear probe needs, through the channel that was fitted to the probe.",
    "variance": "A control: what the model needs through a channel that only keeps variance.",
    "arbitrary": "A control: what it needs through one for the choice between two arbitrary words.",
    "used_margin": "What it needs to bring back the mean margin, in place of the accuracy.",
}
_BEYOND = (
    "“>” says that the highest rate was not enough. A cell is empty where too little is lost at "
    "rate 0 to tell."
)
_MEDIAN = " Seeds are averaged by their median, with an interval that covers each one's."


def channel_section(runs: Sequence[Run], detail: Detail) -> Section:
    groups, names = seed_groups(run for run in runs if run.task == "channel"), data_names(runs)
    section = Section("Nats used")
    medians = [
        row
        for data, alike in grouped(groups, lambda group: names[group[0].data]).items()
        for model, group in named_groups(alike, runs).items()
        for row in _add(section, model, data, group, detail)
    ]
    every = [row for group in groups for row in _rows(group, "nats")]
    caption = f"{headline_of(every)} This is its median over the layers that have one. {_BEYOND}"
    caption += " Seeds are averaged by their median too." if any(own[1:] for own in groups) else ""
    intro = (
        "How much information a model needs for its own grammar. While it runs, one layer passes "
        "through a channel, whose rate is raised until a behaviour is back. So many nats a piece "
        "are used. Beside them stand the nats that a probe needs to read the same feature. A "
        "better channel might do with fewer of either."
    )
    table = Table.of("Read against used, over all layers", medians, caption)
    return replace(section, blocks=[table], intro=intro)


def _add(section: Section, model: str, data: str, group: Group, detail: Detail) -> list[dict]:
    """Adds one setting's panes and findings, and gives its rows of the table of medians."""
    read = {table: by_phenomenon(_rows(group, table)) for table in _TABLES}
    subject, seeds, rows = f"{model} on {data.removeprefix(MINED)}", [r.name for r in group], []
    for name, nats in read["nats"].items():
        own, of = {table: read[table].get(name, []) for table in read}, f"{name}, {subject}"
        layers, found = Needed.along("layer", nats), f"On {data}, {_finding(model, name, nats)}"
        section.findings.append(found)
        blocks = [*_headline(name, nats), _curves(name, own["channel"])]
        section.panes.append(Pane(f"All layers: {of}", blocks, found, seeds=seeds, topic=name))
        section.panes += [
            Pane(
                f"Layer {layer:.0f}: {of}",
                _layer(name, own, layer),
                seeds=seeds,
                topic=name,
            )
            for layer in spaced(own["channel"], "layer", math.ceil(detail.share * len(layers)))
        ]
        cells = {_column(key): _cell(_over_layers(layers, key), key) for key in HEADLINE}
        rows.append({Column("Behaviour and model"): group_cell(group, of), **cells})
    return rows


def _rows(group: Group, table: str) -> list[Row]:
    numbers, texts = _TABLES[table]
    return [
        row | {figures.SEED_RUN: run}
        for run in group
        for row in run.table(table, numbers, ["phenomenon", *texts])
    ]


def _column(key: str, what: Measure | None = None) -> Column:
    name = key.capitalize().replace("_", ", by ")
    what = what or Measure(name, RATE.unit, _MEANINGS[key])
    return Column(name, what, "" if key in HEADLINE else "Further controls")


def _cell(needed: Needed, key: str) -> Cell:
    ends = needed.interval(key)
    return Cell(
        needed.text(key), needed.mean(key), ends=ends, over=needed.over(key) if ends else ""
    )


def _over_layers(layers: Sequence[Needed], key: str) -> Needed:
    """A single layer keeps its interval."""
    if not layers[1:]:
        return layers[0]
    found = [nats for own in layers if (nats := own.mean(key)) is not None]
    return Needed.of(
        [{key: median(found or [math.nan]), "highest_rate": layers[0].mean("highest_rate")}]
    )


def _headline(name: str, rows: Rows) -> list[Block]:
    layers = Needed.along("layer", rows)
    caption, seeds = f"{headline_of(rows)} {_BEYOND}", _MEDIAN if layers[0].runs[1:] else ""
    body = [
        {counting("Layer"): own.mean("layer")} | {_column(k): _cell(own, k) for k in _MEANINGS}
        for own in layers
    ]
    return [
        Figure("Nats read against nats used", [nats_chart(name, rows)], about_nats(rows) + seeds),
        Table.of("Nats read against nats used: the values", body, caption + seeds),
    ]


def _curves(name: str, rows: Rows, *layers: float) -> Figure:
    shown = layers or spaced(rows, "layer", figures.ACROSS)
    charts = figures.curve_charts(name, rows, shown) if shown else []
    caption = figures.described(row["fitted_to"] for row in rows)
    return Figure("What is back at each rate", charts, caption)


def _layer(name: str, own: Mapping[str, Rows], layer: float) -> list[Block]:
    rows, (key, what) = at(own["channel"], "layer", layer), figures.measure_of(own["channel"])
    body = [
        {Column("Rate", replace(RATE, digits=4)): rate}
        | {
            _column(column, what): interval_cell(
                NoisyReading.of(at(same, "fitted_to", kind)), key, what
            )
            for kind, column in figures.COLUMNS.items()
        }
        for rate, same in grouped(rows, lambda row: row["rate"]).items()
    ]
    title = f"What is back at each rate, at layer {layer:.0f}"
    about = figures.described(row["fitted_to"] for row in rows)
    through = figures.through_charts(name, own["through"], layer)
    crossed = [figures.crossed_chart(name, own["crossed"], layer)]
    return [
        _curves(name, own["channel"], layer),
        Table.of(title, body, f"{what.name}, through each channel. {about}", folded=True),
        Figure("What else gets through", through, figures.THROUGH),
        Figure("Through another behaviour's channel", crossed, figures.CROSSED),
    ]


def _finding(model: str, name: str, rows: Rows) -> str:
    """It covers every layer, since the best of many would flatter."""
    layers, kept = Needed.along("layer", rows), f"{100 * rows[0]['kept']:g}%"
    medians = {key: _over_layers(layers, key).text(key).replace(">", "over") for key in HEADLINE}
    text = f"{model} was measured by all that it predicts ({name})."
    if (accuracy := NoisyReading.of(rows).mean("unedited_accuracy")) is not None:
        text = f"{model} chooses the right form ({name}) in {accuracy:.0%} of pairs."
    if any(row.get("scored") == "sentence" for row in rows):
        text += " Too few of them have a controlling word, so whole sentences were scored."
    if any(row.get("balanced") == 0 for row in rows):
        text += " The pairs are not balanced, so a rate of 0 need not give 50%."
    if not (known := [own.mean("layer") for own in layers if own.text("used")]):
        always = " with every seed" if layers[0].runs[1:] else ""
        return f"{text} That is not clearly better than chance{always}, so no nats are counted."
    where = f"the median over {len(known)} layers" if known[1:] else f"at layer {known[0]:.0f}"
    text += (
        f" To win back {kept} of what it loses at a rate of 0, it needs a channel of "
        f"{medians['used']} nats a piece ({where})."
    )
    if endless := sum(math.inf in (own.interval("used") or ()) for own in layers):
        where = f" at {_layers(endless)}" if layers[1:] else ""
        text += f" That is uncertain: its interval has no upper end{where}."
    for key, who in (
        ("read", "To read the feature, a probe needs"),
        ("variance", "Through a channel that knows no task, the model needs"),
    ):
        if medians[key]:
            text += f" {who} {medians[key]}, which is {_compared(layers, key)}."
    return text


def _compared(layers: Sequence[Needed], key: str) -> str:
    """Clearly means that the two intervals do not meet."""
    ends = [(a, b) for own in layers if (a := own.interval(key)) and (b := own.interval("used"))]
    counts = {
        "more": sum(other[0] > used[1] for other, used in ends),
        "less": sum(other[1] < used[0] for other, used in ends),
    }
    said = [f"{word} at {_layers(n)}" if layers[1:] else word for word, n in counts.items() if n]
    return f"clearly {' and '.join(said)}" if said else "not clearly different"


def _layers(count: int) -> str:
    return "1 layer" if count == 1 else f"{count} layers"
