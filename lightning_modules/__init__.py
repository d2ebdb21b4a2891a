"""The tagger, parser, lens and studies as LightningModules: losses, optimisers and metrics."""

from lightning_modules.base import UDModule
from lightning_modules.lens import LensModule
from lightning_modules.parser import ParserModule
from lightning_modules.study import (
    AttentionModule,
    CausalModule,
    ChannelModule,
    CircuitModule,
    DictionaryModule,
    JudgeModule,
)
from lightning_modules.tagger import TaggerModule

__all__ = [
    "AttentionModule",
    "CausalModule",
    "ChannelModule",
    "CircuitModule",
    "DictionaryModule",
    "JudgeModule",
    "LensModule",
    "ParserModule",
    "TaggerModule",
    "UDModule",
]
