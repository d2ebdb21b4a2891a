"""A look inside a finished model: its tags' dictionary, its errors and a few sentences."""

from callbacks.analysis import ParserAnalysis
from callbacks.outputs import Outputs
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens._util.errors import require_at_least
from udlens.analysis import inspection


class Inspection(ParserAnalysis):
    """What discrete tags stand for, where the model errs, and some dev sentences in full.

    Args:
        sentences: How many dev sentences the report draws, from the best scored to the worst.
        confusions: How many of the commonest confusions are kept for each kind of label.
    """

    def __init__(self, sentences: int = 5, confusions: int = 10) -> None:
        require_at_least(1, sentences=sentences, confusions=confusions)
        self.sentences, self.confusions = sentences, confusions

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        inspected = inspection.inspect(module.network, module.examples("dev"))
        reporter.table("errors", inspection.errors(inspected))
        reporter.table("confusions", inspection.confusions(inspected, self.confusions))
        reporter.document("sentences", inspection.sample_sentences(inspected, self.sentences))
        bottleneck = module.network.variational
        # Tags that form a tree are described by the hierarchy.
        if bottleneck is not None and bottleneck.discrete and not bottleneck.tag_paths:
            tags = inspection.tag_dictionary(inspected)
            reporter.summarise({"inspection/tags_in_use": len(tags)})
            reporter.document("tag_dictionary", {"size": bottleneck.size, "tags": tags})
