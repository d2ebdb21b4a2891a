"""Where a system goes wrong: its scores for each group of words, and what it confuses.

Words are grouped by their gold annotation, so the groups' counts add up to the overall scores.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, get_args

from udlens._util.errors import UdlensError
from udlens.treebank.gold import is_annotated
from udlens.treebank.scoring import TREE_SCORES, judge, score_names
from udlens.treebank.sentence import DEPREL, HEAD, UNKNOWN_HEAD, UPOS, Sentence
from udlens.treebank.vocabulary import ABSENT, base_relation

By = Literal["relation", "upos", "length", "distance"]
GROUPINGS: tuple[By, ...] = get_args(By)
#: One sentence: each word's group, and by score whether each word is right. None is unknown.
Judged = tuple[Sequence[str | None], Mapping[str, Sequence[bool | None]]]

_LENGTHS = ("1-10", "11-20", "21-30", "31-40", "41-50", "51+")
_DISTANCES = ("root", "1", "2", "3-6", "7+")


@dataclass(frozen=True)
class Group:
    """The words that share a gold label or a length, and the scores on them."""

    #: A relation without its subtype, a UPOS, a range of sentence lengths, or of arc lengths.
    name: str
    words: int
    #: From 0 to 1, by `upos`, `ufeats`, `uas` and `las`. One with no word to judge is missing.
    scores: dict[str, float]
    #: The wrong words by each score.
    errors: dict[str, int]


@dataclass(frozen=True)
class Confusion:
    """How often one label was given in place of another."""

    gold: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Breakdown:
    """What `break_down` finds."""

    by: By
    #: Labels come commonest first, and ranges in their order.
    groups: list[Group]
    #: The commonest, under `relation` and `upos`. A kind with no wrong label is an empty list.
    confusions: dict[str, list[Confusion]]


def break_down(
    gold: Sequence[Sentence],
    predicted: Sequence[Sentence],
    by: By,
    confusions: int = 10,
    scores: Sequence[str] | None = None,
) -> Breakdown:
    """Scores by group. Unless `scores` names them, the files are checked, and all are given.

    A word with a gap in its gold stays out of the scores, and of the groups, that need it.
    """
    if by not in GROUPINGS:
        raise UdlensError(f"cannot group words by {by!r}; choose from {', '.join(GROUPINGS)}")
    names = score_names(gold, predicted) if scores is None else scores
    needed = {"relation": HEAD, "distance": HEAD, "upos": UPOS}.get(by)
    if needed is not None and not is_annotated(gold, needed):
        lacking = "UPOS" if needed == UPOS else "trees"
        raise UdlensError(f"the gold has no {lacking} to group words by {by}; group by length")
    judged = (
        (groups_of(one, by), {name: judge(name, one, other) for name in names})
        for one, other in zip(gold, predicted, strict=True)
    )
    groups = score_groups(judged, by)
    kinds = {"relation": any(name in TREE_SCORES for name in names), "upos": "upos" in names}
    found = {kind: _confusions(gold, predicted, kind)[:confusions] for kind in kinds if kinds[kind]}
    return Breakdown(by, groups, found)


def score_groups(sentences: Iterable[Judged], by: By) -> list[Group]:
    words: Counter[str] = Counter()
    verdicts: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for groups, right in sentences:
        for word, group in enumerate(groups):
            if group is not None:
                words[group] += 1
                for score in right:
                    if (verdict := right[score][word]) is not None:
                        verdicts[group][score].append(verdict)
    return [
        Group(
            group,
            words[group],
            {score: fmean(right) for score, right in verdicts[group].items()},
            {score: right.count(False) for score, right in verdicts[group].items()},
        )
        for group in in_order(words, by)
    ]


def in_order(words: Counter[str], by: By) -> list[str]:
    """The groups that have words: ranges in their own order, and labels commonest first."""
    ranges = {"length": _LENGTHS, "distance": _DISTANCES}.get(by)
    order = ranges or sorted(words, key=lambda group: (-words[group], group))
    return [group for group in order if words[group]]


def groups_of(sentence: Sentence, by: str) -> Sequence[str | None]:
    """Each word's group, or None where the gold does not give it."""
    if by == "upos":
        return [None if tag == ABSENT else tag for tag in sentence.column(UPOS)]
    if by == "length":
        return [_LENGTHS[min((len(sentence) - 1) // 10, len(_LENGTHS) - 1)]] * len(sentence)
    if fault := next((h for h in sentence.column(HEAD) if not h.isdecimal() and h != "_"), None):
        word = sentence.column(HEAD).index(fault)
        raise sentence.error(word, f"HEAD is {fault[:40]!r}; give a word's number")
    if by == "distance":
        return [_distance(word, head) for word, head in enumerate(sentence.heads, 1)]
    arcs = zip(sentence.column(HEAD), sentence.column(DEPREL), strict=True)
    return [None if ABSENT in arc else base_relation(arc[1]) for arc in arcs]


def _distance(word: int, head: int) -> str | None:
    if head == UNKNOWN_HEAD:
        return None
    if head == 0:
        return "root"
    distance = abs(head - word)
    return "7+" if distance >= 7 else "3-6" if distance >= 3 else str(distance)


def _confusions(
    gold: Sequence[Sentence], predicted: Sequence[Sentence], kind: str
) -> list[Confusion]:
    """Gold labels and the other ones given in their place, whatever head was predicted."""
    pairs: Counter[tuple[str, str]] = Counter()
    for one, other in zip(gold, predicted, strict=True):
        for right, given in zip(groups_of(one, kind), groups_of(other, kind), strict=True):
            if right is not None and given is not None and right != given:
                pairs[right, given] += 1
    commonest = sorted(pairs, key=lambda pair: (-pairs[pair], pair))
    return [Confusion(*pair, pairs[pair]) for pair in commonest]
