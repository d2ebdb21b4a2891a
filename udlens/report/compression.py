"""What changes as tags are compressed: sweeps of beta, curve runs and annealed runs together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from udlens._util.tables import grouped
from udlens.figures.chart import Chart
from udlens.figures.plane import add_ceiling, rate_chart
from udlens.figures.probes import reading_keys
from udlens.figures.readings import Curve, Reading
from udlens.report.blocks import Block, Figure, Section, Table
from udlens.report.cells import Column, group_cell, reading_cell
from udlens.report.experiments import target_name
from udlens.report.grouping import Benchmark, Group, benchmarks, legend_styles
from udlens.report.layer_rates import layer_sweeps
from udlens.report.terms import TAGS
from udlens.results.comparison import best_on_dev, describe, labels, mean_of
from udlens.results.measures import BITS_IN_A_NAT, PROBES, SPLIT_NAMES, measure
from udlens.results.run import BETA, SEED, TARGET_RATE, Run
from udlens.stats.limits import possible

#: The settings that move a run along its curve.
ALONG = (BETA, TARGET_RATE, "rate")
#: Compression is cheap while it costs no more of the score than this.
CHEAP_LOSS = 0.03
_RATE, _CONTEXT = "val/i_xt", "val/i_context"


def compression_section(runs: Sequence[Run]) -> Section:
    blocks: list[Block] = []
    findings = []
    for benchmark in benchmarks([run for run in runs if run.task == "parser"], runs):
        curves = _curves(benchmark)
        if sum(len(curve.readings) for curve in curves) > 1:
            blocks += [
                _trade_off(benchmark, curves),
                _points_table(benchmark, curves),
                _by_split(benchmark, curves),
                _context(benchmark, curves),
                _probes(benchmark, curves),
            ]
            findings += _findings(benchmark, curves)
        for sweep in layer_sweeps(benchmark):
            blocks += [sweep.figure(), sweep.table()]
            findings += sweep.findings()
    intro = (
        "How much of a word's vector a task needs. Each vector is compressed into a tag, and the "
        "task is done from the tags alone. The charts show what is lost as the rate falls."
    )
    return Section("Trade-off", blocks, findings=findings, intro=intro)


def _curves(benchmark: Benchmark) -> list[Curve]:
    """Old, corrected and current bounds differ in signature, so they never share a curve."""
    found: list[list[Reading]] = []
    single: list[Group] = []
    for group in benchmark.groups:
        if own := _own_curve(group):
            found.append(own)
        elif mean_of(group, _RATE) is not None:
            single.append(group)
    for sweep in grouped(single, lambda group: group[0].signature(*ALONG)).values():
        sweep.sort(key=lambda g: (-(g[0].settings.get(BETA) or 0), mean_of(g, _RATE)))
        found.append([Reading(place_on_curve(g[0]), g, [run.summary for run in g]) for g in sweep])
    firsts = [readings[0].runs[0] for readings in found]
    mixed = len({run.bounds for run in firsts}) > 1
    names: dict[Run, str] = {}
    for bounds, alike in grouped(firsts, lambda run: run.bounds).items():
        mark = " (format 1)" if mixed and bounds != "current" else ""
        own_names = labels(alike, SEED, *ALONG, with_method=mixed)
        names |= {run: name + mark for run, name in zip(alike, own_names, strict=True)}
    styles = legend_styles([names[r] for r in firsts], [r.method for r in firsts])
    return list(map(Curve, (names[run] for run in firsts), styles, found))


def place_on_curve(run: Run) -> str:
    return describe(run, [key for key in ALONG if run.settings.get(key) is not None])


def _own_curve(group: Group) -> list[Reading]:
    """The points that a curve run or an annealed run gives by itself, matched over seeds."""
    rows = [(run, row) for run in group for row in _curve_rows(run)]
    readings = []
    for pairs in grouped(rows, lambda pair: pair[1].get("val/point", pair[1]["beta"])).values():
        reading = Reading("", [run for run, _ in pairs], [row for _, row in pairs])
        tags = set(reading.values("anneal/k"))
        count = f", {min(tags):.0f} tag{'s' * (tags != {1})} grown" if len(tags) == 1 else ""
        readings.append(replace(reading, label=f"β={reading.mean('beta'):.3g}{count}"))
    if group[0].annealed:
        return readings
    # A curve run is steered to its rates. Its betas follow, and near 0 they are noise.
    readings.sort(key=lambda reading: reading.mean(_RATE) or 0)
    return [replace(r, label=f"rate {n} of {len(readings)}") for n, r in enumerate(readings, 1)]


def _curve_rows(run: Run) -> list[dict[str, Any]]:
    """Rows under the keys that a summary has."""
    if run.annealed:
        return _rounds(run)
    if "rate" in run.settings:
        return []
    rows = map(possible, run.table("curve", ["beta", "i_xt"]))
    return [{_summary_key(name): value for name, value in row.items()} for row in rows]


def _rounds(run: Run) -> list[dict[str, Any]]:
    """Each round's `val/` keys are from during training, and its `anneal/` ones are final."""
    rounds = []
    for row in (row for row in run.history if "anneal/beta" in row):
        own = {key.replace("anneal/", "val/"): v for key, v in row.items() if "anneal/" in key}
        rounds.append(row | (own if run.bounds == "current" else {}) | {"beta": row["anneal/beta"]})
    if rounds and run.finished:  # whose checkpoint is the last round's
        rounds[-1] |= {key: run.summary[key] for key in rounds[-1].keys() & run.summary.keys()}
    return rounds


