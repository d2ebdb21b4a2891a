"""The tagger paper's Tables 1 to 4, from whatever tagger runs there are."""

from collections.abc import Sequence
from statistics import fmean

from udlens.analysis.balance import Split, by_category
from udlens.analysis.significance import ALPHA
from udlens.treebank.typology import LANGUAGES
from udlens_cli.report.blocks import Cell, Section, Table, cell, mean_cell
from udlens_cli.report.collection import SEED, Run, differing, grouped, seed_groups, values_of

BASE = (64, 64)
_UNITS = ("model.forward_units", "model.backward_units")
_CONTROLS = ("mass_null", "untrained_excess")  # shown with no interval over seeds
Study = dict[Split, list[Run]]


def _studies(runs: Sequence[Run]) -> dict[str, Study]:
    """For each treebank, its largest family of runs that differ only in units and seed."""
    studies: dict[str, Study] = {}
    groups = seed_groups(run for run in runs if run.info["task"] == "tagger" and not run.origin)
    for family in grouped(groups, lambda group: group[0].signature(*_UNITS)).values():
        study = {(g[0].settings[_UNITS[0]], g[0].settings[_UNITS[1]]): g for g in family}
        treebank = family[0][0].info["treebank"]
        if len(study) > len(studies.get(treebank, ())):
            studies[treebank] = study
    return dict(sorted(studies.items()))


def _label(split: Split) -> str:
    return f"{split[0]}/{split[1]}"


def character_section(runs: Sequence[Run]) -> Section:
    section, studies = Section("Character study"), _studies(runs)
    bases = {name: study[BASE] for name, study in studies.items() if BASE in study}
    splits = sorted(
        {s for study in studies.values() for s in study}, key=lambda s: (-s[0] / sum(s), -sum(s))
    )
    if bases:
        section.blocks.append(_accuracy_table(bases))
    if len(splits) > 1:
        section.blocks += [
            table
            for table in (_category_table(studies, splits), _split_table(studies, splits))
            if table.rows
        ]
    if with_pdi := {name: group for name, group in bases.items() if values_of(group, "pdi/mass")}:
        section.blocks.append(_pdi_table(with_pdi))
    examples = {name: next(iter(study.values()))[0] for name, study in studies.items()}
    if keys := differing(list(examples.values()), SEED, *_UNITS):
        rows = [
            [Cell(name), *(cell(run.settings.get(k)) for k in keys)]
            for name, run in examples.items()
        ]
        note = "The tables below set these languages side by side, but they were not run alike."
        section.blocks.insert(
            0, Table("Settings that differ by language", ["treebank", *keys], rows, note)
        )
    return section


def _paper(treebank: str, *fields: str) -> list[Cell]:
    return [cell(getattr(LANGUAGES.get(treebank), field, None)) for field in fields]


def _accuracy_table(bases: dict[str, list[Run]]) -> Table:
    rows = [
        [
            Cell(name),
            *_paper(name, "affixation", "synthesis"),
            *(mean_cell(values_of(group, key), 100) for key in ("val/upos", "test/upos")),
            *_paper(name, "dev", "test"),
            cell(len(group)),
        ]
        for name, group in bases.items()
    ]
    columns = [
        "treebank",
        "affixation",
        "synthesis",
        "dev",
        "test",
        "paper's dev",
        "paper's test",
        "seeds",
    ]
    return Table("Table 1: UPOS accuracy at 64/64", columns, rows)


def _category_table(studies: dict[str, Study], splits: list[Split]) -> Table:
    accuracy = {
        name: {
            split: 100 * fmean(values)
            for split, group in study.items()
            if (values := values_of(group, "val/upos"))
        }
        for name, study in studies.items()
    }
    rows = []
    for category in by_category(accuracy, BASE):
        cells = {BASE: Cell(f"{category.base:.2f}", category.base)}
        for split, (gain, p) in category.gains.items():
            cells[split] = Cell(
                f"{gain:+.2f}",
                gain,
                p is not None and p < ALPHA,
                hint="no test" if p is None else f"p = {p:.3f}",
            )
        rows.append(
            [
                Cell(category.name),
                cell(category.languages),
                *(cells.get(split, Cell("")) for split in splits),
            ]
        )
    note = (
        "Dev UPOS at 64/64, and each other split's gain over it. Bold: p < 0.05 by "
        "a two-tailed t-test paired over languages. One language gets no test."
    )
    return Table(
        "Table 2: balance by kind of language",
        ["category", "languages", *map(_label, splits)],
        rows,
        note,
    )


def _split_table(studies: dict[str, Study], splits: list[Split]) -> Table:
    rows = [
        [
            Cell(name),
            *(mean_cell(values_of(study.get(split, []), "val/upos"), 100) for split in splits),
        ]
        for name, study in studies.items()
    ]
    return Table(
        "Table 3: dev UPOS by forward/backward units", ["treebank", *map(_label, splits)], rows
    )


def _pdi_table(bases: dict[str, list[Run]]) -> Table:
    shown = {
        "word types": ("word_types", 1, 0),
        "mass": ("mass", 1, 1),
        "shuffled": ("mass_null", 1, 1),
        "excess": ("mass_excess", 1, 1),
        "untrained excess": ("untrained_excess", 1, 1),
        "excess on equal types": ("equal_excess", 1, 1),
        "significant units": ("significant_units", 1, 0),
        "head size": ("head_size", 1, 0),
        "head forward %": ("head_forwardness", 100, 1),
    }
    rows = [
        [
            Cell(name),
            *(
                mean_cell(
                    values_of(group, f"pdi/{key}"),
                    scale,
                    digits,
                    interval=digits > 0 and key not in _CONTROLS,
                )
                for key, scale, digits in shown.values()
            ),
            *_paper(name, "mass", "forwardness"),
        ]
        for name, group in sorted(
            bases.items(), key=lambda item: -fmean(values_of(item[1], "pdi/mass"))
        )
    ]
    note = (
        "Raw mass grows as word types get fewer, so compare languages by the excess on equal types."
    )
    return Table(
        "Table 4: PDI at 64/64",
        ["treebank", *shown, "paper's mass", "paper's forward %"],
        rows,
        note,
    )
