"""The views that every run takes part in."""

from collections.abc import Sequence

from udlens.figures.information import learning_curves
from udlens_cli.report.blocks import Cell, Image, Section, Table, cell, mean_cell
from udlens_cli.report.collection import (
    SEED,
    Run,
    describe,
    differing,
    grouped,
    seed_groups,
    values_of,
)

_SPLIT_KEYS = ("upos", "ufeats", "uas", "las", "h_y_given_t", "i_yt", "i_xt", "i_context")
KEYS = (
    *(f"{split}/{key}" for key in _SPLIT_KEYS for split in ("val", "test")),
    *(
        f"pdi/{key}"
        for key in ("mass", "mass_null", "mass_excess", "head_forwardness", "word_types")
    ),
    "anneal/k",
    "anneal/beta",
    "probe/upos_retained",
)
_CURVES = {
    "tagger": ("train/loss", "val/upos", "pdi/mass_excess"),
    "parser": ("val/las", "val/i_xt", "val/i_yt"),
}


def _present(runs: Sequence[Run]) -> list[str]:
    return [key for key in KEYS if any(key in run.summary for run in runs)]


def runs_section(runs: Sequence[Run]) -> Section:
    section = Section("Runs")
    for task, members in grouped(runs, lambda run: run.info["task"]).items():
        settings, keys = differing(members), _present(members)
        columns = settings + keys if len(settings) <= 3 else keys + settings  # scores stay in view
        rows = [
            [
                Cell(
                    run.name + ("" if run.finished else " (unfinished)"),
                    link=f"run-{runs.index(run)}",
                ),
                Cell(run.method),
                Cell(run.info["treebank"], hint=run.info.get("note")),
                *(cell((run.summary | run.settings).get(key)) for key in columns),
            ]
            for run in members
        ]
        note = (
            "Each run's best checkpoint, with the settings that differ. Scores run "
            "from 0 to 1, and information is in nats a word."
        )
        section.blocks.append(
            Table(f"{task.capitalize()}s", ["run", "method", "treebank", *columns], rows, note)
        )
        if groups := [group for group in seed_groups(members) if len(group) > 1]:
            section.blocks.append(_seed_table(task, groups))
    return section


def _seed_table(task: str, groups: list[list[Run]]) -> Table:
    firsts = [group[0] for group in groups]
    settings, keys = differing(firsts, SEED), _present(firsts)
    rows = [
        [
            Cell(group[0].method),
            Cell(group[0].info["treebank"]),
            cell(len(group)),
            *(mean_cell(values_of(group, key), digits=4) for key in keys),
            Cell(describe(group[0], settings)),
        ]
        for group in groups
    ]
    columns = ["method", "treebank", "seeds", *keys, "settings"]
    return Table(
        f"{task.capitalize()}s that differ only in seed",
        columns,
        rows,
        "The mean, with its 95% Student interval.",
    )


def curves_section(runs: Sequence[Run]) -> Section:
    section = Section("Learning curves")
    for (task, treebank), members in grouped(
        runs, lambda run: (run.info["task"], run.info["treebank"])
    ).items():
        curves = {run.name: run.history for run in members if run.history}
        if keys := [
            k for k in _CURVES[task] if any(k in row for rows in curves.values() for row in rows)
        ]:
            section.blocks.append(
                Image.of(f"{task.capitalize()}s on {treebank}", learning_curves(curves, keys))
            )
    return section