def _summary_key(column: str) -> str:
    if column == "beta" or column.startswith(("probe/", "train/", "test/")):
        return column
    split, _, rest = column.partition("_")
    return f"{split}/{rest}" if split in ("train", "test") else f"val/{column}"


def _chart(title: str, x: str, y: str, curves: list[Curve]) -> Chart:
    return rate_chart(title, x, y, [curve.series(x, y) for curve in curves])


def _trade_off(benchmark: Benchmark, curves: list[Curve]) -> Figure:
    score = _chart("Score against rate", _RATE, f"val/{benchmark.score}_sampled", curves)
    plane = _chart("Information plane", _RATE, "val/i_yt", curves)
    caption = (
        f"{TAGS} On dev, with a point for each degree of compression. Up and to the left is "
        "better: a higher score from fewer nats."
    )
    levels, notes = {}, {plane.title: f"Y is {target_name(benchmark.groups[0][0].targets[0])}."}
    if baselines := [group for group in benchmark.groups if _is_baseline(group, benchmark.score)]:
        best = best_on_dev(baselines)
        score.levels = {best[0].method: mean_of(best, f"val/{benchmark.score}") or 0}
        levels = {best[0].method: [run.name for run in best]}
        notes[score.title] = "The dashed level is the best method with no bottleneck noise."
    readings = [reading for curve in curves for reading in curve.readings]
    if entropies := [h for reading in readings if (h := _entropy(reading)) is not None]:
        add_ceiling(plane, max(entropies))
        notes[plane.title] += " I(Y;T) cannot pass the rate, or H(Y), the entropy of Y."
    if slacks := [slack for reading in readings for slack in reading.values("val/h_y_slack")]:
        notes[plane.title] += (
            f" H(Y) may be too high by up to {max(slacks):.2f} nats, a slack that each interval "
            "allows for."
        )
    if any(run.bounds == "old" for reading in readings for run in reading.runs):
        notes[plane.title] += " Runs whose I(Y;T) is old are left off the information plane."
    return Figure(f"Trade-off on {benchmark.name}", [score, plane], caption, levels, notes)


def _is_baseline(group: Group, score: str) -> bool:
    scored = mean_of(group, f"val/{score}") is not None
    return scored and mean_of(group, _RATE) is None and group[0].info["method"] != "gold-pos"


def _entropy(reading: Reading) -> float | None:
    own = reading.mean("val/h_y")
    return mean_of(reading.runs, "val/h_y") if own is None else own


def _by_split(benchmark: Benchmark, curves: list[Curve]) -> Figure:
    trained = [c for c in curves if sum(bool(r.values("train/i_xt")) for r in c.readings) > 1]
    charts = []
    for title, y in (("Score against rate", f"{benchmark.score}_sampled"), ("I(Y;T)", "i_yt")):
        series = [
            curve.series(f"{split}/i_xt", f"{split}/{y}", SPLIT_NAMES[split], dash)
            for curve in trained
            for dash, split in enumerate(("val", "train", "test"))
        ]
        charts.append(rate_chart(title, _RATE, f"val/{y}", series))
    caption = (
        f"{TAGS} They are scored on the sentences that they were trained on, and on held-out ones. "
        "A gap that closes to the left means that compression curbs overfitting. On train, I(Y;T) "
        "is not to be trusted: both of its terms were fitted there."
    )
    return Figure(f"Train and held-out on {benchmark.name}", charts, caption)


