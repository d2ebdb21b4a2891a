"""Whether a dictionary fits its site on a text, which is settled before any feature is studied.

A dictionary gives features for any vectors of the right width, and they look as meaningful as any.
So it is refused if it explains little, or if it does clearly better under a change that a user may
have missed: a centring, a scale, or the next layer.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from udlens._util.errors import UdlensError, first_line
from udlens._util.tables import Row
from udlens.dictionaries.dictionary import Dictionary, slices
from udlens.dictionaries.splicing import loss_columns
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.sites import Site
from udlens.runtime.windows import Windows
from udlens.text.pieces import Pieces

log = logging.getLogger(__name__)

_PIECES, _TRIED_ON = 3000, 1000
#: As shares of the variance: the most error that is allowed, and one that no change need mend.
_MOST_ERROR, _SLIGHT = 0.5, 0.1
#: A change counts if it leaves less than this share of the error.
_CLEARLY = 0.9
#: Vectors are centred already if their means are this share of what chance would give them.
_NO_MEAN = 0.01
#: Beside the true means: decoded ones that count as none, and an error that counts as a success.
_NONE_DECODED, _WELL_DECODED = 0.4, 0.7
_LITTLE_RECOVERED = 0.8


class Fit(NamedTuple):
    """A dictionary that fits."""

    dictionary: Dictionary
    site: Site
    #: Its row of the table `dictionary`.
    row: Row
    #: [unit], of the site's vectors.
    mean: Tensor
    deviation: Tensor

    @property
    def size(self) -> int:
        return self.row["features"]


class _Trial(NamedTuple):
    #: The share of the variance that is left.
    error: float
    active: float
    size: int


def piece_vectors(windows: Windows, cuts: Sequence[Pieces], sites: Sequence[Site]) -> list[Tensor]:
    """[piece, unit] at each site. Special pieces are left out: a start token's is often vast."""
    return windows.vectors([cut.apart() for cut in cuts], [[site] for site in sites], "mean")


def _tried(dictionary: Dictionary, vectors: Tensor) -> _Trial:
    size, sums = dictionary.encode(vectors[:1]).shape[1], []
    for own in slices(vectors, size):
        features = dictionary.encode(own)
        error = (dictionary.decode(features, own) - own).double().square().sum()
        sums.append(torch.stack([error, (features != 0).sum().double()]))
    error, active = torch.stack(sums).sum(0).tolist()
    variance = float((vectors - vectors.mean(0)).double().square().sum())
    return _Trial(error / (variance or math.nan), active / len(vectors), size)


def _changes(
    dictionary: Dictionary, site: Site, vectors: dict[Site, Tensor]
) -> Iterator[tuple[str, Dictionary, Site]]:
    """Each with its cure."""
    centre, own = not dictionary.centre, vectors[site]
    cure = f"give --dictionary_centre {str(centre).lower()}"
    yield cure, replace(dictionary, centre=centre), site
    # The usual scale is that at which the mean norm is the root of the width.
    usual = float(own.shape[1] ** 0.5 / own.norm(dim=1).mean())
    for scale in sorted({usual, 1.0} - {dictionary.scale}):
        cure = f"give the --dictionary_scale that it was trained with, perhaps {scale:.3g}"
        yield cure, replace(dictionary, scale=scale), site
    for other in sorted(vectors.keys() - {site}):
        if vectors[other].shape == own.shape:
            yield f"it may be of layer {other.layer}, as udlens counts them", dictionary, other


def _refuse_misfit(
    dictionary: Dictionary, site: Site, vectors: dict[Site, Tensor], whole: _Trial, where: str
) -> None:
    some = {key: own[:_TRIED_ON] for key, own in vectors.items()}
    given, better = _tried(dictionary, some[site]), []
    passes = given.error <= _MOST_ERROR
    for cure, changed, other in _changes(dictionary, site, some) if given.error > _SLIGHT else ():
        found = _tried(changed, some[other])
        # Any dictionary explains more if more of its features fire, as they do at a larger scale.
        denser = changed.scale > dictionary.scale and _CLEARLY * found.active > given.active
        if found.error < min(_CLEARLY * given.error, _MOST_ERROR) and not (passes and denser):
            better.append((found.error, cure))
    explains = f"{dictionary.name} explains {1 - whole.error:.1%} of the variance at {where}"
    if better:
        error, cure = min(better)
        raise UdlensError(f"{explains}, and with one change {1 - error:.1%}; {cure}")
    if not whole.error <= _MOST_ERROR:
        raise UdlensError(
            f"{explains}, and its features say little of a site unless that is "
            f"{1 - _MOST_ERROR:.0%}; check that it was trained on this model, site and language, "
            "and whether it needs --dictionary_centre or --dictionary_scale"
        )


