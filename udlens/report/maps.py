"""Maps of tags: a run's own, and three side by side from least to most compressed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from udlens._util.tables import grouped
from udlens.figures.maps import map_chart, map_title
from udlens.report.blocks import Figure, Pane, Section
from udlens.report.compression import ALONG, CHEAP_LOSS, place_on_curve
from udlens.report.detail import Detail
from udlens.report.grouping import benchmarks
from udlens.results.comparison import labels
from udlens.results.measures import measure
from udlens.results.run import SEED, Run

_CAPTION = (
    "Each dot is a dev word, coloured by its gold UPOS, and placed by its tag, the compressed code "
    "of its vector. Near dots have like tags; the axes mean nothing. Token tags see the sentence, "
    "and type tags only the word."
)
_LEAST_POINTS = 150


def _titles(run: Run) -> dict[str, str]:
    """Of its tables of maps, such as `map_tsne_token`, without those along a curve."""
    tables = sorted(name for name in run.files("tables/map_*_*.csv") if name.count("_") == 2)
    return {table: map_title(*table.split("_")[1:]) for table in tables}


def _figure(title: str, maps: list[tuple[str, Run, str]], detail: Detail) -> Figure:
    """Each map is a chart's title, a run, and one of its tables."""
    charts, notice = [], ""
    for name, run, table in maps:
        rows = run.table(table, ["x", "y"], ["upos"])
        shown = detail.first(rows, _LEAST_POINTS)
        notice = detail.notice(len(shown), len(rows), "dots")
        dots = [(round(row["x"], 2), round(row["y"], 2), row["upos"]) for row in shown]
        chart = map_chart(name, dots)
        charts.append(replace(chart, series=[replace(s, runs=[run.name]) for s in chart.series]))
    return Figure(title, charts, _CAPTION + notice)


def own_maps(run: Run, detail: Detail) -> Figure:
    maps = [(title, run, table) for table, title in _titles(run).items()]
    return _figure("Maps of tags", maps, detail)


@dataclass
class _Stop:
    """One place along a curve that has maps, whose tables' names end in `suffix`."""

    label: str
    rate: float
    score: float
    run: Run
    suffix: str = ""


def maps_section(runs: Sequence[Run], detail: Detail) -> Section:
    panes = []
    mapped = [run for run in runs if run.value("val/i_xt") is not None and _titles(run)]
    for benchmark in benchmarks([run for run in mapped if not run.annealed], runs):
        sweeps = grouped((group[0] for group in benchmark.groups), lambda r: r.signature(*ALONG))
        curves = [stops for sweep in sweeps.values() if len(stops := _stops(sweep)) > 1]
        names = labels([stops[0].run for stops in curves], SEED, *ALONG, with_method=True)
        for name, stops in zip(names, curves, strict=True):
            shown = _three(stops)
            for table, title in _titles(stops[0].run).items():
                maps = [(head, stop.run, table + stop.suffix) for head, stop in shown.items()]
                figure = _figure(title, maps, detail)
                own = [*dict.fromkeys(stop.run.name for stop in shown.values())]
                panes.append(Pane(f"{title}: {name} on {benchmark.name}", [figure], seeds=own))
    intro = "Words' tags laid out in two dimensions, from the least compression to the most."
    return Section("Maps", panes=panes, intro=intro)


def _stops(sweep: list[Run]) -> list[_Stop]:
    first, sampled = sweep[0], f"{sweep[0].score}_sampled"
    tables = first.files("tables/map_*_point*.csv")
    along = [
        _Stop("", row["i_xt"], row[sampled], first, suffix)
        for row in (first.table("curve", ["point", "i_xt", sampled]) if tables else [])
        if min(_titles(first)) + (suffix := f"_point{row['point']:.0f}") in tables
    ]
    return along or [
        _Stop(
            place_on_curve(run), run.value("val/i_xt") or 0, run.value(f"val/{sampled}") or 0, run
        )
        for run in sweep
    ]


def _three(stops: list[_Stop]) -> dict[str, _Stop]:
    """The least compression, the most that is still cheap, and the most of all, by their titles."""
    least, *between, most = sorted(stops, key=lambda stop: -stop.rate)
    cheap = [stop for stop in between if stop.score >= least.score - CHEAP_LOSS]
    shown = [least, *(cheap or between[:1])[-1:], most]
    return {
        measure("val/i_xt").text(stop.rate) + (stop.label and f" ({stop.label})"): stop
        for stop in shown
    }
