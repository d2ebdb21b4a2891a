"""From whatever a user gives as a dictionary to a `Dictionary` at each chosen layer."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from udlens._util.errors import UdlensError, require_positive, require_whole
from udlens.dictionaries.configs import Config, Unreadable, names_a_module
from udlens.dictionaries.dictionary import Dictionary
from udlens.dictionaries.finding import find
from udlens.dictionaries.objects import config_of, wrap
from udlens.runtime.sites import Site

log = logging.getLogger(__name__)

_KINDS = ("residual", "feed_forward", "mlp", "head")


class _Candidate(NamedTuple):
    """A dictionary whose weights have not been read."""

    config: Config
    read: Callable[[Config, float | None], Dictionary]
    site: Site | None = None

    def __str__(self) -> str:
        return f"{self.config.name} ({self.site or 'no layer named'})"


def load_dictionary(
    given: Any,
    *,
    layer: int | None = None,
    site: str | None = None,
    centre: bool | None = None,
    scale: float | None = None,
) -> Dictionary:
    """Read a sparse dictionary that SAELens or sparsify saved, or one of Gemma Scope.

    Args:
        given: A folder or one of its files, a hub name with an optional folder after it
            (`owner/repository/blocks.8.hook_resid_pre`), or any object with `encode` and `decode`.
        layer: Chooses among several, or gives the layer of one that names none. Layer 0 enters
            the first block, so `blocks.2.hook_resid_post` and `layers.2` are layer 3.
        site: `residual`, `feed_forward`, `mlp` or `head`. Unset: as its config says, or else
            `residual`.
        centre: Whether each vector is less its own mean before it is encoded. Unset: as its
            config says, or else not.
        scale: What each vector is then multiplied by. Unset: as its files say, or else 1.
    """
    chosen = _choose([given], None if layer is None else [layer], site)
    if len(chosen) > 1:
        raise UdlensError(f"there are several dictionaries: {_some(chosen)}; give a layer")
    if site and not chosen[0].site:
        raise UdlensError(f"{chosen[0].config.name} names no layer; give one with its site")
    return _load(chosen[0], centre, scale)


def dictionaries_for(
    given: Any,
    layers: Iterable[int] | None,
    site: str | None,
    centre: bool | None,
    scale: float | None,
) -> list[Dictionary]:
    """Each with its site, in order of layer. Those that name no layer take `layers` in turn."""
    things = given if isinstance(given, list | tuple) else [given]
    by_layer: dict[int, _Candidate] = {}
    for one in _choose(things, None if layers is None else list(layers), site):
        if not one.site:
            raise UdlensError(
                f"{one.config.name} does not say which layer it is for; give that as --layers, "
                "or as layers in a notebook"
            )
        if (other := by_layer.setdefault(one.site.layer, one)) is not one:
            raise UdlensError(f"{other} and {one} are at one layer; study each in a run of its own")
    if scale is not None and len(by_layer) > 1:
        raise UdlensError(
            "one scale is given for several dictionaries, and each layer has its own; study each "
            "in a run of its own, or in a notebook give each its scale with load_dictionary"
        )
    loaded = {layer: _load(by_layer[layer], centre, scale) for layer in sorted(by_layer)}
    names = Counter(one.name for one in loaded.values())
    return [
        replace(one, name=f"{one.name} {layer}") if names[one.name] > 1 else one
        for layer, one in loaded.items()
    ]


def _choose(things: Sequence[Any], layers: list[int] | None, kind: Any) -> list[_Candidate]:
    if kind not in (None, *_KINDS):
        raise UdlensError(f"there is no site {kind!r} for a dictionary; give {' or '.join(_KINDS)}")
    if not things:
        raise UdlensError("the list of dictionaries is empty; give at least one")
    for layer in layers or ():
        require_whole(0, layer=layer)
    chosen = [one for thing in things for one in _narrow(_candidates(thing, kind), layers, kind)]
    if layers is None:
        return chosen
    placed = [one for one in chosen if one.site]
    unplaced = [one for one in chosen if not one.site]
    free = [layer for layer in layers if all(one.site.layer != layer for one in chosen if one.site)]
    if len(free) != len(unplaced):
        raise UdlensError(
            f"the layers are {layers}, and the dictionaries are {_some(chosen)}; give one "
            "dictionary for each layer"
        )
    if 0 in free and kind not in (None, "residual"):
        raise UdlensError(f"layer 0 has no {kind} site; choose layers from 1 up")
    sites = (Site(kind or "residual", int(layer)) for layer in free)
    return placed + [one._replace(site=next(sites)) for one in unplaced]


def _candidates(thing: Any, kind: str | None) -> list[_Candidate]:
    """Of several, those that udlens does not read are left out."""
    if isinstance(thing, Dictionary):

        def rescaled(_: Config, scale: float | None) -> Dictionary:
            return thing if scale is None else replace(thing, scale=scale)

        return [_Candidate(Config(thing.name, {}), rescaled, thing.site)]
    if isinstance(thing, str | os.PathLike):
        found = [_Candidate(s.config(kind or "residual"), s.read) for s in find(os.fspath(thing))]
    else:
        # sparsify's `load_many` gives its objects under the names of their modules.
        named = thing if isinstance(thing, Mapping) and thing else {type(thing).__name__: thing}
        found = [_Candidate(config_of(str(k), v), partial(wrap, v)) for k, v in named.items()]
        for config in (one.config for one in found if names_a_module(one.config.name)):
            config.values.setdefault("hook_name", config.name)
    readable, refusals = [], []
    for one in found:
        try:
            one.config.check()
            readable.append(one._replace(site=one.config.site()))
        except Unreadable as refusal:
            refusals.append(refusal)
    if not readable:
        raise refusals[0]
    if refusals:
        log.info("Leaving out %d of %d dictionaries: %s", len(refusals), len(found), refusals[0])
    return readable


def _narrow(
    found: list[_Candidate], layers: list[int] | None, kind: str | None
) -> list[_Candidate]:
    def wanted(site: Site | None) -> bool:
        if site is None:
            return len(found) == 1 or layers is None
        return kind in (None, site.kind) and (layers is None or site.layer in layers)

    chosen = [one for one in found if wanted(one.site)]
    if not chosen:
        place = f"the {kind} site" if kind else "a site"
        raise UdlensError(
            f"there is no dictionary for {place}{f' at layers {layers}' if layers else ''}, but "
            f"only {_some(found)}. Layer 0 enters the first block, and layer 1 leaves it"
        )
    at = Counter(one.site and one.site.layer for one in chosen)
    if crowded := [one for one in chosen if at[one.site and one.site.layer] > 1]:
        raise UdlensError(
            f"there are several dictionaries for one layer: {_some(crowded)}; name the folder of "
            "each that you want, or choose by --layers and --dictionary_site"
        )
    return chosen


def _some(found: list[_Candidate]) -> str:
    return ", ".join(map(str, found[:4])) + (f" and {len(found) - 4} more" if found[4:] else "")


def _load(one: _Candidate, centre: bool | None, scale: float | None) -> Dictionary:
    require_positive(scale=scale)
    read = one.read(one.config, None if scale is None else float(scale))
    centre = (read.centre or one.config.centred(one.site)) if centre is None else bool(centre)
    trained_on = read.trained_on or one.config.get("model_name", "")
    return replace(read, site=one.site, centre=centre, trained_on=trained_on)
