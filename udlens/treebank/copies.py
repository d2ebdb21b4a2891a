"""Text that a treebank has twice: a file that repeats another, and held-out text that was seen."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from udlens.treebank.sentence import Sentence
from udlens.treebank.vocabulary import ABSENT

log = logging.getLogger(__name__)

#: Fewer shared sentences than this may be chance.
_FEW = 10
#: The share of held-out words that may lie in sentences that recur by chance, such as "Thanks."
_BY_CHANCE = 0.05


def _wordings(sentences: Iterable[Sentence]) -> set[tuple[str, ...]]:
    # A treebank whose text is withheld has only _ for its words.
    return {tuple(s.forms) for s in sentences if set(s.forms) != {ABSENT}}


def find_copy(texts: Sequence[Sequence[Sentence]]) -> str | None:
    """Name two texts that are the same, or of which one has half of the other's sentences.

    The second finds a copy that was cut or edited. Short texts may share that much by chance.
    """
    if len(texts) < 2:
        return None
    owners: dict[tuple[str, ...], list[int]] = {}
    seen: list[tuple[str, int]] = []
    for text in filter(None, texts):
        own = _wordings(text)
        for other, shared in Counter(i for forms in own for i in owners.get(forms, ())).items():
            source, size = seen[other]
            if size == shared == len(own) or shared >= max(_FEW, min(size, len(own)) / 2):
                return f"{source} and {text[0].source} have the same words in {shared} sentences"
        for forms in own:
            owners.setdefault(forms, []).append(len(seen))
        seen.append((text[0].source, len(own)))
    return None


def unseen(split: str, held_out: list[Sentence], known: Sequence[Sentence]) -> list[Sentence]:
    """What can be scored of a split, by a model that was trained or chosen on the `known` text.

    If half of a file is known, it is a copy, and the rest is likely known text that was edited.
    """
    wordings = _wordings(known)
    new = [s for s in held_out if tuple(s.forms) not in wordings]
    repeats = len(held_out) - len(new)
    share = 1 - sum(map(len, new)) / sum(map(len, held_out)) if repeats else 0
    if share < (_BY_CHANCE if repeats >= _FEW else 0.5):
        return held_out
    file, others = held_out[0].source, "train" if split == "dev" else "train or dev"
    cause = f"{repeats} of the {len(held_out)} {split} sentences in {file} are in {others} too"
    if new and (share < 0.5 or any(s.source == file for s in known)):
        log.warning(
            "%s. They are left out of %s, so that its scores are of new text.", cause, split
        )
        return new
    cure = "give it new text"
    if split == "dev":
        cure += ", or move the dev file away to have dev held out of train"
    log.warning("%s, so %s is left out. To have it scored, %s.", cause, split, cure)
    return []
