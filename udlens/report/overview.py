"""The views that every run takes part in: the table of runs, and learning curves."""

import math
import re
from collections.abc import Sequence

from udlens._util.tables import grouped
from udlens.figures.chart import Axis, Chart, Mark, Point, Series, Style
from udlens.report.blocks import Block, Figure, Section, Table
from udlens.report.cells import SCORES, Cell, Column, group_cell, mean_scores, means, setting_cell
from udlens.report.experiments import listed, target_name
from udlens.report.grouping import benchmarks, legend_styles, named_groups
from udlens.results.across import model_names
from udlens.results.comparison import (
    best_on_dev,
    data_names,
    differing,
    labels,
    mean_of,
    seed_groups,
    setting_names,
    setting_text,
)
from udlens.results.measures import measure
from udlens.results.run import SEED, Run
from udlens.studies import STUDIES

#: More differing settings than this would push the results out of view.
SHOWN_SETTINGS = 3
_MORE_RESULTS, _MORE_SETTINGS = "Every result", "Every setting"
#: The results that a table shows at first, after the scores.
_HEADLINES = (
    "val/i_xt", "val/i_xt_sequence", "val/i_yt", "val/h_y_slack", "val/ufeats",
    "pdi/mass_excess",
)  # fmt: skip
#: The learning curves that follow the score's. Other tasks have a parser's.
_CURVES = {"parser": ("val/i_xt", "train/loss"), "tagger": ("train/loss", "pdi/mass_excess")}
#: The learning curves whose figure is measured more closely once training ends.
_REFINED = ("val/i_xt", "pdi/mass_excess")
RING = (
    "A ring marks the final figure, which may lie off its line if it was measured more closely "
    "once training had ended."
)


def _kind(runs: Sequence[Run]) -> str:
    """What to call some runs of one task."""
    if runs[0].task != "parser":
        return "Taggers" if runs[0].task == "tagger" else f"{runs[0].task.capitalize()} runs"
    kinds = {"parsers" if "tree" in run.targets else "label models" for run in runs}
    return " and ".join(sorted(kinds, reverse=True)).capitalize()


def _headline_keys(run: Run) -> list[str]:
    keys = [*(key.format(run.score) for key in SCORES), *_HEADLINES]
    if entry := STUDIES.get(run.task):
        keys += [key for key in run.summary if re.match(f"{run.task}/(?:{entry.headlines})", key)]
    return keys


def _headlines(group: list[Run], among: Sequence[Run]) -> dict[Column, Cell]:
    """A score goes by its own name only if the whole table has that score."""
    if len({run.score for run in among}) == 1:
        return means(group, *_headline_keys(group[0]))
    return mean_scores(group, group[0].score) | means(group, *_HEADLINES)


def runs_section(runs: Sequence[Run]) -> Section:
    blocks: list[Block] = []
    for task, members in grouped(runs, lambda run: run.task).items():
        blocks += [_run_table(task, members, runs), _seed_table(members, runs)]
    intro = (
        "A run is one training, or one study of a model. Untick a run to take it out of all "
        "other sections and the downloads. Press its name for its settings."
    )
    return Section("Runs", blocks, findings=_findings(runs), intro=intro)


def _run_table(task: str, runs: list[Run], everyone: Sequence[Run]) -> Table:
    names, varied = data_names(everyone), differing(runs, "model.targets")
    shown = varied
    if len(varied) > SHOWN_SETTINGS:  # those that differ within a method tell the most
        variety = {key: count for key in varied if (count := _variety(runs, key)) > 1}
        shown = sorted(variety, key=lambda key: -variety[key])[:SHOWN_SETTINGS]
    settings = list(dict.fromkeys([*varied, *(key for run in runs for key in run.options)]))
    hidden = [key for key in settings if key not in shown]
    results = dict.fromkeys(k for run in runs for k in run.summary if k not in _headline_keys(run))
    models = model_names(everyone)
    unnamed = task != "parser" and "data.embeddings" not in shown
    facts = {
        "Method": [run.method for run in runs],
        "Model": [models[run] if unnamed else "" for run in runs],
        "Treebank": [names[run.data] for run in runs],
        "Targets": [
            "+".join(run.targets) if task != "tagger" and not run.is_study else "" for run in runs
        ],
        "State": [_state(run) for run in runs],
    }
    common = {name: values[0] for name, values in facts.items() if len(set(values)) == 1}
    rows = [
        {
            "Run": group_cell([run]),
            **{name: values[number] for name, values in facts.items() if name not in common},
            **{
                Column(name, hint=key): setting_cell(run.settings, key, brief=True)
                for key, name in setting_names(shown).items()
            },
            **_headlines([run], runs),
            **{Column.of(key, switch=_MORE_RESULTS): run.summary.get(key) for key in results},
            **{Column(k, switch=_MORE_SETTINGS): setting_cell(run.options, k) for k in hidden},
        }
        for number, run in enumerate(runs)
    ]
    caption = f"Each run's figures{reported_at(runs)}."
    caption += "".join(
        f" {name}: {value}." for name, value in common.items() if value not in ("", "tree")
    )
    if more := len(varied) - len(shown):
        caption += f" Settings that differ but start hidden: {more}."
    return Table.of(_kind(runs), rows, caption, choosing=True)


