"""Layers and structured maths, in plain torch. `layout` has the legend of axis names."""

from udlens.networks.biaffine import ParserSettings
from udlens.networks.layout import Layout

__all__ = ["Layout", "ParserSettings"]
