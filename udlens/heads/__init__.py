"""Heads: each kind of target's labels, loss, scores, decoding and H(Y)."""

from udlens.heads.base import Gold, Head
from udlens.heads.choosing import choose_heads, head_for, restore_labels
from udlens.heads.factors import Arcs, Choice, Factor
from udlens.heads.labels import LabelHead
from udlens.heads.tree import TreeHead
from udlens.networks.biaffine import ParserSettings
from udlens.networks.layout import Layout

__all__ = [
    "Arcs",
    "Choice",
    "Factor",
    "Gold",
    "Head",
    "LabelHead",
    "Layout",
    "ParserSettings",
    "TreeHead",
    "choose_heads",
    "head_for",
    "restore_labels",
]
