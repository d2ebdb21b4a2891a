"""A lens on any language model: what can be read from its layers and units, and what it uses."""

from udlens.channel.settings import ChannelSettings
from udlens.circuits.settings import CircuitSettings
from udlens.dictionaries.dictionary import Dictionary
from udlens.dictionaries.loading import load_dictionary
from udlens.lens.channels import ChannelResult, channel
from udlens.lens.circuits import CircuitResult, circuit
from udlens.lens.comparing import compare
from udlens.lens.judging import Judgement, judge
from udlens.lens.layers import LensResult, probe
from udlens.lens.mining import pairs
from udlens.lens.surprisals import surprisal
from udlens.lens.usage import InterventionResult, intervene
from udlens.lens.vectors import WordActivations, activations
from udlens.probing.layers import ProbeSettings
from udlens.probing.units import UnitSettings
from udlens.usage.interventions import EditSettings
from udlens.usage.judging import JudgeSettings

__all__ = [
    "ChannelResult",
    "ChannelSettings",
    "CircuitResult",
    "CircuitSettings",
    "Dictionary",
    "EditSettings",
    "InterventionResult",
    "JudgeSettings",
    "Judgement",
    "LensResult",
    "ProbeSettings",
    "UnitSettings",
    "WordActivations",
    "activations",
    "channel",
    "circuit",
    "compare",
    "intervene",
    "judge",
    "load_dictionary",
    "pairs",
    "probe",
    "surprisal",
]
