"""One run by itself: its own charts, every result and every setting."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch

from udlens._util.tables import grouped
from udlens.figures.chart import Series
from udlens.figures.information import annealing_charts
from udlens.figures.plane import rate_chart
from udlens.figures.vector import picture_svg
from udlens.report.blocks import Drawing, Figure, Pane, Section, Table
from udlens.report.cells import Cell, Column, setting_cell
from udlens.report.detail import Detail
from udlens.report.maps import own_maps
from udlens.report.overview import RING, epoch_points, reported_at
from udlens.report.terms import TAGS
from udlens.report.units import ablation_figure, pdi_figure
from udlens.results.comparison import differing
from udlens.results.measures import SPLIT_NAMES, measure
from udlens.results.run import SEED, Run
from udlens.studies import STUDIES

#: A run folder's pictures whose numbers the report draws or lists itself.
_REDRAWN = (
    "ablation", "activation", "annealing", "curve", "hierarchy", "information_plane", "map_*",
    "pdi", "ppdi", "probes*", *(name for entry in STUDIES.values() for name in entry.figures),
)  # fmt: skip
EACH_RUN = "Each run"
_MAIN = ("data.embeddings", "data.treebank", "data.pairs", "model.targets", SEED)
_MOST_MAIN = 10


def each_run_section(runs: Sequence[Run], detail: Detail) -> Section:
    intro = "One run at a time: its settings, all its results, and its own charts."
    varied = {task: differing(own) for task, own in grouped(runs, lambda run: run.task).items()}
    panes = [_pane(run, varied[run.task], detail) for run in runs]
    return Section(EACH_RUN, panes=panes, intro=intro)


def _pane(run: Run, varied: Sequence[str], detail: Detail) -> Pane:
    notes = "" if run.finished else "It has not finished.", str(run.info.get("note") or "")
    return Pane.of(
        run,
        _warnings(run),
        *_settings(run, varied),
        _provenance(run),
        _results(run),
        _path(run),
        pdi_figure(run),
        ablation_figure(run),
        own_maps(run, detail),
        *_pictures(run),
        note=" ".join(filter(None, notes)),
    )


def _warnings(run: Run) -> Table:
    caption = (
        "What udlens found amiss in its data or its model. Read its figures with these in mind."
    )
    return Table.of("Warnings", [{"Warning": text} for text in run.warnings], caption)


def _provenance(run: Run) -> Table:
    info = run.info
    facts = {
        "Command": info.get("command"),
        "Started by": info.get("started_by"),
        "Model": info.get("model"),
        "Its revision or hash": info.get("revision"),
        "Its precision": info.get("precision"),
        "Device": info.get("gpu") or info.get("device"),
        **(info.get("versions") or {}),
    }
    rows = [{"What": name, "Value": str(value)} for name, value in facts.items() if value]
    caption = "What began the run, and the versions that it ran with."
    return Table.of("Command and versions", rows, caption, folded=True)


def _results(run: Run) -> Table:
    """A row for each measure. One that has no split stands under dev, where analyses are scored."""
    by_name: dict[str, dict[str, str]] = {}
    for key in run.summary:
        family, _, rest = key.partition("/")
        split, name = (family, rest) if family in SPLIT_NAMES else ("val", key)
        by_name.setdefault(name, {})[split] = key
    rows, measures = [], []
    headings = {split: SPLIT_NAMES[split].capitalize() for split in ("val", "test", "train")}
    headings = {"val": "Value"} if run.is_study else headings
    for name, keys in by_name.items():
        what = measure(next(iter(keys.values())))
        column, row = Column(name, what), {"Measure": Cell(what.name, hint=what.definition)}
        for split, heading in headings.items():
            shown = column.show(run.summary.get(keys.get(split, "")))
            row[heading] = replace(shown, in_nats=column.with_bits)
        rows.append({**row, "Unit": column.shown_unit, "Key": name})
        measures.append(what)
    return Table.of("Results", rows, f"Its figures{reported_at([run])}.", defined=measures)


def _settings(run: Run, varied: Sequence[str]) -> list[Table]:
    rows = {key: {"Option": key, "Value": setting_cell(run.options, key)} for key in run.options}
    keys = dict.fromkeys([*_MAIN, *varied])
    main = [rows[key] for key in keys if run.options.get(key) is not None]
    caption = "What it read, and the first options in which the runs differ."
    return [
        Table.of("Main settings", main[:_MOST_MAIN], caption),
        Table.of("Settings", [*rows.values()], "Every option that it used.", folded=True),
    ]


def _path(run: Run) -> Figure:
    if run.annealed:
        caption = (
            f"{TAGS} Annealing splits discrete tags as the price of information "
            "falls. On dev, with a point for each round."
        )
        return Figure("Annealing", annealing_charts(run.history), caption)
    charts = []
    for key in (f"val/{run.score}_sampled", "val/i_yt"):
        path, final = epoch_points(run, "val/i_xt", key)
        if len(path) > 1:
            title = f"{measure(key).name}, during training"
            charts.append(rate_chart(title, "val/i_xt", key, [Series(path), Series(final)]))
    caption = f"{TAGS} These are dev figures at each validation, joined in order. {RING}"
    return Figure("The path of training", charts, caption)


def _pictures(run: Run) -> list[Drawing]:
    """Figures that other callbacks have left, as they are."""
    drawings = []
    for name, path in run.files("figures/*.png").items():
        if not any(fnmatch(name, pattern) for pattern in _REDRAWN):
            try:
                drawings.append(Drawing(name, picture_svg(path.read_bytes())))
            except OSError:
                run.faults[path] = "it is not a picture"
    return drawings
