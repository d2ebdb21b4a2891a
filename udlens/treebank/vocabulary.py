"""The symbols a model was trained on. They live in its checkpoint and never change after."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain

from udlens.treebank.sentence import DEPREL, FEATS, UPOS, Sentence

#: The id of a gold label that the model does not have: out of the loss, and never predicted.
UNSEEN = -100
UNKNOWN_CHARACTER, WORD_START, WORD_END = range(3)
ABSENT = "_"
ROOT = "root"


def normalise_form(form: str) -> str:
    """The spelling that the tagger reads. Output keeps the original."""
    return "URL" if "http" in form else "EMAIL" if "@" in form else form


def split_features(cell: str) -> list[str]:
    return [] if cell == ABSENT else [entry for entry in cell.split("|") if entry]


def attribute_of(entry: str) -> str:
    return entry.partition("=")[0]


def base_relation(label: str) -> str:
    return label.partition(":")[0]


@dataclass(frozen=True)
class Vocabulary:
    characters: list[str]
    words: list[str]
    upos: list[str]
    #: For each attribute, ABSENT and then its whole entries, such as `Case=Nom`.
    features: dict[str, list[str]]
    #: Every relation but `root`, which follows from the head.
    relations: list[str]

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> "Vocabulary":
        def values(column: int) -> list[str]:
            return sorted({value for s in sentences for value in s.column(column)} - {ABSENT})

        words = sorted({form for s in sentences for form in s.forms})
        features: dict[str, list[str]] = {}
        for entry in sorted({entry for cell in values(FEATS) for entry in split_features(cell)}):
            features.setdefault(attribute_of(entry), [ABSENT]).append(entry)
        relations = [r for r in values(DEPREL) if base_relation(r).lower() != ROOT]
        return cls(
            characters=sorted({c for word in words for c in normalise_form(word)}),
            words=words,
            upos=values(UPOS),
            features={name: features[name] for name in sorted(features, key=str.lower)},
            relations=relations or ["dep"],
        )

    def to_dict(self) -> dict[str, object]:
        return asdict(self) | {"words": "\t".join(self.words)}

    @classmethod
    def from_dict(cls, saved: dict) -> "Vocabulary":
        return cls(**saved | {"words": saved["words"].split("\t")})

    def lacks(self, other: "Vocabulary") -> dict[str, int]:
        """How many of another vocabulary's symbols are missing here, for each kind with any."""
        missing = {
            "characters": set(other.characters) - set(self.characters),
            "UPOS tags": set(other.upos) - set(self.upos),
            "features": set(chain(*other.features.values())).difference(*self.features.values()),
            "relations": set(other.relations) - set(self.relations),
        }
        return {kind: len(symbols) for kind, symbols in missing.items() if symbols}

    @property
    def alphabet_size(self) -> int:
        return len(self.characters) + WORD_END + 1

    @property
    def tag_sets(self) -> list[list[str]]:
        """What the tagger's heads choose from: UPOS first, then each attribute."""
        return [self.upos, *self.features.values()]

    @property
    def base_relations(self) -> list[str]:
        """What LAS tells apart: `root` first, then the relations without their subtypes."""
        return [ROOT, *sorted(set(map(base_relation, self.relations)))]

    @cached_property
    def _character_ids(self) -> dict[str, int]:
        return {c: i for i, c in enumerate(self.characters, WORD_END + 1)}

    def spell(self, form: str) -> list[int]:
        ids = self._character_ids
        return [
            WORD_START,
            *[ids.get(c, UNKNOWN_CHARACTER) for c in normalise_form(form)],
            WORD_END,
        ]

    def feature_ids(self, cell: str) -> list[int]:
        entries = {attribute_of(entry): entry for entry in split_features(cell)}
        return [
            label_ids(values, [entries.get(name, ABSENT)])[0]
            for name, values in self.features.items()
        ]

    def feature_cell(self, ids: Iterable[int]) -> str:
        chosen = zip(self.features.values(), ids, strict=True)
        return "|".join(values[i] for values, i in chosen if i > 0) or ABSENT


def label_ids(labels: Sequence[str], values: Iterable[str]) -> list[int]:
    ids = {label: i for i, label in enumerate(labels)}
    return [ids.get(value, UNSEEN) for value in values]
