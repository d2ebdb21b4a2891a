"""Callbacks decide when; the core computes; the Trainer's loggers keep the results."""

from callbacks.analysis import Analysis
from callbacks.annealing import Annealing
from callbacks.checkpoints import Checkpoints
from callbacks.curve import TradeOff
from callbacks.hierarchy import Hierarchy
from callbacks.information_plane import InformationPlane
from callbacks.inspection import Inspection
from callbacks.languages import TagLanguages
from callbacks.lens import Lens
from callbacks.maps import Maps
from callbacks.outputs import Outputs
from callbacks.pdi import PDI
from callbacks.probes import Probes
from callbacks.reporter import Reporter
from callbacks.study import StudyResults
from callbacks.transfer import Transfer
from callbacks.wandb_logger import WandbOptions

__all__ = [
    "PDI",
    "Analysis",
    "Annealing",
    "Checkpoints",
    "Hierarchy",
    "InformationPlane",
    "Inspection",
    "Lens",
    "Maps",
    "Outputs",
    "Probes",
    "Reporter",
    "StudyResults",
    "TagLanguages",
    "TradeOff",
    "Transfer",
    "WandbOptions",
]