def _refuse_other_centring(dictionary: Dictionary, vectors: Tensor, where: str) -> None:
    """A vector's mean is too little of its variance to show in the error, yet it moves features.

    A dictionary that was trained on centred vectors decodes none with a mean. Any other decodes the
    mean about as well as the rest, even from a centred vector.
    """
    decoded = dictionary.decode(dictionary.encode(vectors), vectors)
    means = vectors.mean(1)
    own = decoded.mean(1) - means if dictionary.centre else decoded.mean(1)
    size, given, missed, whole = torch.stack([x.norm() for x in (means, own, means - own, vectors)])
    if size * vectors.shape[1] < _NO_MEAN * whole:
        return
    if missed < _WELL_DECODED * size if dictionary.centre else given < _NONE_DECODED * size:
        how, cure = ("not ", "false") if dictionary.centre else ("", "true")
        raise UdlensError(
            f"{dictionary.name} decodes {where} as if it was {how}trained on vectors less their "
            f"own mean, as TransformerLens gives them by default; give --dictionary_centre {cure}"
        )


def _sample(cuts: Sequence[Pieces]) -> list[Pieces]:
    order = np.random.default_rng(0).permutation(len(cuts))
    count = np.cumsum([cuts[i].size for i in order]).searchsorted(_PIECES) + 1
    return [cuts[i] for i in order[:count]]


def _neighbours(dictionary: Dictionary, windows: Windows) -> list[Site]:
    """Its own site, and then the same kind in the layers beside it."""
    site, backbone = dictionary.site, windows.backbone
    assert site is not None
    layers = range(0 if site.kind == "residual" else 1, backbone.depth + 1)
    if site.layer not in layers:
        raise UdlensError(
            f"{dictionary.name} is for the {site}, which {backbone.name} lacks; give the model "
            "that it was trained on"
        )
    beside = (site.layer - 1, site.layer + 1) if site.kind == "residual" else ()
    return [site, *(Site(site.kind, layer) for layer in beside if layer in layers)]


def measure_fit(
    dictionary: Dictionary,
    windows: Windows,
    model: LanguageModel | None,
    cuts: Sequence[Pieces],
    text: str,
) -> Fit:
    """On a sample of `cuts`, which a message calls `text`. With no `model` there is no loss."""
    name, cuts, sites = windows.backbone.name, _sample(cuts), _neighbours(dictionary, windows)
    vectors = dict(zip(sites, piece_vectors(windows, cuts, sites), strict=True))
    site, own = sites[0], vectors[sites[0]]
    if not own.isfinite().all():
        raise UdlensError(f"{name} gives NaN or infinity; check its weights and precision")
    if dictionary.width not in (None, own.shape[1]):
        raise UdlensError(
            f"{dictionary.name} is for vectors of {dictionary.width} units, and the {site} of "
            f"{name} has {own.shape[1]}; give the model and site that it was trained on"
        )
    try:
        whole = _tried(dictionary, own)
    except (RuntimeError, ValueError) as error:  # a user's object, whose width is not known
        raise UdlensError(
            f"{dictionary.name} cannot encode and decode the {site} of {name}, which has "
            f"{own.shape[1]} units ({first_line(error)}); check its model and site"
        ) from None
    _refuse_misfit(dictionary, site, vectors, whole, f"the {site} of {name}, on {text}")
    _refuse_other_centring(dictionary, slices(own, whole.size)[0], f"the {site} of {name}")
    row: Row = {"dictionary": dictionary.name, "site": site.kind, "layer": site.layer}
    row |= {"features": whole.size, "active": whole.active, "variance_explained": 1 - whole.error}
    row |= loss_columns(model, cuts, dictionary, site, whole.size, own.mean(0))
    _announce(row, own.shape[1], text)
    row |= {"pieces": len(own), "model": Path(name).name}
    return Fit(dictionary, site, row, own.mean(0), own.std(0))


def _announce(row: Row, width: int, text: str) -> None:
    name = row["dictionary"]
    message = "%s explains %.1f%% of the variance on %s, and %.1f of its %d features fire at once."
    log.info(message, name, 100 * row["variance_explained"], text, row["active"], row["features"])
    if not math.isnan(row["loss"]):
        message = "With it spliced in, the loss goes from %.2f to %.2f nats a piece."
        log.info(message, row["loss"], row["loss_spliced"])
    if row["loss_recovered_high"] < _LITTLE_RECOVERED:
        message = "%s keeps only %.0f%% of what its site does for the model's loss."
        log.warning(message, name, 100 * row["loss_recovered"])
    if row["active"] > width:
        log.warning("%s is not sparse: more features fire than its site has units.", name)
