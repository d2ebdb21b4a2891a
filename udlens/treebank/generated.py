"""Seeded artificial languages with full trees and a chosen morphology.

Stems of all classes come from one stock of syllables, so only affixes and context show a word's
class. For one seed, the prefixing language is the suffixing one with every word spelled backwards,
which makes the pair an exact control for claims about direction.
"""

import random
from dataclasses import dataclass, field
from itertools import accumulate

from udlens._util.errors import UdlensError
from udlens.treebank.reader import parse_conllu
from udlens.treebank.sentence import Sentence

PREFIX = "generated:"
MORPHOLOGIES = (
    "suffixing-agglutinative",
    "suffixing-fusional",
    "prefixing-agglutinative",
    "prefixing-fusional",
    "isolating",
)
_CONSONANTS, _VOWELS = "bdfgklmnprstvz", "aeiou"
_STEMS = {"NOUN": 240, "VERB": 120, "ADJ": 80, "ADV": 30, "PRON": 6, "DET": 4, "ADP": 8, "CCONJ": 2}
_INFLECTED = ("NOUN", "VERB", "ADJ", "ADV")
#: An isolating language leaves these values unmarked, and has a particle for each of the rest.
_UNMARKED = {"Number=Sing", "Case=Nom", "Tense=Pres", "Degree=Pos"}
_PARTICLES = {
    "Number": ("DET", "det"),
    "Case": ("ADP", "case"),
    "Tense": ("AUX", "aux"),
    "Degree": ("PART", "advmod"),
}


@dataclass
class _Phrase:
    form: str
    lemma: str
    upos: str
    relation: str
    features: list[str] = field(default_factory=list)
    left: list["_Phrase"] = field(default_factory=list)
    right: list["_Phrase"] = field(default_factory=list)

    def flatten(self, head: "_Phrase | None" = None) -> list[tuple["_Phrase", "_Phrase | None"]]:
        left, right = (
            [pair for p in side for pair in p.flatten(self)] for side in (self.left, self.right)
        )
        return [*left, (self, head), *right]


