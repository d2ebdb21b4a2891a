"""CoNLL-U in and out, finding and downloading treebanks, and scoring. Nothing here needs torch."""

from udlens.treebank.discovery import Treebank, load_treebank
from udlens.treebank.reader import read
from udlens.treebank.sentence import Sentence

__all__ = ["Sentence", "Treebank", "load_treebank", "read"]
