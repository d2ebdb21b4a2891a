"""The words of a report that a new reader may not know, to define each where it first stands."""

import re
from dataclasses import dataclass, field

#: Each term's name, then the pattern that finds it, and its meaning.
_TERMS = {
    "train, dev, test": (
        "dev|test",
        "The three parts of the data. Models learn from the first, choices are made on the second, "
        "and the third gives the final score.",
    ),
    "probe": (
        "prob(es?|ed)",
        "A small classifier, trained to predict an annotation from a model's frozen word vectors.",
    ),
    "lens": ("lens(es)?", "A run that trains a linear probe on each layer of a model."),
    "unit": ("units?", "One dimension of a layer's vector."),
    "LAS": ("LAS", "The share of words that get the right syntactic head and relation."),
    "UAS": ("UAS", "The share of words that get the right syntactic head."),
    "UPOS": ("UPOS|upos", "A word's part of speech, such as noun or verb."),
    "tag": (
        "[Tt]ags?",
        "The compressed code that is made from one word's vector, as a few noisy numbers "
        "(continuous) or one of some classes (discrete). It is learned, and is no part of speech.",
    ),
    "sampled": (
        "[Ss]ampled",
        "With each code drawn at random, noise included, as it must be for its size to count.",
    ),
    "nat": ("nats?", "A measure of information. One nat is 1.44 bits."),
    "rate": (
        "(?<!discovery )(?<!learning )[Rr]ates?",
        "The information that a word's code keeps of its vector.",
    ),
    "β": ("β", "The price of information in training. A higher one compresses more."),
    "entropy": ("entropy", "How much information it takes to give an annotation, on average."),
    "I(Y;T)": (r"I\(Y;T\)", "How much the compressed codes tell about the annotation."),
    "PDI": (
        "PDI",
        "The part-of-speech discrimination index: how much one unit's activation tells about a "
        "word's label. Its mass is the sum over all units.",
    ),
    "minimal pair": (
        "[Mm]inimal pairs?",
        "A grammatical sentence and an ungrammatical one that differ in one word, such as “the "
        "keys are here” and “the keys is here”.",
    ),
    "controller": (
        "controller|controlling word",
        "The word that another must agree with, as a verb must with its subject.",
    ),
    "nsubj": ("nsubj(_\\w+)?", "The relation between a subject and its verb."),
    "det": ("det(_\\w+)?", "The relation between a determiner, such as “these”, and its noun."),
    "control": ("controls?", "A change of the same size that leaves the feature alone."),
    "attractor": (
        "attractors?",
        "A noun between two agreeing words that would go with the wrong form.",
    ),
    "margin": ("[Mm]argin", "The good form's log-probability minus the bad one's."),
    "attention head": (
        "[Aa]ttention heads?",
        "A part of a transformer's layer that weighs, for each word, the other words.",
    ),
    "seed": ("[Ss]eeds?", "Runs that differ only in seed repeat one experiment by other chance."),
    "q": ("q", "A p-value, corrected for the number of tests. Under 0.05 counts as significant."),
    "vib-continuous": ("vib-continuous", "A model that compresses into noisy numbers."),
    "vib-discrete": ("vib-discrete", "A model that compresses into a fixed number of classes."),
    "vib-curve": ("vib-curve", "One model that can compress to any degree."),
    "anneal": (
        "[Aa]nneal(ing|ed)?",
        "A model that starts with one class of words, and splits classes as it may keep more.",
    ),
    "annotator": ("annotator", "One model for trees, parts of speech and word features."),
    "finetune": ("finetune", "A model that trains the language model under it too."),
    "iden": ("iden", "A baseline that reads the whole word vectors."),
    "pca": ("pca", "A baseline that reads the vectors' principal components."),
    "mlp": ("mlp", "A baseline that reads the vectors through a small network, with no noise."),
    "gold-pos": ("gold-pos", "A baseline that reads only the true parts of speech."),
}
_PATTERNS = {name: re.compile(rf"(?<!\w)(?:{own})(?!\w)") for name, (own, _) in _TERMS.items()}


@dataclass
class Glossary:
    """Is given a page's prose in order, and remembers what it has defined."""

    defined: dict[str, str] = field(default_factory=dict)

    def new_in(self, *texts: str) -> dict[str, str]:
        """The terms that stand here for the first time, in their order, with their meanings."""
        text = " ".join(texts)
        found = {
            name: match.start()
            for name, pattern in _PATTERNS.items()
            if name not in self.defined and (match := pattern.search(text))
        }
        new = {name: _TERMS[name][1] for name in sorted(found, key=found.__getitem__)}
        self.defined |= new
        return new | (self.new_in(*new.values()) if new else {})
