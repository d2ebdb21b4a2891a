"""The lens from its vectors to its tables, in the steps that the command and the notebook share.

Between these steps the probes train, under a Trainer or by `Training.run`.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from udlens._util.tables import Tables, grouped
from udlens.probing.ablation import ablation_rows
from udlens.probing.examples import Labels, LensExamples
from udlens.probing.layers import LensSizes, ProbeSettings
from udlens.probing.network import LensNetwork
from udlens.probing.reader import LayerReader
from udlens.probing.scores import Tally
from udlens.probing.tables import layer_rows, relation_rows, unseen_rows
from udlens.probing.units import UnitSettings, count_rows, unit_rows
from udlens.results.measures import PREFIXES
from udlens.treebank.sentence import Sentence

log = logging.getLogger(__name__)

_TOP_UNITS = 200


def untrained_probes(
    reader: LayerReader, train: LensExamples, labels: Labels, settings: ProbeSettings
) -> LensNetwork:
    """On the CPU, with their inputs scaled and their baselines fitted."""
    sizes = LensSizes.of(reader.layers, train.trained)
    network = LensNetwork(labels, sizes, settings, reader.control)
    network.has_types = reader.source.has_types
    network.calibrate(train)
    return network


def table_name(name: str, split: str) -> str:
    return name if split == "dev" else f"{split}_{name}"


def split_tables(
    network: LensNetwork,
    counts: Tally,
    split: str,
    sentences: Sequence[Sentence],
    treebanks: Mapping[str, slice] | None = None,
) -> Tables:
    """Those of dev or test. `treebanks` says where the sentences of each of several lie."""
    if len(sentences) == 1:
        log.warning(
            "%s gives one sentence to score on, which is too few for an interval of information.",
            sentences[0].source,
        )
    tables = {
        "layers": layer_rows(network, counts),
        "relations": relation_rows(network, counts),
        "unseen_labels": unseen_rows(network, sentences),
    }
    if treebanks:
        tables["layers_by_treebank"] = [
            {"treebank": name, **row}
            for name, span in treebanks.items()
            for row in layer_rows(network, counts.of(span))
        ]
    return {table_name(name, split): rows for name, rows in tables.items()}


def split_summary(network: LensNetwork, tables: Tables, split: str) -> dict[str, int]:
    unseen = grouped(tables[table_name("unseen_labels", split)], lambda row: row["target"])
    summary = dict[str, int]()
    for target in network.labels:
        rows = unseen.get(target, [])
        figures = {"labels": len(rows), "words": sum(row["words"] for row in rows)}
        summary |= {f"{PREFIXES[split]}/unseen_{name}/{target}": n for name, n in figures.items()}
        if rows:
            message = "%s on %s: labels that train lacked: %d. Their words count as wrong: %d."
            log.info(message, target, split, *figures.values())
    return summary


def unit_tables(
    network: LensNetwork, train: LensExamples, dev: LensExamples, settings: UnitSettings
) -> Tables:
    """The units are ranked on train, and the top ones are silenced on dev."""
    layers = network.sizes.layers
    by_target = [unit_rows(train, layers, target, settings) for target in network.labels]
    units = [unit for ranked in by_target for unit in ranked]
    return {
        "units": units,
        "unit_counts": count_rows(train, layers, units, settings),
        "top_units": [unit for ranked in by_target for unit in ranked[:_TOP_UNITS]],
        "unit_ablation": ablation_rows(network, dev, units),
    }


def unit_summary(tables: Tables) -> dict[str, int]:
    summary = Counter[str]()
    for row in tables["unit_counts"]:
        for column in (name for name in row if name.startswith("significant")):
            name = column.replace("significant", "significant_units")
            summary[f"lens/{name}/{row['target']}"] += row[column]
    return dict(summary)
