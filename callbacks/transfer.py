"""What a finished model's tags keep of other targets than their own."""

import logging

from callbacks.analysis import ParserAnalysis
from callbacks.outputs import Outputs
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens._util.errors import UdlensError, require_at_least
from udlens.bottleneck.tags import tag_words
from udlens.heads import choose_heads
from udlens.probes.transfer import transfer_probe

log = logging.getLogger(__name__)


class Transfer(ParserAnalysis):
    """Train a small head for each target on the frozen, drawn tags, and score it on dev.

    Args:
        targets: Any that --model.targets takes. One that the treebank lacks is skipped.
        train_words: The size of the sample of train that each head is fitted on.
        epochs: Passes over that sample.
    """

    def __init__(
        self,
        targets: tuple[str, ...] = ("tree", "upos", "feats:Case", "feats:Number", "feats:Tense"),
        train_words: int = 40_000,
        epochs: int = 8,
    ) -> None:
        require_at_least(1, train_words=train_words, epochs=epochs)
        choose_heads(targets)  # to refuse a wrong name before training
        self.targets, self.train_words, self.epochs = targets, train_words, epochs

    def why_idle(self, module: ParserModule, data: ParserDataModule) -> str | None:
        why = "its heads are fitted on train, and the treebank has none"
        return None if data.treebank.train else why

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        train = tag_words(module.network, module.examples("train"), self.train_words)
        dev, rows = tag_words(module.network, module.examples("dev")), []
        for target in self.targets:
            try:
                kept = transfer_probe(target, train, dev, data.treebank, self.epochs)
            except UdlensError as reason:
                log.warning("The transfer to %s is skipped: %s.", target, reason)
                continue
            values = {"score": kept.score, "baseline": kept.baseline, "kept": kept.share}
            rows.append({"target": target, **values})
            key = f"transfer/{target}"
            reporter.summarise(
                {key: kept.score, f"{key}_baseline": kept.baseline, f"{key}_kept": kept.share}
            )
        reporter.table("transfer", rows)
