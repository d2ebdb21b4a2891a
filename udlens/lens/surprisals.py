"""A notebook's call that gives each word's surprisal."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import conllu
import torch

from udlens._util.batching import chunks
from udlens.embeddings.lookup import Encoder, device_for, open_language_model
from udlens.lens.computed import Computed
from udlens.lens.vectors import Split, Text, given_sentences
from udlens.runtime.spec import LoadingSpec
from udlens.text.scored import Boundary
from udlens.treebank import Sentence, read
from udlens.usage.surprisal import Surprisals

if TYPE_CHECKING:
    from pandas import DataFrame


def surprisal(
    model: Encoder,
    text: Text,
    *,
    boundary: Boundary = "space",
    context: int = 0,
    split: Split | None = None,
    device: str | torch.device = "auto",
    tokenizer: Any = None,
    **loading: Any,
) -> "DataFrame":
    """Each word's surprisal in nats, in the table that `udlens surprisal` writes.

    A masked model gives pseudo-surprisals. The table's `attrs` have `masked`, `device` and
    `precision`.

    Args:
        model: A name or folder, or a model in memory with its language-model head.
        text: A CoNLL-U file, a `.txt` file with one tokenised sentence a line, a treebank, or
            sentences: those of a split, lists of words, or `conllu` TokenLists.
        boundary: What ends a word, and counts towards its surprisal: a `space`, `any` white space
            or end token, or `none` for the plain sum over its pieces.
        context: How many earlier sentences of its document the model reads before a sentence.
        split: Of a treebank. Unset: dev.
        device: Where a model that is given by name runs. `auto` is a GPU if there is one.
        tokenizer: That of a model in memory.
        loading: The options of `LoadingSpec`, such as `precision`, for a model given by name.
    """
    from pandas import DataFrame

    Surprisals.check(boundary, context)
    if isinstance(text, str | Path) and Path(text).suffix.lower() == ".txt":
        text = read(Path(text).expanduser(), "auto")
    sentences = [_with_metadata(*two) for two in given_sentences(text, split)]
    device = device_for(model, device)
    source, opened = open_language_model(LoadingSpec.of(**loading), model, tokenizer, device)
    with opened.running(device):
        scorer = Surprisals(opened, boundary, context)
        rows = [row for chunk in chunks(sentences) for own in scorer.score(chunk) for row in own]
    scorer.report(sentences[0].source)
    table = DataFrame(rows)
    table.attrs = {"masked": opened.masked} | Computed.on(opened.backbone.device, source)
    return table


def _with_metadata(given: object, sentence: Sentence) -> Sentence:
    metadata = given.metadata if isinstance(given, conllu.TokenList) else {}
    return sentence.with_comments({key: value or "" for key, value in metadata.items()})
