"""A dictionary's features as a study: a job for each dictionary, once all are seen to fit."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from udlens._util.devices import evaluating_on
from udlens._util.errors import UdlensError, require_whole
from udlens._util.tables import Row, Rows, Tables, grouped
from udlens.dictionaries.fit import Fit, measure_fit
from udlens.dictionaries.options import DictionaryOptions, recorded
from udlens.embeddings.borrowing import with_edits
from udlens.embeddings.coverage import coverage, report_coverage
from udlens.embeddings.source import EmbeddingSource
from udlens.embeddings.transformer import TransformerSource
from udlens.features.controls import control_rows
from udlens.features.lemmas import Lemmas
from udlens.features.reading import Read, read_features
from udlens.features.units import Columns, label_columns, rows_of, tested, word_columns
from udlens.heads import LabelHead, choose_heads
from udlens.jobs import Inputs, Study
from udlens.probing.units import UnitSettings
from udlens.runtime.kernels import fast_kernels
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.windows import Windows
from udlens.stats.significance import ALPHA
from udlens.text.spacing import SpacedWords, remembering
from udlens.treebank.sentence import LEMMA, Sentence
from udlens.treebank.vocabulary import ABSENT

log = logging.getLogger(__name__)

_TOP_OF_A_LABEL = 5
_FEW_MISSING = 0.1


@dataclass(frozen=True)
class FeatureSettings(DictionaryOptions):
    """Which dictionaries are studied, and for what.

    Args:
        targets: Each with a label for every word, such as upos, deprel or feats:Case.
        permutations: The shuffles of the labels behind a feature's p-value.
    """

    targets: Sequence[str] = ("upos",)
    permutations: int = UnitSettings.permutations

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(1, permutations=self.permutations)
        if self.dictionary is None:
            raise UdlensError("give --dictionary, with a sparse autoencoder's folder or hub name")


class Found(NamedTuple):
    #: For each feature: the words that it fires on, and all else by target.
    words: Columns
    by_target: dict[str, Columns]
    counts: list[Row]
    controls: list[Row]


class FeatureStudy(Study[int, Found]):
    """Train and dev are read as one text, of which lemmas are held out."""

    settings: FeatureSettings

    def __init__(self, inputs: Inputs, settings: FeatureSettings) -> None:
        super().__init__(inputs, settings)
        source, name = inputs.source, self.treebank.name
        if not isinstance(source, TransformerSource):
            raise UdlensError(f"a dictionary needs a transformer, and {source.location} is none")
        self._source = with_edits(source, range(source.depth + 1))
        self._sentences = [*self.treebank.train, *self.treebank.dev]
        self._samples = _samples(self._sentences, settings.targets, inputs.seed, name)
        text = [remembering(SpacedWords.of(sentence)) for sentence in self._sentences]
        report_coverage(coverage(source, text), name, source.location)
        self._cuts = source._pieces(text)
        with self._running() as windows:
            dictionaries = settings.dictionaries(self.asked_layers, windows.backbone.device)
            self._fits = [
                measure_fit(own, windows, inputs.model, self._cuts, name) for own in dictionaries
            ]
        self.jobs, self.recorded = range(len(dictionaries)), recorded(dictionaries)
        self.recorded["targets"] = [*self._samples]

    @contextmanager
    def _running(self) -> Iterator[Windows]:
        if self.inputs.model:
            yield self.inputs.model.windows
            return
        source = self._source
        assert isinstance(source, TransformerSource)
        source.move_to(self.inputs.device)
        windows, running = source.windows, source.transformer.running()
        with evaluating_on(source.device), running, fast_kernels(windows.backbone.text):
            yield windows

    def run(self, job: int) -> Found:
        fit, seed = self._fits[job], self.inputs.seed
        controlled = np.zeros(sum(map(len, self._sentences)), bool)
        for sample in self._samples.values():
            controlled[sample.words[sample.controlled]] = True
        with self._running() as windows:
            read = read_features(windows, self._cuts, self._source.pooling, fit, controlled, seed)
        found = Found(word_columns(read.features, self._sentences), {}, [], [])
        for target in self._samples:
            self._study(target, fit, read, found)
        return found

    def _study(self, target: str, fit: Fit, read: Read, found: Found) -> None:
        """Add one target's findings."""
        log.info("Ranking the features of %s for %s", fit.dictionary.name, target)
        sample, names = self._samples[target], {"target": target, "layer": fit.site.layer}
        shuffles = self.settings.permutations, self.inputs.seed
        own = found.by_target[target] = label_columns(read.features, sample, *shuffles)
        ranking, rows = sample.ranking, read.rows[sample.words[sample.ranking]]
        random = tested(read.random[rows], sample.labels[ranking], *shuffles)
        counts = {
            "units": int(np.count_nonzero(own["lemmas"])),
            "significant": int((np.array(own["q_value"]) <= ALPHA).sum()),
            "units_random": int(np.count_nonzero(random["lemmas"])),
            "significant_random": int((random["q_value"] <= ALPHA).sum()),
            "lemmas": len(ranking),
        }
        found.counts.append(names | counts)
        found.controls.extend(names | row for row in control_rows(sample, read))

    def tables(self, found: Sequence[Found]) -> Tables:
        units = list[Row]()
        for target in self._samples:
            rows = list[Row]()
            for fit, own in zip(self._fits, found, strict=True):
                names = {"target": target, "layer": fit.site.layer}
                described = enumerate(rows_of(own.by_target[target] | own.words))
                rows += [names | {"unit": unit} | row for unit, row in described if row["words"]]
            units += sorted(rows, key=lambda row: -row["excess"] if row["lemmas"] else np.inf)
        return {
            "dictionary": [fit.row for fit in self._fits],
            "units": units,
            "top_units": _top(units),
            "unit_counts": [row for own in found for row in own.counts],
            "controls": [row for own in found for row in own.controls],
        }

    def summary(self, tables: Tables) -> dict[str, float]:
        names = ("variance_explained", "active", "loss_recovered")
        summary = {f"{n}/{row['layer']}": row[n] for row in tables["dictionary"] for n in names}
        for row in tables["unit_counts"]:
            summary[f"significant/{row['target']}/{row['layer']}"] = row["significant"]
        for row in tables["controls"]:
            if row["mean"] and row["k"] == 1:
                summary[f"f1_{row['basis']}/{row['target']}/{row['layer']}"] = row["f1"]
        return {f"dictionary/{key}": own for key, own in summary.items() if np.isfinite(own)}


