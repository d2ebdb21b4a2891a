"""The words of a report that a new reader may not know, to define each where it first stands."""

import re
from dataclasses import dataclass, field

#: For captions, which a chart's file has with no glossary beside it.
TAGS = "Each word's vector is compressed into a noisy code, its tag, and only the tags are read."
_MEANINGS = {
    "train, dev, test": "The three parts of the data. Models learn from train, the best layer or "
    "model is picked by its score on dev, and test gives the final score.",
    "probe": "A small classifier, trained to predict an annotation from a model's frozen word "
    "vectors.",
    "lens": "A run that trains a linear probe on each layer of a model.",
    "unit": "A neuron: one dimension of a layer's vector.",
    "LAS": "The share of words that get the right syntactic head and relation.",
    "UAS": "The share of words that get the right syntactic head.",
    "UPOS": "A word's part of speech, such as noun or verb.",
    "tag": "Here, the compressed code of one word's vector: a few noisy numbers (continuous), or a "
    "class (discrete). It is learned. It is not a part-of-speech tag, which a tagger gives.",
    "sampled": "Measured with the noise in the codes left on, which is what limits their "
    "information.",
    "nat": "A measure of information. One nat is 1.44 bits.",
    "rate": "The information that a word's code, or a channel, keeps of a vector.",
    "β": "The price of information in training. A run with a higher one tends to compress more.",
    "entropy": "How much information it takes to give an annotation, on average.",
    "I(Y;T)": "How much the codes, T, tell about the annotation, Y. It is at most the annotation's "
    "entropy, H(Y), and at most what the codes keep of the vectors, I(X;T).",
    "usable information": "How much better a probe predicts with a layer's vectors than with none.",
    "beyond the word": "How much a layer adds to what a probe can tell from the word with no "
    "context.",
    "case": "The relation between a preposition or a postposition and its noun.",
    "PDI": "The part-of-speech discrimination index: how much one unit's activation tells about a "
    "word's label, such as its part of speech or its number.",
    "minimal pair": "A grammatical sentence and an ungrammatical one that differ very little, such "
    "as “the keys are here” and “the keys is here”.",
    "controller": "The word that another must agree with, as a verb must with its subject.",
    "nsubj": "The relation between a subject and its verb.",
    "det": "The relation between a determiner, such as “these”, and its noun.",
    "phenomenon": "A kind of minimal pair, named by a relation and a feature. In nsubj_Number, a "
    "subject and its verb agree in number.",
    "Order": "Pairs in which two words change places.",
    "das": "Distributed alignment search, which trains the direction of an edit.",
    "control": "The same test, made so that it should show nothing, such as with a random edit.",
    "attractor": "A noun between two agreeing words that would go with the wrong form.",
    "margin": "The good form's log-probability minus the bad one's.",
    "attention head": "A part of a transformer's layer that weighs, for each word, the other "
    "words.",
    "circuit": "The fewest of a model's top-scoring parts that do nearly all of one job.",
    "counterfactual": "The same sentence with its controller changed, so that the other form is "
    "right, as “the key” is for “the keys”.",
    "patching": "Giving a part of the model the output that it has on the counterfactual.",
    "faithfulness": "How much of the margin a set of parts brings back, when all others are "
    "patched. It is 0 with every part patched, and 1 with none.",
    "effect": "How far the margin falls when all parts of one kind are patched.",
    "feed-forward block": "The part of a transformer's layer that works on each word by itself. "
    "It is also called the MLP.",
    "role": "Where a word stands: at the controller, at the prediction (the position from which "
    "the agreeing word is predicted), between the two, or elsewhere.",
    "level": "The kind of part that a circuit is made of: nodes (attention heads and feed-forward "
    "blocks), single neurons, a dictionary's features, or edges.",
    "edge": "What one node passes to a later one. A head takes it as a query or a key, which "
    "decide where it attends, or as a value, which it carries from there.",
    "channel": "Noise on one layer of a running model, which lets only so much information "
    "through. It can add none.",
    "behaviour": "What a channel is fitted to keep: the model's choice of the right form in one "
    "kind of minimal pair, or its whole prediction.",
    "piece": "A word, or a part of one, that a model reads as one token.",
    "KL": "How far one prediction is from another, in nats. It is 0 if they are the same.",
    "sparse dictionary": "A learned code, such as a sparse autoencoder's, that rebuilds each of a "
    "layer's vectors from a few of its many features. Those few fire, or are active.",
    "random dictionary": "One of the same size and sparsity, whose directions were not learned.",
    "dictionary's error": "What is left of a vector once the features have rebuilt it. A circuit "
    "has it as a node of its own, the error node.",
    "spliced in": "The model runs on from the vectors that a dictionary rebuilds, in place of its "
    "own.",
    "principal component": "One of the directions in which a layer's vectors vary most.",
    "held-out lemma": "A lemma is a word with all its forms, such as “go” with “went”. A held-out "
    "one had no part in choosing a feature or fitting a probe.",
    "F1": "The harmonic mean of precision (how many of the words that are given a label have it) "
    "and recall (how many of those that have it are given it).",
    "seed": "It fixes a run's random choices. Another seed repeats a run.",
    "q": "A p-value, corrected for the number of tests. Under 0.05 counts as significant.",
    "vib-continuous": "A model that compresses into noisy numbers.",
    "vib-discrete": "A model that compresses into a fixed number of classes.",
    "vib-curve": "A variational information bottleneck: one model for all degrees of compression.",
    "path": "A tag's place in the tree: a 0 or a 1 for the branch that it took at each split.",
    "gold": "As the treebank has it, and so taken to be right.",
    "arc": "The link between a word and its syntactic head, which is the word that it depends on.",
    "random weights": "The same model as it would be with no training, which is a control.",
    "prediction": "The position from which a model predicts the word that must agree.",
    "node": "An attention head or a feed-forward block, as a part of a circuit.",
    "anneal": "A method that compresses words into classes. It starts with one, and splits them "
    "round by round.",
    "annotator": "One model for trees, parts of speech and word features.",
    "finetune": "A model that trains the language model under it too.",
    "iden": "A baseline that reads the whole word vectors.",
    "pca": "A baseline that reads the vectors' principal components.",
    "mlp": "A baseline that reads the vectors through a small network, with no noise.",
    "gold-pos": "A baseline that reads only the true parts of speech.",
}
#: The pattern that finds a term, where that is not just its name.
_FORMS = {
    "train, dev, test": "dev|test",
    "probe": "prob(es?|ed)",
    "lens": "lens(es)?",
    "unit": "units?",
    "UPOS": "UPOS|upos",
    "tag": "[Tt]ags?",
    "sampled": "[Ss]ampled",
    "nat": "nats?",
    "rate": "(?<!discovery )(?<!learning )[Rr]ates?",
    "case": "“case”",
    "minimal pair": "[Mm]inimal pairs?",
    "controller": "controller|controlling word",
    "phenomenon": "[Pp]henomen(on|a)|[a-z]+_[A-Z][a-z]\\w+",
    "control": "controls?",
    "attractor": "attractors?",
    "margin": "[Mm]argin",
    "attention head": "[Aa]ttention heads?",
    "circuit": "[Cc]ircuits?",
    "patching": "[Pp]atch(ing|ed)",
    "faithfulness": "[Ff]aithfulness",
    "effect": "of the effect",
    "feed-forward block": "feed-forward blocks?",
    "level": "(its|a|each) level",
    "edge": "edges",
    "channel": "[Cc]hannels?",
    "behaviour": "[Bb]ehaviours?",
    "piece": "a piece",
    "sparse dictionary": "[Ss]parse (dictionar(y|ies)|features?)",
    "principal component": "principal components?",
    "held-out lemma": "held-out lemmas?",
    "dictionary's error": "dictionary's error|error nodes?",
    "seed": "[Ss]eeds?",
    "Order": "[a-z]+_Order",
    "path": "its path",
    "gold": "[Gg]old(?!-)",
    "arc": "[Aa]rcs?",
    "prediction": "at the prediction",
    "node": "circuit of nodes|[Tt]he nodes",
    "anneal": "[Aa]nneal(ing|ed)?",
}
#: Those that a researcher in the field knows, or that every caption which has them explains.
_FAMILIAR = (
    "train, dev, test", "probe", "lens", "unit", "UPOS", "tag", "nat", "rate", "entropy", "F1",
    "minimal pair", "control", "attention head", "gold", "arc", "seed", "path", "patching", "node",
    "principal component", "feed-forward block", "behaviour", "channel", "sampled", "effect",
)  # fmt: skip
_PATTERNS = {
    name: re.compile(rf"(?<!\w)(?:{_FORMS.get(name, re.escape(name))})(?!\w)") for name in _MEANINGS
}


def terms_in(text: str) -> dict[str, str]:
    """In their order, with their meanings."""
    found = {name: match.start() for name, own in _PATTERNS.items() if (match := own.search(text))}
    return {name: _MEANINGS[name] for name in sorted(found, key=found.__getitem__)}


def jargon_in(text: str) -> dict[str, str]:
    return {name: meaning for name, meaning in terms_in(text).items() if name not in _FAMILIAR}


def explained(terms: dict[str, str], measures: dict[str, str]) -> dict[str, str]:
    """Both, with the measures' own definitions in place of the short ones."""
    names = {name.casefold() for name in measures}
    return {name: text for name, text in terms.items() if name.casefold() not in names} | measures


@dataclass
class Glossary:
    """Is given a page's prose in order, and remembers what it has defined."""

    defined: dict[str, str] = field(default_factory=dict)

    def new_in(self, *texts: str) -> dict[str, str]:
        """The terms that stand here for the first time, and those in their meanings."""
        new = {k: text for k, text in terms_in(" ".join(texts)).items() if k not in self.defined}
        self.defined |= new
        return new | (self.new_in(*new.values()) if new else {})
