"""A lens on any language model: what can be read from its layers and units, and what it uses."""

from udlens.lens.comparing import compare
from udlens.lens.interventions import EditSettings
from udlens.lens.notebook import LensResult, probe
from udlens.lens.units import UnitSettings
from udlens.lens.usage import InterventionResult, Judgement, intervene, judge, pairs
from udlens.lens.vectors import WordActivations, activations
from udlens.probes.layers import ProbeSettings

__all__ = [
    "EditSettings",
    "InterventionResult",
    "Judgement",
    "LensResult",
    "ProbeSettings",
    "UnitSettings",
    "WordActivations",
    "activations",
    "compare",
    "intervene",
    "judge",
    "pairs",
    "probe",
]