class Language:
    def __init__(
        self, morphology: str = MORPHOLOGIES[0], seed: int = 1, sentences: int = 1000
    ) -> None:
        if morphology not in MORPHOLOGIES:
            raise UdlensError(
                f"no generated language is {morphology!r}; choose from {', '.join(MORPHOLOGIES)}"
            )
        self.morphology, self.seed, self.size = morphology, seed, sentences
        rng = random.Random(seed)
        self._taken: set[str] = set()
        self._stems = {
            upos: [self._coin("CVCVC" if upos in _INFLECTED else "CVC", rng) for _ in range(count)]
            for upos, count in _STEMS.items()
        }
        self._zipf = {u: list(accumulate(1 / (r + 2) for r in range(n))) for u, n in _STEMS.items()}
        self._fused_endings = [self._coin("VC", rng) for _ in range(14)]
        self._morphs: dict[tuple[object, ...], str] = {}

    @classmethod
    def named(cls, name: str) -> "Language":
        """From `generated:MORPHOLOGY[:seed=N][:sentences=N]`."""
        morphology, *options = name.removeprefix(PREFIX).split(":")
        values = {}
        for option in options:
            key, _, value = option.partition("=")
            if key not in ("seed", "sentences") or not value.isdecimal():
                raise UdlensError(f"{name} has the option {option!r}; give seed=N or sentences=N")
            values[key] = int(value)
        return cls(morphology, **values)

    def splits(self) -> tuple[list[Sentence], list[Sentence], list[Sentence]]:
        """Train, and dev and test at a fifth of its size."""
        held_out = max(1, self.size // 5)
        return (
            self.sample("train", self.size),
            self.sample("dev", held_out),
            self.sample("test", held_out),
        )

    def sample(self, split: str, count: int) -> list[Sentence]:
        self._text = random.Random(f"{self.seed} {split}")
        lines = []
        for number in range(1, count + 1):
            root = self._clause("root", 0)
            root.right.append(_Phrase(".", ".", "PUNCT", "punct"))
            words = root.flatten()
            ids = {id(word): i for i, (word, _) in enumerate(words, 1)}
            lines += [
                f"# sent_id = {split}-{number}",
                "# text = " + " ".join(w.form for w, _ in words),
            ]
            for word, head in words:
                features = "|".join(word.features) or "_"
                lines.append(
                    f"{ids[id(word)]}\t{word.form}\t{word.lemma}\t{word.upos}\t_\t{features}\t"
                    f"{ids.get(id(head), 0)}\t{word.relation}\t_\t_"
                )
            lines.append("")
        return list(parse_conllu(lines, f"{PREFIX}{self.morphology} {split}"))

    def _coin(self, shape: str, rng: random.Random) -> str:
        while True:
            morph = "".join(rng.choice(_CONSONANTS if c == "C" else _VOWELS) for c in shape)
            if morph not in self._taken:
                self._taken.add(morph)
                return morph

    def _morph(self, shape: str, *meaning: object) -> str:
        if meaning not in self._morphs:
            self._morphs[meaning] = self._coin(shape, random.Random(f"{self.seed} {meaning}"))
        return self._morphs[meaning]

    def _word(self, upos: str, relation: str, **values: str) -> _Phrase:
        stems = self._stems[upos]
        (rank,) = self._text.choices(range(len(stems)), cum_weights=self._zipf[upos])
        features = [f"{name}={value}" for name, value in sorted(values.items())]
        word = _Phrase(stems[rank], stems[rank], upos, relation, features)
        if self.morphology == "isolating":
            word.features = []
            for feature in features:
                agreement = feature.startswith("Number") and upos != "NOUN"
                if feature not in _UNMARKED and not agreement:
                    form = self._morph("CV", feature)
                    particle = _PARTICLES[feature.partition("=")[0]]
                    word.left.append(_Phrase(form, form, *particle, [feature]))
        elif upos in _INFLECTED and self.morphology.endswith("agglutinative"):
            word.form += "".join(self._morph("VC", upos, feature) for feature in features)
        elif upos in _INFLECTED:
            # One ending for all features, by declension, shared across classes.
            rng = random.Random(f"{self.seed} {upos} {rank % 2} {features}")
            word.form += rng.choice(self._fused_endings)
        if self.morphology.startswith("prefixing"):
            word.form, word.lemma = word.form[::-1], word.lemma[::-1]
        return word

    def _maybe(self, chance: float) -> bool:
        return self._text.random() < chance

    def _either(self, *values: str) -> str:
        """One of the values, the earlier ones more often."""
        return self._text.choices(values, [1 / (i + 1) for i in range(len(values))])[0]

    def _number(self) -> str:
        return self._either("Sing", "Plur")

    def _nominal(self, relation: str, case: str, number: str, depth: int) -> _Phrase:
        if relation in ("nsubj", "obj") and self._maybe(0.25):
            return self._word("PRON", relation)
        noun = self._word("NOUN", relation, Case=case, Number=number)
        if self._maybe(0.35):
            degree = self._either("Pos", "Cmp")
            noun.left.append(self._word("ADJ", "amod", Degree=degree, Number=number))
        if self._maybe(0.5):
            noun.left.insert(0, self._word("DET", "det"))
        if case == "Loc":
            noun.left.insert(0, self._word("ADP", "case"))
        if depth < 2 and self._maybe(0.25):
            marked = self._either("Gen", "Loc")
            noun.right.append(self._nominal("nmod", marked, self._number(), depth + 1))
        return noun

    def _clause(self, relation: str, depth: int) -> _Phrase:
        number = self._number()
        verb = self._word(
            "VERB", relation, Number=number, Tense=self._either("Pres", "Past", "Fut")
        )
        lemma = verb.lemma[::-1] if self.morphology.startswith("prefixing") else verb.lemma
        verb.left.insert(0, self._nominal("nsubj", "Nom", number, depth))
        if self._stems["VERB"].index(lemma) % 3:  # two verbs in three are transitive
            side = verb.left if self._maybe(0.2) else verb.right
            side.append(self._nominal("obj", "Acc", self._number(), depth))
        if self._maybe(0.3):
            side = verb.left if self._maybe(0.5) else verb.right
            side.append(self._word("ADV", "advmod", Degree=self._either("Pos", "Cmp")))
        if self._maybe(0.4):
            verb.right.append(self._nominal("obl", "Loc", self._number(), depth + 1))
        if depth == 0 and self._maybe(0.3):
            other = self._clause("conj", 1)
            other.left.insert(0, self._word("CCONJ", "cc"))
            verb.right.append(other)
        return verb
