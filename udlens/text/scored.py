"""A sentence's pieces divided among its words, so that a sum over the words counts each once."""

from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

from udlens.text.spacing import SpacedWords, is_unspaced, written
from udlens.text.whole_text import TextAligner
from udlens.treebank.sentence import Sentence

#: What shows that a word has ended: a space, or also any other white space or the end token.
Boundary = Literal["space", "any", "none"]
#: What the model's text has between a sentence and the one before it, if there is one.
Gap = Literal[" ", ""] | None

#: A sentence that continues a text is cut after one of these, with which its pieces do not merge.
_LEADS: dict[Gap, str] = {None: "", " ": "0 ", "": "\n"}
#: How SentencePiece, byte-level BPE and a table of characters write a space.
_SPACE_MARKS = "▁Ġ "


class Divided(NamedTuple):
    ids: Sequence[int]
    #: Its pieces where a text begins with it, which may lack a space that `ids` have.
    opening: Sequence[int]
    #: For each piece, the words that share it equally. A word that was dropped is in none.
    owners: list[list[int]]
    #: The places at which the words of a masked model begin, as `judge` finds them.
    starts: list[int]


def words_of(sentence: Sentence) -> SpacedWords:
    """In an unspaced script, a space after every word only divides the words, and is not text."""
    words = SpacedWords.of(sentence)
    unspaced = [_is_unspaced([word]) for word in words]
    if len(words) > 1 and all(words.spaces) and 2 * sum(unspaced) > len(words):
        words.spaces = [not any(two) for two in pairwise([*unspaced, True])]
    return words


def gap_after(words: SpacedWords) -> Gap:
    """A space, unless the sentence says that none follows and its script needs none."""
    return "" if not words.spaces[-1] and _is_unspaced(words) else " "


def _is_unspaced(words: Sequence[str]) -> bool:
    return any(map(is_unspaced, "".join(words)))


def divide(
    aligner: TextAligner, sentences: Sequence[SpacedWords], gaps: Sequence[Gap], masked: bool
) -> list[Divided]:
    """Only for a `masked` model are the starts of its words sought."""
    alone, texts = [*map(written, sentences)], []
    for (text, spans), gap in zip(alone, gaps, strict=True):
        shift = len(_LEADS[gap])
        texts.append((_LEADS[gap] + text, [(start + shift, end + shift) for start, end in spans]))
    starts: Sequence[Sequence[int]] = [()] * len(texts)
    if masked:
        known = [s if _is_unspaced(w) else None for w, (_, s) in zip(sentences, texts, strict=True)]
        starts = aligner.word_starts([text for text, _ in texts], known)
    leads = {gap: [*aligner.texts([lead.rstrip(" ")])[0]] for gap, lead in _LEADS.items()}
    openings, found = aligner.texts([text for text, _ in alone]), []
    for i, (ids, word_pieces) in enumerate(aligner.cut_whole(texts)):
        skipped = len(commonprefix([leads[gaps[i]], ids]))
        owners = _owners(word_pieces, len(ids))[skipped:]
        later = [start - skipped for start in starts[i] if start > skipped]
        found.append(Divided(ids[skipped:], openings[i], owners, [0, *later]))
    return found


def _owners(word_pieces: list[list[int]], count: int) -> list[list[int]]:
    """A piece of white space alone goes with the next piece, or at the end with the last."""
    owners: list[list[int]] = [[] for _ in range(count)]
    for word, places in enumerate(word_pieces):
        for place in places:
            owners[place].append(word)
    following = next(filter(None, reversed(owners)), [0])
    for place in reversed(range(count)):
        following = owners[place] = owners[place] or following
    return owners


def boundary_pieces(tokenizer: Any, boundary: Boundary) -> list[int]:
    """The pieces which show that the word before them has ended."""
    if boundary == "none":
        return []
    vocabulary, spelled = tokenizer.get_vocab(), "".join(tokenizer.tokenize("a a"))
    marks = tuple(mark for mark in _SPACE_MARKS if mark in spelled)
    if not marks:
        # WordPiece marks the pieces that go on with a word. Any other such tokenizer marks a word's
        # last piece or has whole words, so that all pieces follow an end, and nothing is moved.
        return sorted(i for piece, i in vocabulary.items() if not piece.startswith("##"))
    found = {i for piece, i in vocabulary.items() if piece.startswith(marks)}
    if boundary == "any":
        spell = tokenizer.convert_tokens_to_string
        found |= {i for piece, i in vocabulary.items() if spell([piece])[:1].isspace()}
        found |= set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    return sorted(found)
