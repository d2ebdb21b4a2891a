"""PDI during training and on the finished tagger."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

import numpy as np
from lightning import LightningModule, Trainer

from callbacks.analysis import Analysis
from callbacks.modules import module_of
from callbacks.outputs import Outputs
from datamodules import TaggerDataModule
from lightning_modules import TaggerModule
from lightning_modules.data import Data
from udlens._util.devices import own_random_state
from udlens._util.errors import UdlensError, require_at_least
from udlens._util.transfers import to_device
from udlens.analysis import pdi
from udlens.analysis.ablation import ablation_curve
from udlens.data.examples import TaggerExamples
from udlens.figures import units as figures
from udlens.networks.tagger import TaggerNetwork
from udlens.stats.significance import ALPHA

log = logging.getLogger(__name__)

TRAINING_PERMUTATIONS = 100
EXPLORER_WORDS = 60


@dataclass(eq=False)
class PDI(Analysis[TaggerModule, TaggerDataModule]):
    """How well each character unit tells parts of speech apart.

    Args:
        measure: What is read from a unit's activations along a word.
        bins: Equal parts into which the measure's range is cut.
        min_count: How often a word type must occur in train.
        min_share: The share of its occurrences that must have one UPOS.
        excluded_tags: Tags whose word types are left out, except from the all_tags columns.
        min_length: The fewest characters in a word type. max_abs_diff always needs 2.
        permutations: Shuffles of the tags behind the final null and p-values.
        equal_types: The number of word types on which languages are compared.
        pair: The two tags that PPDI compares.
        words: Words to draw and to put in the explorer, beside frequent ones of each tag.
        ablation: Also measure dev accuracy as units are silenced.
    """

    module_type = TaggerModule

    measure: pdi.Measure = "avg_abs"
    bins: int = 16
    min_count: int = 8
    min_share: float = 0.6
    excluded_tags: tuple[str, ...] = pdi.EXCLUDED_TAGS
    min_length: int = 1
    permutations: int = 5000
    equal_types: int = 64
    pair: tuple[str, str] = ("NOUN", "VERB")
    words: tuple[str, ...] = ()
    ablation: bool = False

    def __post_init__(self) -> None:
        require_at_least(2, bins=self.bins)
        require_at_least(
            1, min_count=self.min_count, min_length=self.min_length, permutations=self.permutations
        )
        require_at_least(pdi.MIN_TYPES, equal_types=self.equal_types)
        if not 0 <= self.min_share <= 1:
            raise UdlensError(f"min_share is {self.min_share}; give a share from 0 to 1")
        self._types: dict[str, str] | None = None
        self._types_of: dict[str, str] = {}
        self._latest: dict[str, float] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if (data := module_of(pl_module, TaggerModule).data.fingerprints()) != self._types_of:
            self._types, self._types_of = None, data

    def _qualifying(self, data: Data, excluded: Collection[str]) -> dict[str, str]:
        text = data.treebank.train or data.treebank.dev
        min_length = max(self.min_length, 1 if self.measure == "avg_abs" else 2)
        return pdi.word_types(text, self.min_count, self.min_share, excluded, min_length)

    def _word_types(self, data: Data) -> dict[str, str]:
        if self._types is None:
            self._types = self._qualifying(data, self.excluded_tags)
            if len(self._types) < pdi.MIN_TYPES:
                log.warning(
                    "PDI is skipped: only %d word types qualify, and it needs %d. "
                    "Use a larger treebank, or lower --pdi.min_count.",
                    len(self._types),
                    pdi.MIN_TYPES,
                )
        return self._types

    def _measure(
        self, network: TaggerNetwork, types: dict[str, str], permutations: int
    ) -> tuple[np.ndarray, pdi.Discrimination]:
        values = pdi.base_measure(network.activations(list(types)), self.measure)
        binned = to_device(pdi.to_bins(values, self.measure, self.bins), network.device)
        tags, forward_units = list(types.values()), network.settings.forward_units
        return values, pdi.discriminate(binned, tags, forward_units, permutations)

    @staticmethod
    def _scalars(result: pdi.Discrimination) -> dict[str, float]:
        return {
            "pdi/mass": result.mass,
            "pdi/mass_null": result.mass_null,
            "pdi/mass_excess": result.mass_excess,
            "pdi/head_size": len(pdi.head(result.pdi)),
            "pdi/head_forwardness": result.forwardness(),
        }

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: object,
        batch: object,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        # Inside the validation loop, where the weights are those being scored even under averaging.
        module = module_of(pl_module, TaggerModule)
        if batch_idx == 0 and trainer.is_global_zero and module.validating_in_training:
            types, self._latest = self._word_types(module.data), {}
            if len(types) >= pdi.MIN_TYPES:
                _, result = self._measure(module.network, types, TRAINING_PERMUTATIONS)
                self._latest = self._scalars(result)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (module := module_of(pl_module, TaggerModule)).validating_in_training:
            module.log_results(trainer.strategy.broadcast(self._latest))

    def analyse(self, module: TaggerModule, data: TaggerDataModule, reporter: Outputs) -> None:
        network, types = module.network, self._word_types(data)
        reporter.summarise({"pdi/word_types": len(types)})
        if len(types) < pdi.MIN_TYPES:
            return
        tags = list(types.values())
        values, result = self._measure(network, types, self.permutations)
        with own_random_state(0):
            untrained = (
                TaggerNetwork(network.vocabulary, network.settings).to(network.device).eval()
            )
        _, control = self._measure(untrained, types, self.permutations)
        summary = self._scalars(result) | {
            "pdi/significant_units": int((result.q_values <= ALPHA).sum()),
            "pdi/excess_forwardness": result.forwardness(result.excess.clip(min=0)),
            "pdi/untrained_significant_units": int((control.q_values <= ALPHA).sum()),
            "pdi/untrained_mass": control.mass,
            "pdi/untrained_excess": control.mass_excess,
        }
        if len(types) >= self.equal_types:
            binned = to_device(pdi.to_bins(values, self.measure, self.bins), network.device)
            mass, excess = pdi.on_equal_types(binned, tags, self.equal_types)
            summary |= {"pdi/equal_mass": mass, "pdi/equal_excess": excess}
            summary["pdi/equal_types"] = self.equal_types
        else:
            log.warning(
                "Only %d word types qualify, so there is no figure on %d equal types.",
                len(types),
                self.equal_types,
            )
        reporter.summarise(summary)
        reporter.figure("pdi", figures.sorted_pdi(result, data.treebank.name))
        columns = {"p": result.p_values, "q": result.q_values}
        try:
            columns["ppdi"] = pdi.pairwise(values, tags, *self.pair)
            reporter.figure("ppdi", figures.ppdi(columns["ppdi"], result.forward_units, self.pair))
        except UdlensError as reason:
            log.warning("PPDI is skipped: %s.", reason)
        columns = {"pdi": result.pdi, "null": result.null.mean(0)} | columns
        columns |= self._on_all_tags(network, data)
        reporter.table("pdi_units", figures.unit_table(result.forward_units, **columns))
        self._show_words(network, data, types, result, reporter)
        if self.ablation:
            curve = ablation_curve(network, cast(TaggerExamples, data.examples("dev")), result.pdi)
            reporter.table("ablation", curve)
            reporter.figure("ablation", figures.ablation(curve))

    def _on_all_tags(self, network: TaggerNetwork, data: Data) -> dict[str, np.ndarray]:
        """The paper's PDI misses a unit that marks an excluded tag, or that stays in one bin."""
        from scipy.stats import false_discovery_control

        types = self._qualifying(data, excluded=())
        values = pdi.base_measure(network.activations(list(types)), self.measure)
        tags = list(types.values())
        binned = pdi.quantile_bins(to_device(values, network.device), self.bins)
        scores, nulls, p_values = pdi.against_shared_null(binned, tags, self.permutations)
        q_values = false_discovery_control(p_values)
        return {"all_tags_pdi": scores, "all_tags_null": nulls, "all_tags_q": q_values}

    def _show_words(
        self,
        network: TaggerNetwork,
        data: TaggerDataModule,
        types: dict[str, str],
        result: pdi.Discrimination,
        reporter: Outputs,
    ) -> None:
        text = data.treebank.train or data.treebank.dev
        counts = Counter(form for sentence in text for form in sentence.forms)
        seen: Counter[str] = Counter()
        turn = {}
        # Each tag in turn, commonest first.
        for form in sorted(types, key=lambda form: -counts[form]):
            turn[form] = seen[types[form]]
            seen[types[form]] += 1
        chosen = sorted(turn, key=turn.__getitem__)[:EXPLORER_WORDS]
        chosen.sort(key=lambda form: abs(len(form) - 10))
        asked = [pdi.normalise_form(word) for word in self.words if word]
        words = list(dict.fromkeys([*asked, *chosen]))
        activations = network.activations(words)
        top, forward_units = int(result.excess.argmax()), result.forward_units
        trace = activations[0][:, top]
        reporter.figure("activation", figures.activation(words[0], trace, top, forward_units))
        percents = ((100 * values.T).round().astype(int).tolist() for values in activations)
        entries = [
            {"word": word, "upos": types.get(word), "percent": percent}
            for word, percent in zip(words, percents, strict=True)
        ]
        units = {"forward_units": forward_units, "pdi": result.pdi.round(4).tolist()}
        reporter.document("activations", units | {"words": entries})
