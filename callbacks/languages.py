"""The discrete tags of a model that was trained or is scored on several treebanks."""

import numpy as np

from callbacks.analysis import ParserAnalysis
from callbacks.outputs import Outputs
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens.analysis.languages import tags_by_language
from udlens.bottleneck.tags import likeliest_tags


class TagLanguages(ParserAnalysis):
    """With several treebanks, say which likeliest tags they share on dev and which one owns."""

    def why_idle(self, module: ParserModule, data: ParserDataModule) -> str | None:
        if module.bottleneck.discrete and len(data.parts) > 1:
            return None
        return "it needs discrete tags, and several treebanks"

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        in_order = likeliest_tags(module.network, module.examples("dev"))
        spans = data.spans("dev").items()
        rows = tags_by_language({name: np.concatenate(in_order[span]) for name, span in spans})
        reporter.table("tag_languages", rows)
        shared = [row["share"] for row in rows if not row["owner"]]
        found = {"tags": len(rows), "shared_tags": len(shared), "shared_words": float(sum(shared))}
        reporter.summarise({f"languages/{name}": value for name, value in found.items()})
