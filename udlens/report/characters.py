"""The tagger paper's Tables 1 to 4, from whatever tagger runs there are."""

from collections.abc import Sequence
from dataclasses import dataclass

from udlens.analysis.balance import Split, by_category
from udlens.report.blocks import Block, Cell, Column, Section, Table, cell, mean_cell, plain
from udlens.report.grouping import Group
from udlens.results import Run
from udlens.results.comparison import (
    data_names,
    describe,
    differing,
    grouped,
    mean_of,
    seed_groups,
)
from udlens.results.measures import measure
from udlens.results.run import SEED
from udlens.stats.significance import ALPHA
from udlens.treebank.typology import LANGUAGES

BASE = (64, 64)
_UNITS = ("model.forward_units", "model.backward_units")
_PDI = (
    "word_types", "mass", "mass_null", "mass_excess", "untrained_excess", "equal_excess",
    "significant_units", "head_size", "head_forwardness",
)  # fmt: skip
_EACH = (
    " Each treebank has a row for each of its settings. Seeds are averaged, with a 95% interval."
)


@dataclass
class Study:
    """Runs on one treebank that differ only in units and seed."""

    treebank: str
    name: str
    #: What sets it apart from the other studies, on this treebank or another.
    settings: str
    groups: dict[Split, Group]

    @property
    def base(self) -> Group:
        return self.groups.get(BASE, [])

    def paper(self, *fields: str) -> list[Cell]:
        return [cell(getattr(LANGUAGES.get(self.treebank), field, None)) for field in fields]


def _studies(runs: Sequence[Run]) -> list[Study]:
    taggers = [
        r for r in runs if r.task == "tagger" and not r.origin and {*_UNITS} <= {*r.settings}
    ]
    families = grouped(seed_groups(taggers), lambda group: group[0].signature(*_UNITS)).values()
    keys, names = differing([family[0][0] for family in families], SEED, *_UNITS), data_names(runs)
    studies = []
    for family in families:
        first = family[0][0]
        groups = {(g[0].settings[_UNITS[0]], g[0].settings[_UNITS[1]]): g for g in family}
        studies.append(Study(first.treebank, names[first.data], describe(first, keys), groups))
    return sorted(studies, key=lambda study: study.name)


def _label(split: Split) -> str:
    return f"{split[0]}/{split[1]}"


def character_section(runs: Sequence[Run]) -> Section:
    studies = _studies(runs)
    splits = sorted(
        {split for study in studies for split in study.groups},
        key=lambda split: (-split[0] / sum(split), -sum(split)),
    )
    bases = [study for study in studies if study.base]
    blocks: list[Block] = [_accuracy_table(bases)]
    if len(splits) > 1:
        blocks += [_category_table(studies, splits), _split_table(studies, splits)]
    blocks.append(_pdi_table([s for s in bases if mean_of(s.base, "pdi/mass") is not None]))
    return Section("Character study", blocks, findings=_findings(studies))


def _accuracy_table(studies: list[Study]) -> Table:
    keys = ("val/upos", "test/upos")
    rows = [
        [
            Cell(study.name),
            *study.paper("affixation", "synthesis"),
            *(mean_cell(study.base, key) for key in keys),
            *study.paper("dev", "test"),
            cell(len(study.base)),
            Cell(study.settings),
        ]
        for study in studies
    ]
    columns = [
        *plain("Treebank", "Affixation", "Synthesis"),
        *map(Column.of, keys),
        *(Column.of("val/upos", f"Paper's {split}") for split in ("dev", "test")),
        *plain("Seeds", "Settings"),
    ]
    caption = "With 64 forward and 64 backward character units, as in Pinter et al. (2019)." + _EACH
    return Table("Table 1: UPOS accuracy at 64/64", columns, rows, caption)


def _category_table(studies: list[Study], splits: list[Split]) -> Table:
    rivals = grouped(studies, lambda study: study.treebank)
    chosen = [
        max(alike, key=lambda study: (len(study.groups), mean_of(study.base, "val/upos") or 0))
        for alike in rivals.values()
    ]
    accuracy = {
        study.treebank: {
            split: 100 * mean
            for split, group in study.groups.items()
            if (mean := mean_of(group, "val/upos")) is not None
        }
        for study in chosen
    }
    rows = []
    for category in by_category(accuracy, BASE):
        cells = {BASE: Cell(f"{category.base:.2f}", category.base)}
        for split, (gain, p) in category.gains.items():
            hint = "no test" if p is None else f"p = {p:.3f}"
            cells[split] = Cell(f"{gain:+.2f}", gain, strong=p is not None and p < ALPHA, hint=hint)
        by_split = (cells.get(split, Cell()) for split in splits)
        rows.append([Cell(category.name), cell(category.languages), *by_split])
    caption = (
        "Dev UPOS accuracy at 64/64, and each other split's gain over it in points. Bold: p < 0.05 "
        "by a two-tailed t-test paired over languages. One language gets no test."
    )
    if several := [study for study in chosen if len(rivals[study.treebank]) > 1]:
        caption += (
            " Where a treebank has several settings, the one with the most splits, then the best "
            f"on dev, stands for it: {'; '.join(f'{s.name} with {s.settings}' for s in several)}."
        )
    if len({study.settings for study in chosen}) > 1:
        caption += " These languages were not all run alike; Table 3 gives their settings."
    columns = [*plain("Category", "Languages"), *(Column.of("val/upos", _label(s)) for s in splits)]
    return Table("Table 2: balance by kind of language", columns, rows, caption)


def _split_table(studies: list[Study], splits: list[Split]) -> Table:
    rows = [
        [
            Cell(study.name),
            *(mean_cell(study.groups.get(split, []), "val/upos") for split in splits),
            Cell(study.settings),
        ]
        for study in studies
    ]
    by_split = [Column.of("val/upos", _label(split)) for split in splits]
    return Table(
        "Table 3: dev UPOS by forward/backward units",
        [Column("Treebank"), *by_split, Column("Settings")],
        rows,
        "Dev UPOS accuracy for each split of the character units." + _EACH,
    )


def _pdi_table(studies: list[Study]) -> Table:
    keys = [f"pdi/{name}" for name in _PDI]
    rows = [
        [
            Cell(study.name),
            *(mean_cell(study.base, key) for key in keys),
            *study.paper("mass", "forwardness"),
            Cell(study.settings),
        ]
        for study in sorted(studies, key=lambda study: -(mean_of(study.base, "pdi/mass") or 0))
    ]
    columns = [
        Column("Treebank"),
        *map(Column.of, keys),
        Column.of("pdi/mass", "Paper's mass"),
        Column.of("pdi/head_forwardness", "Paper's forwardness"),
        Column("Settings"),
    ]
    caption = (
        "Raw mass grows as word types get fewer, so compare languages by the excess on equal types."
    )
    return Table("Table 4: PDI at 64/64", columns, rows, caption + _EACH)


def _findings(studies: list[Study]) -> list[str]:
    """How the direction of reading matters, wherever it was varied."""
    findings = []
    for study in studies:
        means = {split: mean_of(group, "val/upos") for split, group in study.groups.items()}
        ranked = sorted(((m, split) for split, m in means.items() if m is not None), reverse=True)
        if len(ranked) > 1:
            best, worst = (
                f"{_label(split)} ({measure('val/upos').text(mean)})"
                for mean, split in (ranked[0], ranked[-1])
            )
            findings.append(
                f"On {study.name}, dev UPOS accuracy is highest with forward/backward units of "
                f"{best}, and lowest with {worst}."
            )
    return findings
