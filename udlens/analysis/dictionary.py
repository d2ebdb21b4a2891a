"""A discrete tag is explained by the words that get it: their labels, and the most typical."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from udlens._util.tables import grouped

LABELS_LISTED, WORDS_LISTED = 4, 8


class Annotation:
    """Some words' forms, and their labels of each kind, such as `upos`."""

    def __init__(self, forms: Sequence[str], labels: Mapping[str, Sequence[str]]) -> None:
        self.forms, self.labels, self.counts = forms, labels, Counter(forms)

    def describe(self, members: Sequence[int]) -> dict[str, Any]:
        """The share of all words that these are, their typical forms, and their commonest labels.

        A typical form is both frequent among them and particular to them.
        """
        here = Counter(self.forms[word] for word in members)
        typical = sorted(here, key=lambda form: (-(here[form] ** 2) / self.counts[form], form))
        described: dict[str, Any] = {
            "share": len(members) / len(self.forms),
            "words": typical[:WORDS_LISTED],
        }
        for kind, labels in self.labels.items():
            commonest = Counter(labels[word] for word in members).most_common(LABELS_LISTED)
            described[kind] = {label: count / len(members) for label, count in commonest}
        return described

    def dictionary(self, tags: Sequence[Hashable]) -> list[dict[str, Any]]:
        """An entry for each tag that some word has, the commonest first."""
        members = grouped(range(len(tags)), tags.__getitem__)
        commonest = sorted(members, key=lambda tag: -len(members[tag]))
        return [{"tag": tag, **self.describe(members[tag])} for tag in commonest]


def describe_tree(
    split_betas: Mapping[str, float],
    paths: Sequence[str],
    forms: Sequence[str],
    upos: Sequence[str],
    relations: Sequence[str],
) -> dict[str, Any]:
    """The tree of tags that annealing has grown, as nested nodes."""
    words = Annotation(forms, {"upos": upos, "relations": relations})

    def node(path: str, among: Sequence[int]) -> dict[str, Any]:
        members = [i for i in among if paths[i].startswith(path)]
        sides = "01" if path in split_betas else ""
        return {
            "path": path,
            "beta": split_betas.get(path),
            **words.describe(members),
            "children": [node(path + side, members) for side in sides],
        }

    return node("", range(len(paths)))
