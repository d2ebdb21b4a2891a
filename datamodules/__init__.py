"""The UD DataModules: splits, batching and sharding."""

from datamodules.lens import AttentionDataModule, DictionaryDataModule, LensDataModule
from datamodules.pairs import CausalDataModule, JudgeDataModule
from datamodules.parser import ParserDataModule
from datamodules.tagger import TaggerDataModule
from datamodules.treebank import TreebankDataModule

__all__ = [
    "AttentionDataModule",
    "CausalDataModule",
    "DictionaryDataModule",
    "JudgeDataModule",
    "LensDataModule",
    "ParserDataModule",
    "TaggerDataModule",
    "TreebankDataModule",
]
