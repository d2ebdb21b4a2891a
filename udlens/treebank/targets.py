"""A label target is one value a word, read from a CoNLL-U column and written back to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from udlens._util.errors import UdlensError
from udlens.treebank.gold import check_features, check_labels
from udlens.treebank.sentence import DEPREL, FEATS, MISC, UPOS, XPOS, Sentence
from udlens.treebank.vocabulary import ABSENT, attribute_of, split_features

TREE = "tree"
_COLUMNS = {"upos": UPOS, "xpos": XPOS, "deprel": DEPREL, "feats": FEATS, "misc": MISC}
_SHOWN = 100
_NAME = re.compile(r"(upos|xpos|deprel|feats)|(feats|misc|column):([^\s=|/]+)")


@dataclass(frozen=True)
class Target:
    """`kind` names the column, and `key` an entry inside it or a CoNLL-U Plus column."""

    kind: str
    key: str = ""

    @classmethod
    def named(cls, name: str) -> "Target":
        if not (match := _NAME.fullmatch(name)):
            raise UdlensError(
                f"there is no target {name!r}; give tree, upos, xpos, feats, feats:NAME, deprel, "
                "misc:KEY or column:NAME"
            )
        return cls(match[1] or match[2], match[3] or "")

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.key}" if self.key else self.kind

    @property
    def column(self) -> int:
        """The standard column that holds it. A named column has none."""
        return _COLUMNS[self.kind]

    def read(self, sentence: Sentence) -> list[str | None]:
        """Each word's value, or None where it is not annotated.

        Every word has a UPOS, an XPOS and a relation, so there `_` is a gap. Anywhere else it is
        the value "none", which a model has to predict like any other.
        """
        if self.kind == "column":
            return [*sentence.named(self.key)]
        cells = sentence.column(self.column)
        if self.key:
            return [self._value_in(cell) for cell in cells]
        if self.kind == "feats":
            return [_cell(split_features(cell)) for cell in cells]
        return [None if cell == ABSENT else cell for cell in cells]

    def write(self, sentence: Sentence, values: Sequence[str]) -> Sentence:
        """A copy with these values. A named column that the sentence lacks is added."""
        if self.kind == "column":
            return sentence.with_named(self.key, values)
        if not self.key:
            return sentence.with_columns({self.column: values})
        cells = []
        for cell, value in zip(sentence.column(self.column), values, strict=True):
            entries = [e for e in split_features(cell) if attribute_of(e) != self.key]
            if value != ABSENT:
                entries.append(f"{self.key}={value}")
            cells.append(_cell(entries) if self.kind == "feats" else "|".join(entries) or ABSENT)
        return sentence.with_columns({self.column: cells})

    def check(self, sentences: Sequence[Sentence]) -> None:
        """Refuse gold with a stray space, with too many values, or with none at all."""
        if self.name == "feats":
            check_features(sentences)
            return

        def labels(sentence: Sentence) -> list[str]:
            # There, `_` stands for a gap, so the value "none" goes by another name.
            return ["none" if value == ABSENT else value or ABSENT for value in self.read(sentence)]

        check_labels(sentences, self.name if self.key else self.name.upper(), labels)

    def check_present(self, train: Sequence[Sentence]) -> None:
        """Refuse a feature or a key of MISC that no word has, and list those that there are."""
        if self.kind == "column" or not self.key:
            return
        cells = {cell for sentence in train for cell in sentence.column(self.column)}
        keys = sorted({attribute_of(e) for cell in cells for e in split_features(cell) if "=" in e})
        if self.key not in keys:
            meant = [key for key in keys if key.lower() == self.key.lower()]
            cure = f"; did you mean {self.kind}:{meant[0]}?" if meant else ""
            shown = ", ".join(keys[:_SHOWN]) + (", ..." if len(keys) > _SHOWN else "")
            raise UdlensError(
                f"no word of {train[0].source} has {self.key} in {self.kind.upper()}, which has "
                f"{shown or 'no Name=Value entry'}{cure}"
            )

    def _value_in(self, cell: str) -> str:
        entry = next((e for e in split_features(cell) if attribute_of(e) == self.key), "")
        return entry.partition("=")[2] or ABSENT


def _cell(entries: Sequence[str]) -> str:
    """FEATS in the order that UD asks for, so that equal sets are equal cells."""
    return "|".join(sorted(entries, key=lambda entry: attribute_of(entry).lower())) or ABSENT
