"""A sentence as a Python user holds it, in a list of words or a `conllu.TokenList`."""

from collections.abc import Sequence
from dataclasses import replace

import conllu
from conllu.serializer import serialize_field

from udlens._util.errors import UdlensError
from udlens.treebank.columns import COLUMNS
from udlens.treebank.sentence import FEATS, MISC, UPOS, Sentence


def words_of(tokens: conllu.TokenList) -> list[conllu.Token]:
    return [token for token in tokens if isinstance(token.get("id"), int)]


def as_sentence(words: Sequence[str] | conllu.TokenList | Sentence, number: int = 1) -> Sentence:
    """With all that a model may read: the words, their tags, and how their text was written."""
    if isinstance(words, Sentence):
        return words
    if isinstance(words, str):
        raise UdlensError("give each sentence as a list of words, not as one string")
    if not isinstance(words, conllu.TokenList):
        sentence = Sentence.from_words(list(words), "<sentences>", number)
        if spaces := getattr(words, "spaces", None):
            return sentence.with_columns({MISC: ["_" if s else "SpaceAfter=No" for s in spaces]})
        return sentence
    tokens = words_of(words)
    sentence = Sentence.from_words([t.get("form", "") for t in tokens], "<sentences>", number)
    sentence = sentence.with_columns(
        {column: [_cell(token, column) for token in tokens] for column in (UPOS, FEATS, MISC)}
    )
    # A `Sentence` finds its words by their places, so multiword tokens may come after them all.
    ranges = [
        "\t".join([serialize_field(t["id"]), t.get("form") or "_", *"_" * 7, _cell(t, MISC)])
        for t in words
        if isinstance(t.get("id"), tuple) and t["id"][1] == "-"
    ]
    return replace(sentence, lines=[*sentence.lines, *ranges])


def _cell(token: conllu.Token, column: int) -> str:
    return serialize_field(token.get(COLUMNS[column].lower()) or None)
