"""The symbols a model was trained on. They live in its checkpoint and never change after."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain, repeat

from udlens._util.tables import grouped
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, UPOS, Sentence

log = logging.getLogger(__name__)

#: The id of a gold label that the model does not have: out of the loss, and never predicted.
UNSEEN = -100
#: The id of a label that the gold does not give: out of the loss, and out of the scores.
UNANNOTATED = -101
UNKNOWN_CHARACTER, WORD_START, WORD_END = range(3)
ABSENT = "_"
ROOT = "root"
#: A tagger's last layer grows with the square of its labels, and a parser's by 67 kB a relation.
MAX_LABELS = 2000
MAX_RELATIONS = 500
#: An attribute of FEATS with more values than this holds identifiers, not morphology.
MAX_ATTRIBUTE_VALUES = 500


def normalise_form(form: str) -> str:
    """The spelling that the tagger reads. Output keeps the original."""
    return "URL" if "http" in form else "EMAIL" if "@" in form else form


def split_features(cell: str) -> list[str]:
    return [] if cell == ABSENT else [entry for entry in cell.split("|") if entry]


def attribute_of(entry: str) -> str:
    return entry.partition("=")[0]


def base_relation(label: str) -> str:
    return label.partition(":")[0]


def learnable_features(cells: Iterable[str]) -> tuple[dict[str, list[str]], dict[str, int]]:
    """Each attribute's labels, ABSENT first, and the number of values of each one left out."""
    entries = grouped(sorted({e for cell in cells for e in split_features(cell)}), attribute_of)
    left_out = {name: len(e) for name, e in entries.items() if len(e) > MAX_ATTRIBUTE_VALUES}
    names = [name for name in sorted(entries, key=str.lower) if name not in left_out]
    return {name: [ABSENT, *entries[name]] for name in names}, left_out


def arcs_of(sentences: Iterable[Sentence]) -> list[tuple[str, str]]:
    """Each word's HEAD and DEPREL."""
    return [arc for s in sentences for arc in zip(s.column(HEAD), s.column(DEPREL), strict=True)]


def root_labels(sentences: Iterable[Sentence]) -> Counter[str]:
    """How often each label stands on a root arc."""
    return Counter(label for head, label in arcs_of(sentences) if head == "0" and label != ABSENT)


def root_label(sentences: Iterable[Sentence]) -> str:
    """The commonest label of a root arc, such as `root`, `ROOT` or `Pred`."""
    counts = root_labels(sentences)
    return max(sorted(counts), key=counts.__getitem__, default=ROOT)


def _relations(sentences: Sequence[Sentence], root: str) -> list[str]:
    """The labels of arcs between words. Prague's `Pred` stands on those as well as on roots."""
    labels = {
        label
        for head, label in set(arcs_of(sentences))
        if head != "0" and (head, label) != (ABSENT, root) and base_relation(label).lower() != ROOT
    }
    return sorted(labels - {ABSENT})


@dataclass(frozen=True)
class Vocabulary:
    characters: list[str]
    words: list[str]
    upos: list[str]
    #: For each attribute, ABSENT and then its whole entries, such as `Case=Nom`.
    features: dict[str, list[str]]
    #: The relations between words. The root arc's label follows from its head.
    relations: list[str]
    #: The root arc's label.
    root: str = ROOT

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> "Vocabulary":
        def values(column: int) -> list[str]:
            return sorted({value for s in sentences for value in s.column(column)} - {ABSENT})

        words = sorted({form for s in sentences for form in s.forms})
        features, left_out = learnable_features(values(FEATS))
        for name, count in left_out.items():
            log.warning(
                "%s: %s in FEATS has %d values, over the limit of %d, and looks like an "
                "identifier. It is left out: no model learns or writes it. To keep it in "
                "predictions, move it to MISC.",
                sentences[0].source,
                name,
                count,
                MAX_ATTRIBUTE_VALUES,
            )
        root = root_label(sentences)
        return cls(
            characters=sorted({c for word in words for c in normalise_form(word)}),
            words=words,
            upos=values(UPOS),
            features=features,
            relations=_relations(sentences, root) or ["dep"],
            root=root,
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
            "root label": {base_relation(other.root)} - {base_relation(self.root)},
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
        """What LAS tells apart: the root's label first, then the others, without subtypes."""
        root = base_relation(self.root)
        return [root, *sorted(set(map(base_relation, self.relations)) - {root})]

    @cached_property
    def _character_ids(self) -> dict[str, int]:
        return {c: i for i, c in enumerate(self.characters, WORD_END + 1)}

    def character_ids(self, text: str) -> Iterator[int]:
        return map(self._character_ids.get, text, repeat(UNKNOWN_CHARACTER))

    def spell(self, form: str) -> list[int]:
        return [WORD_START, *self.character_ids(normalise_form(form)), WORD_END]

    def feature_ids(self, cell: str) -> list[int]:
        entries = {attribute_of(entry): entry for entry in split_features(cell)}
        return [
            label_ids(values, [entries.get(name, ABSENT)])[0]
            for name, values in self.features.items()
        ]

    def feature_cell(self, ids: Iterable[int]) -> str:
        chosen = zip(self.features.values(), ids, strict=True)
        return "|".join([values[i] for values, i in chosen if i > 0]) or ABSENT


def label_ids(labels: Sequence[str], values: Iterable[str]) -> list[int]:
    ids = {label: i for i, label in enumerate(labels)}
    return [ids.get(value, UNSEEN) for value in values]
