"""The discrete tags of a model that was trained or is scored on several treebanks."""

import numpy as np

from callbacks.analysis import Analysis
from callbacks.outputs import Outputs
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens.analysis.languages import tags_by_language
from udlens.bottleneck.tags import encoded_batches


class TagLanguages(Analysis[ParserModule, ParserDataModule]):
    """With several treebanks, say which likeliest tags they share on dev and which one owns."""

    module_type = ParserModule

    def __init__(self) -> None:
        super().__init__()

    def why_idle(self, module: ParserModule, data: ParserDataModule) -> str | None:
        if module.bottleneck.discrete and len(data.parts) > 1:
            return None
        return "it needs discrete tags, and several treebanks"

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        tags: dict[int, np.ndarray] = {}
        for batch, code in encoded_batches(module.network, module.examples("dev")):
            ids = (
                module.bottleneck.expected(code).argmax(1).cpu().split(batch.inputs.layout.lengths)
            )
            tags.update(zip(batch.sentence_ids, (part.numpy() for part in ids), strict=True))
        rows = tags_by_language(
            {
                name: np.concatenate([tags[i] for i in range(span.start, span.stop)])
                for name, span in data.spans("dev").items()
            }
        )
        reporter.table("tag_languages", rows)
        shared = [row["share"] for row in rows if not row["owner"]]
        reporter.summarise(
            {
                "languages/tags": len(rows),
                "languages/shared_tags": len(shared),
                "languages/shared_words": float(sum(shared)),
            }
        )
