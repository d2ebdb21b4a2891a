"""A lens on any language model: probes on every layer, and PDI of every unit."""

from udlens.lens.notebook import LensResult, probe
from udlens.lens.units import UnitSettings
from udlens.lens.vectors import WordActivations, activations
from udlens.probes.layers import ProbeSettings

__all__ = ["LensResult", "ProbeSettings", "UnitSettings", "WordActivations", "activations", "probe"]
