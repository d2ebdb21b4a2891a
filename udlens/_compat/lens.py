"""Released parts of the lens, whose work each head's readout now does."""

from collections.abc import Sequence

from udlens.treebank.sentence import DEPREL, Sentence
from udlens.treebank.targets import TREE, Target
from udlens.treebank.vocabulary import base_relation

targets = property(lambda probes: [readout.head.name for readout in probes.readouts])
key_scale = property(lambda probes: next(iter(probes.extra_sizes), 1) ** -0.5)


def read_target(sentences: Sequence[Sentence], target: str) -> list[str | None]:
    if target == TREE:
        return [base_relation(label) for s in sentences for label in s.column(DEPREL)]
    return [value for sentence in sentences for value in Target.named(target).read(sentence)]
