"""Whether a dictionary fits its site on a text, which is settled before any feature is studied.

A dictionary gives features for any vectors of the right width, and they look as meaningful as any.
So it is refused if it explains little, or if it does clearly better under a change that a user may
have missed: a centring, a scale, or another site.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from udlens._util.errors import UdlensError
from udlens._util.tables import Row
from udlens.dictionaries.dictionary import Dictionary, slices
from udlens.dictionaries.splicing import loss_columns
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.sites import Site
from udlens.runtime.windows import Windows
from udlens.text.pieces import Pieces

log = logging.getLogger(__name__)

_PIECES, _TRIED_ON = 3000, 600
#: A vector that is so many times as long as most would be most of the variance.
_MASSIVE = 5
#: As shares of the variance: the most error that is allowed, and one that no change need mend.
_MOST_ERROR, _SLIGHT = 0.5, 0.02
#: The share of an error that is its offset: one that shows a dictionary to be on the vectors that
#: it was trained on, and one that deserves a warning.
_AT_HOME, _FAR_FROM_HOME = 0.04, 0.2
#: A change counts if it leaves less than these shares of the error and of its offset.
_LESS_ERROR, _LESS_OFFSET = 0.9, 0.7
#: Vectors are centred already if their means are this share of what chance would give them.
_NO_MEAN = 0.01
#: Beside the true means: decoded ones that count as none, and an error that counts as a success.
_NONE_DECODED, _WELL_DECODED = 0.4, 0.7
#: The least of the loss that must be recovered, and the least that passes with no warning.
_LEAST_RECOVERED, _LITTLE_RECOVERED = 0.5, 0.8
_CHECK = "check that it was trained on this model, site and language"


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
    #: The part of that which is the same on all pieces. Training leaves none, and a misfit much.
    offset: float
    #: The share that is left of a typical unit's own variance.
    typical: float
    active: float
    size: int


def piece_vectors(windows: Windows, cuts: Sequence[Pieces], sites: Sequence[Site]) -> list[Tensor]:
    """[piece, unit] at each site. Special pieces are left out: a start token's is often vast."""
    return windows.vectors([cut.apart() for cut in cuts], [[site] for site in sites], "mean")


def _ordinary(vectors: Tensor) -> Tensor:
    """Some models give a few other pieces vast vectors too, which would hide how the rest fit."""
    norms = vectors.norm(dim=1)
    return vectors[~(norms > _MASSIVE * norms.where(norms > 0, math.nan).nanmedian())]


def _tried(dictionary: Dictionary, vectors: Tensor) -> _Trial:
    size, errors, counts = dictionary.encode(vectors[:1]).shape[1], [], []
    for own in slices(vectors, size):
        features = dictionary.encode(own)
        errors.append(dictionary.decode(features, own) - own)
        counts.append((features != 0).sum())
    missed, variances = torch.cat(errors).double(), vectors.double().var(0, correction=0)
    squares = missed.square().mean(0)
    error, offset = (
        torch.stack([squares, missed.mean(0).square()]).sum(1) / variances.sum()
    ).tolist()
    typical = float((squares / variances).nanmedian())
    return _Trial(error, offset, typical, int(torch.stack(counts).sum()) / len(vectors), size)


def _option(name: str, value: object) -> str:
    typed = f"--dictionary_{name} {str(value).lower()}"
    return f"{typed}, or in a notebook load_dictionary(..., {name}={value})"


def _changes(
    dictionary: Dictionary, own: Tensor, elsewhere: dict[Site, Tensor]
) -> Iterator[tuple[str, Dictionary, Tensor]]:
    """Each with its cure, and the vectors to try it on."""
    centre = not dictionary.centre
    yield f"give {_option('centre', centre)}", replace(dictionary, centre=centre), own
    # The usual scale is that at which the mean norm is the root of the width.
    usual = float(own.shape[1] ** 0.5 / own.norm(dim=1).mean())
    for scale in sorted({usual, 1.0, 0.8 * dictionary.scale, 1.25 * dictionary.scale}):
        near = _option("scale", float(f"{scale:.3g}"))
        cure = f"give the scale that it was trained with, which may be near {near}"
        yield cure, replace(dictionary, scale=scale), own
    for site, vectors in elsewhere.items():
        if vectors.shape[1] == own.shape[1]:
            cure = (
                f"it may be for the {site}, where layer 0 enters the first block, or for another "
                "model. Correct the site in its config, or else the layer and site that you gave"
            )
            yield cure, dictionary, vectors


def _elsewhere(windows: Windows, cuts: Sequence[Pieces], site: Site) -> dict[Site, Tensor]:
    """The vectors of the sites that could be taken for this one."""
    sites = [Site(site.kind, layer) for layer in _layers(site, windows)]
    found = dict(zip(sites, piece_vectors(windows, cuts, sites), strict=True))
    beside = Site("mlp" if site.kind == "residual" else "residual", max(1, site.layer))
    with suppress(UdlensError):  # not every model has both
        (found[beside],) = piece_vectors(windows, cuts, [beside])
    return {other: _ordinary(vectors) for other, vectors in found.items()}


