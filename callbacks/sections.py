"""The callbacks that have options of their own on the command line, by task and section name."""

from lightning import Callback

from callbacks.annealing import Annealing
from callbacks.curve import TradeOff
from callbacks.hierarchy import Hierarchy
from callbacks.information_plane import InformationPlane
from callbacks.inspection import Inspection
from callbacks.languages import TagLanguages
from callbacks.lens import Lens
from callbacks.maps import Maps
from callbacks.pdi import PDI
from callbacks.probes import Probes
from callbacks.transfer import Transfer

SECTIONS: dict[str, dict[str, type[Callback]]] = {
    "tagger": {"pdi": PDI},
    "lens": {"lens": Lens},
    "parser": {
        "plane": InformationPlane,
        "anneal": Annealing,
        "hierarchy": Hierarchy,
        "inspection": Inspection,
        "probes": Probes,
        "maps": Maps,
        "transfer": Transfer,
        "languages": TagLanguages,
        "curve": TradeOff,
    },
}