def reported_at(runs: Sequence[Run]) -> str:
    """Where the figures of some runs of one task were taken, as the end of a sentence."""
    if runs[0].is_study or runs[0].task == "lens":
        return "" if runs[0].is_study else " at the layer that dev chose"
    if all(run.annealed for run in runs):
        return " at the last round of annealing"
    but = ", or at the last round if it anneals" if any(run.annealed for run in runs) else ""
    return f" at the checkpoint that dev chose{but}{highest_rate(runs)}"


def highest_rate(runs: Sequence[Run]) -> str:
    """A clause for where runs that span many rates are quoted."""
    spanning = [run for run in runs if _at_its_highest(run)]
    which = "" if len(spanning) == len(runs) else " for a curve run"
    return f", and{which} at its highest rate" if spanning else ""


def _at_its_highest(run: Run) -> bool:
    return run.spans_rates and "rate" not in run.settings


def _variety(runs: Sequence[Run], key: str) -> int:
    """The most values that a setting takes within one method."""
    alike = grouped((run for run in runs if key in run.settings), lambda run: run.method).values()
    return max(len({setting_text(run.settings[key]) for run in members}) for members in alike)


def _state(run: Run) -> str:
    if not run.finished:
        return "unfinished"
    return {"old": "old I(Y;T)", "corrected": "I(Y;T) corrected"}.get(run.bounds or "", "")


def _seed_table(runs: list[Run], everyone: Sequence[Run]) -> Table:
    names = data_names(everyone)
    rows = [
        {
            "Settings": group_cell(group, name),
            "Treebank": names[group[0].data],
            "Seeds": len(group),
            **_headlines(group, runs),
        }
        for name, group in named_groups(seed_groups(runs), everyone).items()
        if len(group) > 1
    ]
    caption = f"The figures of runs that differ only in seed{reported_at(runs)}."
    return Table.of(f"{_kind(runs)}, over seeds", rows, caption)


def _findings(runs: Sequence[Run]) -> list[str]:
    findings = []
    for task in ("parser", "tagger"):
        for benchmark in benchmarks([run for run in runs if run.task == task], runs):
            best, score = best_on_dev(benchmark.groups), measure(f"val/{benchmark.score}")
            splits = {"dev": f"val/{benchmark.score}", "test": f"test/{benchmark.score}"}
            found = {name: mean_of(best, key) for name, key in splits.items()}
            scores = [f"{score.text(m)} on {name}" for name, m in found.items() if m is not None]
            if not scores:
                continue
            firsts = [group[0] for group in benchmark.groups]
            who = labels(firsts, SEED, with_method=True)[firsts.index(best[0])]
            if len(who) > 70:
                who = best[0].name
            count = len(firsts)
            kind = "tagger" if task == "tagger" else "parser" if score.name == "LAS" else "model"
            which = f"the {kind}" if who == kind else f"the {kind} ({who})"
            who = f"{which}, the best of {count} on dev," if count > 1 else which
            seeds = f", as a mean of {len(best)} seeds" if len(best) > 1 else ""
            tags = "" if mean_of(best, "val/i_xt") is None else ", from tags with no noise"
            tags += ", at its highest rate" if _at_its_highest(best[0]) else ""
            text = f"On {benchmark.name}, {who} has {score.name} {' and '.join(scores)}"
            findings.append(f"{text}{seeds}{tags}.{_units_finding(best)}")
    return findings


