"""The callbacks that have options of their own on the command line, by task and section name."""

from lightning import Callback

from callbacks.information_plane import InformationPlane

SECTIONS: dict[str, dict[str, type[Callback]]] = {
    "tagger": {},
    "parser": {"plane": InformationPlane},
}
