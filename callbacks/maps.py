"""t-SNE and UMAP maps of a finished parser's tags."""

import logging

import numpy as np

from callbacks.analysis import ParserAnalysis
from callbacks.outputs import Outputs
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens._util.errors import require_at_least
from udlens.analysis.projection import MIN_POINTS, Method, project
from udlens.bottleneck.tags import tag_words
from udlens.figures.maps import tag_map
from udlens.treebank.sentence import FORM, UPOS

log = logging.getLogger(__name__)


class Maps(ParserAnalysis):
    """Maps of dev words' token tags p(t|x) and type tags s(t|type), coloured by gold UPOS.

    Args:
        methods: The projections to draw.
        points: The most words on a map.
    """

    def __init__(self, methods: tuple[Method, ...] = ("tsne", "umap"), points: int = 2000) -> None:
        require_at_least(MIN_POINTS, points=points)
        self.methods, self.points = methods, points

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        words = tag_words(module.network, module.examples("dev"), 5 * self.points)
        upos = words.column(UPOS)
        tokens = np.random.default_rng(0).permutation(len(upos))
        # Each form has one type tag, so it is drawn once, with the UPOS of a random occurrence.
        types = tokens[np.sort(np.unique(words.column(FORM)[tokens], return_index=True)[1])]
        levels = ("token", words.expected, tokens), ("type", words.types, types)
        for level, vectors, rows in levels:
            if vectors is None:
                continue
            if len(rows) < MIN_POINTS:
                log.warning("The %s maps are skipped: they need %d dev words.", level, MIN_POINTS)
                continue
            rows = rows[: self.points]
            for method in self.methods:
                log.info("Drawing the %s map of %s tags", method, level)
                places, name = project(vectors[rows], method), f"map_{method}_{level}"
                points = zip(places.tolist(), upos[rows], strict=True)
                reporter.table(name, [{"x": x, "y": y, "upos": tag} for (x, y), tag in points])
                reporter.figure(name, tag_map(places, upos[rows].tolist(), method, level))
