"""CoNLL-U in and out, finding and downloading treebanks, and scoring. Nothing here needs torch."""

from udlens.treebank.discovery import Treebank, load_treebank
from udlens.treebank.gold import check_trees
from udlens.treebank.reader import read
from udlens.treebank.sentence import DEPREL, FEATS, FORM, HEAD, LEMMA, MISC, UPOS, XPOS, Sentence

__all__ = [
    "DEPREL",
    "FEATS",
    "FORM",
    "HEAD",
    "LEMMA",
    "MISC",
    "UPOS",
    "XPOS",
    "Sentence",
    "Treebank",
    "check_trees",
    "load_treebank",
    "read",
]