def _refuse_misfit(
    dictionary: Dictionary, windows: Windows, cuts: Sequence[Pieces], whole: _Trial, where: str
) -> None:
    """A change must lessen the offset too: more features fire at a larger scale, and another
    layer may be simpler, so the error alone can fall under a change that is wrong."""
    passes, site = whole.error <= _MOST_ERROR, dictionary.site
    if passes and (whole.error < _SLIGHT or whole.offset < _AT_HOME * whole.error):
        return
    assert site is not None
    elsewhere = _elsewhere(windows, _sample(cuts, _TRIED_ON), site)
    own, better = elsewhere.pop(site), []
    given = _tried(dictionary, own)
    most_error = min(_LESS_ERROR * given.error, _MOST_ERROR)
    for cure, changed, vectors in _changes(dictionary, own, elsewhere):
        found = _tried(changed, vectors)
        if found.error < most_error and found.offset <= _LESS_OFFSET * given.offset:
            better.append((found.error, cure))
    explains = f"{dictionary} explains {1 - whole.error:.1%} of the variance at {where}"
    if better:
        error, cure = min(better)
        raise UdlensError(f"{explains}, and with one change {1 - error:.1%}; {cure}")
    if not passes:
        raise UdlensError(
            f"{explains}, and its features say little of a site unless that is "
            f"{1 - _MOST_ERROR:.0%}; {_CHECK}, and whether it needs --dictionary_centre or "
            "--dictionary_scale, which are the centre and scale of load_dictionary in a notebook"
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
        how, cure = "not " if dictionary.centre else "", _option("centre", not dictionary.centre)
        raise UdlensError(
            f"{dictionary} decodes {where} as if it was {how}trained on vectors less their "
            f"own mean, as TransformerLens gives them by default; give {cure}"
        )


def _sample(cuts: Sequence[Pieces], pieces: int) -> list[Pieces]:
    order = np.random.default_rng(0).permutation(len(cuts))
    count = np.cumsum([cuts[i].size for i in order]).searchsorted(pieces) + 1
    return [cuts[i] for i in order[:count]]


def _layers(site: Site, windows: Windows) -> range:
    return range(0 if site.kind == "residual" else 1, windows.backbone.depth + 1)


def measure_fit(
    dictionary: Dictionary,
    windows: Windows,
    model: LanguageModel | None,
    cuts: Sequence[Pieces],
    text: str,
) -> Fit:
    """On a sample of `cuts`, which a message calls `text`. With no `model` there is no loss."""
    name, cuts, site = windows.backbone.name, _sample(cuts, _PIECES), dictionary.site
    assert site is not None
    if site.layer not in _layers(site, windows):
        raise UdlensError(f"{dictionary} is for the {site}, which {name} lacks; {_CHECK}")
    (every,), where = piece_vectors(windows, cuts, [site]), f"the {site} of {name}"
    if not every.isfinite().all():
        raise UdlensError(f"{name} gives NaN or infinity; check its weights and precision")
    if dictionary.width not in (None, every.shape[1]):
        raise UdlensError(
            f"{dictionary} is for vectors of {dictionary.width} units, and {where} has "
            f"{every.shape[1]}; {_CHECK}"
        )
    if massive := len(every) - len(own := _ordinary(every)):
        message = (
            "The fit leaves out %d of %d pieces, whose vectors are over %d times the usual size."
        )
        log.info(message, massive, len(every), _MASSIVE)
    whole = _tried(dictionary, own)
    _refuse_misfit(dictionary, windows, cuts, whole, f"{where}, on {text}")
    _refuse_other_centring(dictionary, slices(own, whole.size)[0], where)
    row: Row = {"dictionary": dictionary.name, "site": site.kind, "layer": site.layer}
    row |= {"features": whole.size, "active": whole.active, "variance_explained": 1 - whole.error}
    row |= loss_columns(model, cuts, dictionary, site, whole.size, own.mean(0))
    # A few units can hold most of the variance, and little of what the model goes on with.
    if row["loss_recovered_high"] < _LEAST_RECOVERED and whole.typical > _MOST_ERROR:
        raise UdlensError(
            f"{dictionary} keeps only {row['loss_recovered']:.0%} of what {where} does for the "
            f"loss on {text}, and its features say little of a site unless that is "
            f"{_LEAST_RECOVERED:.0%}; {_CHECK}"
        )
    _announce(dictionary, row, whole, own.shape[1], text)
    row |= {"pieces": len(own), "model": Path(name).name}
    return Fit(dictionary, site, row, own.mean(0), own.std(0))


def _announce(name: Dictionary, row: Row, whole: _Trial, width: int, text: str) -> None:
    message = "%s explains %.1f%% of the variance on %s, and %.1f of its %d features fire at once."
    log.info(message, name, 100 * row["variance_explained"], text, whole.active, whole.size)
    if not math.isnan(row["loss"]):
        message = "With it spliced in, the loss goes from %.2f to %.2f nats a piece."
        log.info(message, row["loss"], row["loss_spliced"])
    if row["loss_recovered_high"] < _LITTLE_RECOVERED:
        message = "%s keeps only %.0f%% of what its site does for the model's loss."
        log.warning(message, name, 100 * row["loss_recovered"])
    if whole.error > _SLIGHT and whole.offset > _FAR_FROM_HOME * whole.error:
        message = "%s errs in one direction on %s, as it would on vectors that are new to it; %s."
        log.warning(message, name, text, _CHECK)
    if whole.active > width:
        log.warning("%s is not sparse: more features fire than its site has units.", name)
