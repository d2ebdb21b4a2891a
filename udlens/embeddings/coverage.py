"""How well a source's pieces serve a text's words, and what a user should be told of that."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from udlens._util.batching import chunks
from udlens.embeddings.source import EmbeddingSource
from udlens.text.spacing import Words

log = logging.getLogger(__name__)

#: The share of words above which a user is warned.
MANY_UNKNOWN = 0.05


def coverage(source: EmbeddingSource, sentences: Sequence[Words]) -> dict[str, float]:
    """The shares of words that are unknown or share a vector, and the sentences not in NFC."""
    counts = Counter(word for words in sentences for word in words)
    flags = zip(counts.values(), source.find_unknown(list(counts)), strict=True)
    unknown, shared, odd = sum(count for count, flag in flags if flag), 0, 0
    for chunk in chunks(sentences):
        for cut in source._pieces(chunk):
            shared, odd = shared + cut.shared, odd + cut.differs_from_nfc
    return {"unknown": unknown / counts.total(), "shared": shared / counts.total(), "not_nfc": odd}


def report_coverage(found: Mapping[str, float], text: str, model: str) -> None:
    if found["unknown"] > MANY_UNKNOWN:
        log.warning(
            "%s: %.0f%% of the words are unknown to %s, in whole or in part. "
            "Choose embeddings that cover this language.",
            text,
            100 * found["unknown"],
            model,
        )
    if found["shared"]:
        log.info("%s: %.2g%% of the words share their vector", text, 100 * found["shared"])
    if found["not_nfc"]:
        warn_of_nfc(text, model)


def warn_of_nfc(text: str, model: str) -> None:
    log.warning(
        "%s: some sentences are not in Unicode's normal form NFC, and that gives them other pieces "
        "in %s. They are read as they are. Most text that models learn from is in NFC, so "
        "consider converting the file.",
        text,
        model,
    )