def with_head(source: EmbeddingSource, device: torch.device) -> LanguageModel | None:
    """The source as a language model that can be edited. One that is none still has features."""
    if not isinstance(source, TransformerSource):
        return None
    try:
        model = LanguageModel(source.transformer, device)
        with model.running(device):
            model.require_edits()
    except UdlensError as cause:
        log.warning("No loss is measured, since %s.", str(cause).partition(";")[0])
        return None
    return model


def _samples(
    sentences: Sequence[Sentence], targets: Sequence[str], seed: int, text: str
) -> dict[str, Lemmas]:
    samples, lemmas = {}, [lemma for sentence in sentences for lemma in sentence.column(LEMMA)]
    if (missing := lemmas.count(ABSENT) / len(lemmas)) > _FEW_MISSING:
        log.warning(
            "%.0f%% of the words of %s have no lemma, so their forms count as lemmas. A feature "
            "for one word's forms may then get a label, and score on those that are held out.",
            *(100 * missing, text),
        )
    for head in choose_heads(targets):
        if not isinstance(head, LabelHead):
            raise UdlensError(
                f"features are ranked for a label of each word, and {head.name} is none; give "
                "targets such as upos or deprel"
            )
        head.check(sentences)
        head.target.check_present(sentences)
        samples[head.name] = Lemmas.of(sentences, head.name, seed)
        if lack := samples[head.name].lack():
            raise UdlensError(
                f"no feature can be ranked for {head.name} on {text}: {lack}; give more words, "
                "or another target"
            )
    return samples


def _top(units: Rows) -> list[Row]:
    """Those that mark each label most surely, which for a rare one are far down among all."""
    marked = [row for row in units if isinstance(row["label"], str)]
    marked.sort(key=lambda row: (row["target"], row["label_p"]))
    by_label = grouped(marked, lambda row: (row["target"], row["layer"], row["label"]))
    kept = {id(row) for rows in by_label.values() for row in rows[:_TOP_OF_A_LABEL]}
    return [row for row in marked if id(row) in kept]
