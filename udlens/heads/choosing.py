"""From a model's options to its heads, and from data or a checkpoint to their labels."""

from collections.abc import Sequence
from typing import Literal

from udlens._util.errors import UdlensError
from udlens._util.lists import listed
from udlens.heads.base import Head
from udlens.heads.labels import LabelHead
from udlens.heads.tree import TreeHead
from udlens.storage.record import HeadRecord
from udlens.treebank.targets import TREE


def head_for(
    target: str, normalise: Literal["tree", "head"] = "tree", label_layers: int = 1
) -> Head:
    """The head of a target that `--model.targets` can name."""
    return TreeHead(normalise) if target == TREE else LabelHead(target, label_layers)


def choose_heads(
    targets: Sequence[str] | str | None,
    own: Head | None = None,
    normalise: Literal["tree", "head"] = "tree",
    label_layers: int = 1,
) -> tuple[Head, ...]:
    """A head for each target, after the user's `own`. With neither, the tree's."""
    if targets is None:
        targets = [] if own else [TREE]
    named = listed(targets) if isinstance(targets, str) else targets
    heads = tuple(head_for(target, normalise, label_layers) for target in named)
    heads = (own, *heads) if own else heads
    names = [head.name for head in heads]
    if not names or len(set(names)) < len(names):
        raise UdlensError(f"the targets are {names}; name at least one, and each only once")
    return heads


def restore_labels(heads: Sequence[Head], saved: Sequence[HeadRecord]) -> None:
    """Give heads the labels of a checkpoint's, which must be for the same targets."""
    trained_for, asked = [Head.restore(head).name for head in saved], [head.name for head in heads]
    if trained_for != asked:
        raise UdlensError(f"these weights predict {trained_for}, not {asked}; keep their targets")
    for head, record in zip(heads, saved, strict=True):
        head.labels = record["labels"]