def _units_finding(group: list[Run]) -> str:
    if (count := mean_of(group, "pdi/significant_units")) is None:
        return ""
    units = sum(group[0].options.get(f"model.{side}_units", 0) for side in ("forward", "backward"))
    return (
        f" Of the {units} units that read its letters, {count:.0f} tell parts of speech apart "
        "better than chance, as measured by PDI."
    )


def curves_section(runs: Sequence[Run]) -> Section:
    blocks: list[Block] = []
    names = data_names(runs)
    trained = grouped((r for r in runs if r.history), lambda run: (run.task, run.data, run.score))
    for (task, data, score), members in trained.items():
        own = labels(members)
        seeds = grouped(members, Run.signature)
        shared = dict(zip(seeds, labels([alike[0] for alike in seeds.values()], SEED), strict=True))
        by_setting = [shared[run.signature()] for run in members]
        styles = legend_styles(own, by_setting, [run.method for run in members])
        target = "" if score == "las" or task == "tagger" else f", for {members[0].targets[0]}"
        title = f"Learning curves: {_kind(members).lower()} on {names[data]}{target}"
        blocks.append(learning_curves(title, members, own, styles))
    intro = "How each run's figures changed as it trained. An epoch is one pass over the data."
    return Section("Learning curves", blocks, intro=intro)


def learning_curves(
    title: str, runs: Sequence[Run], names: Sequence[str], styles: Sequence[Style]
) -> Figure:
    charts, notes = [], {}
    for key in (f"val/{runs[0].score}", *_CURVES.get(runs[0].task, _CURVES["parser"])):
        series, lengths = [], {}
        for run, name, style in zip(runs, names, styles, strict=True):
            path, final = epoch_points(run, "epoch", key)
            who = name if run.name in name else f"{name} ({run.name})"
            mark: Mark = "trace" if len(path) > 1 else "line"
            series.append(Series(path, style, mark, who, [run.name]))
            series.append(Series(final, style, "line", who, [run.name]))
            lengths[run.name] = len(path)
        y = Axis(measure(key), "rate" if key == "val/i_xt" else "linear")
        name = Column.of(key).name + (", during training" if key in _REFINED else "")
        if max(lengths.values()) > 1:
            charts.append(Chart(name, Axis.counting("Epoch"), y, series))
        if once := [run for run, length in lengths.items() if length == 1]:
            notes[name] = f"Validated only once, and so with no line: {listed(once)}."
    learner = {"lens": "the probes of all layers", "tagger": "a tagger"}.get(runs[0].task)
    targets = listed(target_name(target) for run in runs for target in run.targets)
    caption = (
        f"Lines show figures from during training, as {learner or 'each model'} learned to predict "
        f"{targets}. {RING}"
    )
    if runs[0].task == "lens":
        notes.setdefault(Column.of(f"val/{runs[0].score}").name, "The score is the best layer's.")
    if highest_rate(runs):
        caption += " A curve run trains at all of its rates, and is validated at the highest."
    return Figure(title, charts, caption, notes=notes)


def epoch_points(run: Run, x: str, y: str) -> tuple[list[Point], list[Point]]:
    """A point for each validation, and one for the final figures if no validation has them."""
    rows = [row for row in run.history if x in row and y in row]
    reported = [row for row in rows if row["epoch"] == run.value("best_epoch")]
    if len(reported) > 1:  # several validations in that epoch
        key = f"val/{run.score}"
        reported = [row for row in reported if abs(row.get(key, -1) - (run.value(key) or 0)) < 1e-6]
    path, final = [], []
    for row in rows:
        point = Point(row[x], row[y], "" if x == "epoch" else f"epoch {row['epoch']:.0f}")
        if reported and row is reported[0]:
            across, up = (row[key] if (v := run.value(key)) is None else v for key in (x, y))
            label = ", ".join(filter(None, [point.label, "final, at the reported epoch"]))
            ringed = Point(across, up, label, ringed=True)
            if math.dist((across, up), (point.x, point.y)) < 1e-6:
                point = ringed
            else:
                final.append(ringed)
        path.append(point)
    return path, final
