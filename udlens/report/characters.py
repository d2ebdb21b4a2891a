"""The tagger paper's Tables 1 to 4, from whatever tagger runs there are."""

from collections.abc import Sequence
from dataclasses import dataclass

from udlens._util.tables import grouped
from udlens.analysis.balance import Split, by_category
from udlens.report.blocks import Block, Section, Table
from udlens.report.cells import Cell, Column, cell, mean_cell, means
from udlens.report.grouping import Group
from udlens.results import Run
from udlens.results.comparison import apart, data_names, mean_of, seed_groups
from udlens.results.measures import measure
from udlens.stats.significance import ALPHA
from udlens.treebank.typology import LANGUAGES

BASE = (64, 64)
_UNITS = ("model.forward_units", "model.backward_units")
_PDI = (
    "word_types", "mass", "mass_null", "mass_excess", "untrained_excess", "equal_excess",
    "significant_units", "head_size", "head_forwardness",
)  # fmt: skip
_EACH = " Each treebank has a row for each of its settings."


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

    def quoted(self, field: str) -> Cell:
        """What the paper says of its language."""
        return cell(getattr(LANGUAGES.get(self.treebank), field, None))


def _studies(runs: Sequence[Run]) -> list[Study]:
    taggers = [
        r for r in runs if r.task == "tagger" and not r.origin and {*_UNITS} <= {*r.settings}
    ]
    families = grouped(seed_groups(taggers), lambda group: group[0].signature(*_UNITS)).values()
    settings, names = apart([family[0] for family in families], *_UNITS), data_names(runs)
    studies = []
    for family in families:
        first = family[0][0]
        groups = {(g[0].settings[_UNITS[0]], g[0].settings[_UNITS[1]]): g for g in family}
        studies.append(Study(first.treebank, names[first.data], settings[first], groups))
    return sorted(studies, key=lambda study: study.name)


def _label(split: Split) -> str:
    return f"{split[0]}/{split[1]}"


def character_section(runs: Sequence[Run]) -> Section:
    studies = _studies(runs)
    splits = sorted(
        {split for study in studies for split in study.groups},
        key=lambda split: (-split[0] / sum(split), -sum(split)),
    )
    columns = {split: Column.of("val/upos", _label(split)) for split in splits}
    bases = [study for study in studies if study.base]
    blocks: list[Block] = [_accuracy_table(bases)]
    if len(splits) > 1:
        blocks += [_category_table(studies, columns), _split_table(studies, columns)]
    blocks.append(_pdi_table([s for s in bases if mean_of(s.base, "pdi/mass") is not None]))
    intro = (
        "A tagger reads each word's letters with some units that run forward and some that run "
        "backward, written as 64/64. The tables are those of Pinter, Marone and Eisenstein (2019)."
    )
    return Section("Character study", blocks, findings=_findings(studies), intro=intro)


def _accuracy_table(studies: list[Study]) -> Table:
    rows = [
        {
            "Treebank": study.name,
            "Affixation": study.quoted("affixation"),
            "Synthesis": study.quoted("synthesis"),
            **means(study.base, "val/upos", "test/upos"),
            Column.of("val/upos", "Paper's dev"): study.quoted("dev"),
            Column.of("val/upos", "Paper's test"): study.quoted("test"),
            "Seeds": len(study.base),
            "Settings": study.settings,
        }
        for study in studies
    ]
    caption = "With 64 forward and 64 backward character units, as in Pinter et al. (2019)." + _EACH
    return Table.of("Table 1: UPOS accuracy at 64/64", rows, caption)


def _category_table(studies: list[Study], columns: dict[Split, Column]) -> Table:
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
    rows, everyone = [], [r.name for own in chosen for group in own.groups.values() for r in group]
    for category in by_category(accuracy, BASE):
        cells = {BASE: Cell(f"{category.base:.2f}", category.base)}
        for split, (gain, p) in category.gains.items():
            hint = "no test" if p is None else f"p = {p:.3f}"
            cells[split] = Cell(f"{gain:+.2f}", gain, strong=p is not None and p < ALPHA, hint=hint)
        by_split = {column: cells.get(split) for split, column in columns.items()}
        name = Cell(category.name, runs=everyone)
        rows.append({"Category": name, "Languages": category.languages} | by_split)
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
    return Table.of("Table 2: balance by kind of language", rows, caption)


def _split_table(studies: list[Study], columns: dict[Split, Column]) -> Table:
    rows = []
    for study in studies:
        scores = {columns[s]: mean_cell(study.groups.get(s, []), "val/upos") for s in columns}
        rows.append({"Treebank": study.name} | scores | {"Settings": study.settings})
    caption = "Dev UPOS accuracy for each split of the character units." + _EACH
    return Table.of("Table 3: dev UPOS by forward/backward units", rows, caption)


def _pdi_table(studies: list[Study]) -> Table:
    rows = [
        {
            "Treebank": study.name,
            **means(study.base, *(f"pdi/{name}" for name in _PDI)),
            Column.of("pdi/mass", "Paper's mass"): study.quoted("mass"),
            Column.of("pdi/head_forwardness", "Paper's forwardness"): study.quoted("forwardness"),
            "Settings": study.settings,
        }
        for study in sorted(studies, key=lambda study: -(mean_of(study.base, "pdi/mass") or 0))
    ]
    caption = (
        "Raw mass grows as word types get fewer, so compare languages by the excess on equal types."
    )
    return Table.of("Table 4: PDI at 64/64", rows, caption + _EACH)


def _findings(studies: list[Study]) -> list[str]:
    """How the direction of reading matters, wherever it was varied."""
    findings = []
    for study in studies:
        scores = {split: mean_of(group, "val/upos") for split, group in study.groups.items()}
        ranked = sorted(((m, split) for split, m in scores.items() if m is not None), reverse=True)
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
