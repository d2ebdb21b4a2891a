"""Data for the tagger, which needs text and UPOS but no trees."""

from collections.abc import Sequence

from datamodules.treebank import TreebankDataModule
from udlens.data.examples import TaggerExamples
from udlens.treebank import Sentence
from udlens.treebank.gold import check_tags


class TaggerDataModule(TreebankDataModule):
    """A treebank for the tagger. It takes the options of `TreebankDataModule`."""

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        check_tags(sentences)

    def make_examples(self, sentences: Sequence[Sentence]) -> TaggerExamples:
        return TaggerExamples(sentences, self.vocabulary)
