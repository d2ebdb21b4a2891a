"""Probes on a finished parser's tags."""

import logging
from collections.abc import Callable
from functools import partial

from callbacks.analysis import ParserAnalysis
from callbacks.outputs import Outputs
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens._util.errors import UdlensError, require_at_least
from udlens.bottleneck.tags import tag_words
from udlens.figures.probes import probe_bars
from udlens.probes import tags as probes

log = logging.getLogger(__name__)


class Probes(ParserAnalysis):
    """What the tags still know: UPOS, transitivity, tense, number and the stem.

    Args:
        train_words: The size of the sample of train that probes are fitted on.
        svm_examples: The most examples that one SVM is fitted on.
        stemmer: A Snowball language, or lemma. Unset: the treebank's language if Snowball has it,
            else lemma.
    """

    def __init__(
        self, train_words: int = 40_000, svm_examples: int = 4000, stemmer: str | None = None
    ) -> None:
        require_at_least(probes.MIN_EXAMPLES, train_words=train_words, svm_examples=svm_examples)
        if stemmer not in (None, "lemma") and not probes.stemmer_for(stemmer):
            raise UdlensError(
                f"Snowball has no stemmer for {stemmer!r}; "
                "give a language such as english, or lemma"
            )
        self.train_words, self.svm_examples, self.stemmer = train_words, svm_examples, stemmer

    def why_idle(self, module: ParserModule, data: ParserDataModule) -> str | None:
        why = "probes are fitted on train, and the treebank has none"
        return None if data.treebank.train else why

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        if data.with_vectors and data.source.supervised:
            log.warning(
                "These vectors come from a tagger trained on UPOS and FEATS, so the probes partly "
                "measure that training."
            )
        train = tag_words(module.network, module.examples("train"), self.train_words)
        dev = tag_words(module.network, module.examples("dev"))
        stemmer = probes.stemmer_for(self.stemmer or data.treebank.name)
        tasks: dict[str, Callable[..., dict[str, float]]] = {
            "UPOS": probes.upos_probe,
            **{
                name: partial(probes.syntactic_probe, name, max_examples=self.svm_examples)
                for name in probes.SYNTACTIC_PROBES
            },
            "stem": partial(probes.stem_probe, stemmer=stemmer),
            "lemma's stem": partial(probes.lemma_stem_probe, stemmer=stemmer),
        }
        if dev.discrete:
            tasks["tags' entropy"] = probes.tag_entropies
        figures: dict[str, float] = {}
        for name, probe in tasks.items():
            try:
                figures |= probe(train, dev)
            except probes.Unsupported as reason:
                log.warning("The %s probe is skipped: %s.", name, reason)
        reporter.summarise({f"probe/{name}": value for name, value in figures.items()})
        if figures:
            reporter.summarise({"probe/stemmer": stemmer or "lemma"})
            rows = [{"probe": name, "value": value} for name, value in figures.items()]
            reporter.table("probes", rows)
            reporter.figure("probes", probe_bars(figures))
