"""A description of the tree of tags that annealing has grown."""

from collections.abc import Mapping, Sequence
from typing import Any

from udlens.analysis.dictionary import Annotation


def describe_tree(
    split_betas: Mapping[str, float],
    paths: Sequence[str],
    forms: Sequence[str],
    upos: Sequence[str],
    relations: Sequence[str],
) -> dict[str, Any]:
    """The hierarchy as nested nodes, from each word's path and annotation."""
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
