"""The tagger and the parser as LightningModules: steps, losses, optimisers and metrics."""

from lightning_modules.base import UDModule
from lightning_modules.parser import ParserModule
from lightning_modules.tagger import TaggerModule

__all__ = ["ParserModule", "TaggerModule", "UDModule"]
