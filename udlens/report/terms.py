"""The words of a report that a new reader may not know, to define each where it first stands."""

import re
from dataclasses import dataclass, field

#: Each term's name, then the pattern that finds it, and its meaning.
_TERMS = {
    "train, dev, test": (
        "dev|test",
        "The three parts of the data. Models learn from train, the best layer or model is picked "
        "by its score on dev, and test gives the final score.",
    ),
    "probe": (
        "prob(es?|ed)",
        "A small classifier, trained to predict an annotation from a model's frozen word vectors.",
    ),
    "lens": ("lens(es)?", "A run that trains a linear probe on each layer of a model."),
    "unit": ("units?", "A neuron: one dimension of a layer's vector."),
    "LAS": ("LAS", "The share of words that get the right syntactic head and relation."),
    "UAS": ("UAS", "The share of words that get the right syntactic head."),
    "UPOS": ("UPOS|upos", "A word's part of speech, such as noun or verb."),
    "tag": (
        "[Tt]ags?",
        "Here, the compressed code of one word's vector: a few noisy numbers (continuous), or a "
        "class (discrete). It is learned. It is not a part-of-speech tag, which a tagger gives.",
    ),
    "sampled": (
        "[Ss]ampled",
        "Measured with the noise in the codes left on, which is what limits their information.",
    ),
    "nat": ("nats?", "A measure of information. One nat is 1.44 bits."),
    "rate": (
        "(?<!discovery )(?<!learning )[Rr]ates?",
        "The information that a word's code keeps of its vector.",
    ),
    "β": ("β", "The price of information in training. A higher one compresses more."),
    "entropy": ("entropy", "How much information it takes to give an annotation, on average."),
    "I(Y;T)": (
        r"I\(Y;T\)",
        "How much the codes, T, tell about the annotation, Y. It is at most the annotation's "
        "entropy, H(Y), and at most what the codes keep of the vectors, I(X;T).",
    ),
    "usable information": (
        "usable information",
        "How much better a probe predicts with a layer's vectors than with none.",
    ),
    "beyond the word": (
        "beyond the word",
        "How much a layer adds to what a probe can tell from the word with no context.",
    ),
    "case": ("“case”", "The relation between a preposition or a postposition and its noun."),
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
    "nsubj": ("nsubj(_\\w+)?", "A subject and its verb. In nsubj Number, they agree in number."),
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
    "seed": ("[Ss]eeds?", "It fixes a run's random choices. Another seed repeats a run."),
    "q": ("q", "A p-value, corrected for the number of tests. Under 0.05 counts as significant."),
    "vib-continuous": ("vib-continuous", "A model that compresses into noisy numbers."),
    "vib-discrete": ("vib-discrete", "A model that compresses into a fixed number of classes."),
    "vib-curve": (
        "vib-curve",
        "A variational information bottleneck: one model for all degrees of compression.",
    ),
    "anneal": (
        "[Aa]nneal(ing|ed)?",
        "A method that starts with all words in one class, and splits classes round by round.",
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

    def beside(self, measures: dict[str, str]) -> dict[str, str]:
        """All that was defined, with the measures' own definitions in place of the short ones."""
        names = {name.casefold() for name in measures}
        return {k: text for k, text in self.defined.items() if k.casefold() not in names} | measures