def _context(benchmark: Benchmark, curves: list[Curve]) -> Figure:
    score = _chart("Score against context", _CONTEXT, f"val/{benchmark.score}_sampled", curves)
    plane = _chart("I(Y;T) against context", _CONTEXT, "val/i_yt", curves)
    caption = f"{TAGS} On dev, against only the nats that a tag takes from other words."
    return Figure(f"Context on {benchmark.name}", [score, plane], caption)


def _probes(benchmark: Benchmark, curves: list[Curve]) -> Figure:
    charts = []
    for key, probe in PROBES.items():
        series = []
        for curve in curves:
            discrete = bool(curve.readings[0].runs[0].info.get("discrete"))
            sampled, mean = reading_keys(key, discrete)
            series.append(curve.series(_RATE, sampled, "sampled", 0))
            series.append(curve.series(_RATE, mean, "mean or likeliest", 1))
        chart = rate_chart(probe.name, _RATE, key, series)
        if all(point.y >= 0 for point in chart.points):  # one scale, so that the probes compare
            chart.y = replace(chart.y, limits=(0, 1))
        readings = (reading for curve in curves for reading in curve.readings)
        if floors := [value for r in readings for value in r.values(f"{key}_baseline")]:
            chart.levels = {"majority class": floors[0]}
        if len(chart.points) > 2:
            charts.append(chart)
    caption = (
        f"{TAGS} Probes show what else the tags still know as the rate falls, on dev. Solid lines "
        "read sampled tags. Dashed ones read the mean or likeliest tag, which has no noise, and "
        "can carry more than the rate pays for."
    )
    return Figure(f"Probes against compression on {benchmark.name}", charts, caption)


def _points_table(benchmark: Benchmark, curves: list[Curve]) -> Table:
    scores = f"{benchmark.score}_sampled", benchmark.score
    names = ("i_xt", "i_xt_sequence", *scores, "i_yt", "h_y_slack", "i_context", "code_length")
    keys = [f"val/{name}" for name in names]
    seeded = any(len(reading.runs) > 1 for curve in curves for reading in curve.readings)
    rows = [
        {
            "Curve": curve.name,
            "Point": group_cell(reading.runs, reading.label),
            **{Column.of(key): reading_cell(reading, key) for key in keys},
            "Seeds": len(reading.runs) if seeded else None,
        }
        for curve in curves
        for reading in curve.readings
    ]
    caption = "The points of the trade-off between the score and the rate, on dev."
    return Table.of(f"Trade-off points on {benchmark.name}", rows, caption, folded=True)


def _findings(benchmark: Benchmark, curves: list[Curve]) -> list[str]:
    key = f"val/{benchmark.score}_sampled"
    score = measure(key)
    found = [
        (point, curve.name if reading.runs[0].spans_rates else f"{curve.name}, {reading.label}")
        for curve in curves
        for reading in curve.readings
        if (point := reading.point(_RATE, key))
    ]
    if len(found) < 2:
        return []

    def nats(rate: float) -> str:
        return f"{rate:.2f} nats ({rate * BITS_IN_A_NAT:.2f} bits) a word"

    best, who = max(found, key=lambda pair: (pair[0].y, -pair[0].x))
    near = [pair for pair in found if pair[0].y >= best.y - CHEAP_LOSS]
    cheap, cheap_who = min(near, key=lambda pair: pair[0].x)
    name = score.name[0].lower() + score.name[1:]
    text = (
        f"On {benchmark.name}, {name} on dev peaks at {score.text(best.y)}, when tags keep "
        f"{nats(best.x)} ({who})."
    )
    if cheap is not best:
        return [f"{text} It is still {score.text(cheap.y)} with {nats(cheap.x)} ({cheap_who})."]
    if lower := [point for point, _ in found if point.x < best.x]:
        below = max(lower, key=lambda point: point.y)
        text += f" With more compression the best is {score.text(below.y)}, at {nats(below.x)}."
    return [text]
