"""The registry of measures: each logged key's name, unit, direction and definition.

The terminal, the tables, the figures, the report and the dashboard all read it, so a new measure
needs one line here, or in the entry of its study, and no more.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from udlens._util.measure import NATS, OF_INTERVAL, PERCENT, Measure, count, share
from udlens.studies import STUDIES

BITS_IN_A_NAT = 1 / math.log(2)
SPLIT_NAMES = {"train": "train", "val": "dev", "test": "test"}
#: What the keys of a summary call each held-out split.
PREFIXES = {"dev": "val", "test": "test"}


def _in_nats(name: str, definition: str, **traits: Any) -> Measure:
    return Measure(name, NATS, definition, **traits)


_OLD = "From format 1, whose stand-in for H(Y) was too high by several nats. Do not quote it."
#: Keys under `train/`, `val/` and `test/`.
_BY_SPLIT = {
    "las": share(
        "LAS", "Words with the right head and relation. Any bottleneck's noise is left off."
    ),
    "uas": share("UAS", "Words with the right head."),
    "upos": share("UPOS accuracy", "Words with the right universal part of speech."),
    "xpos": share("XPOS accuracy", "Words with the right treebank-specific part of speech."),
    "ufeats": share("UFeats accuracy", "Words whose universal features are all right."),
    "feats": share("FEATS accuracy", "Words whose whole FEATS cell is right."),
    "deprel": share("Relation accuracy", "Words with the right relation, whatever their head."),
    "upos_unseen": share("UPOS accuracy on unseen words", "On the forms that train lacks."),
    "f1": share("F1", "Over the values of one attribute, other than absent."),
    "i_xt": _in_nats(
        "Rate",
        "I(X;T), what a tag keeps of its word's vector. Lower is more compressed. It is an upper "
        "bound. A nat is 1.44 bits.",
        bound="upper bound on I(X;T)",
        goal="minimize",
        each_epoch=True,
        headline=True,
        also_in_bits=True,
    ),
    "i_xt_sequence": _in_nats(
        "Sequence rate",
        "A tighter upper bound on I(X;T), which does not count what a sentence's earlier tags "
        "have already told.",
        bound="upper bound on I(X;T)",
        goal="minimize",
        headline=True,
        also_in_bits=True,
    ),
    "code_length": _in_nats(
        "Code length",
        "The size of a file of the likeliest discrete tags, without the sentences' lengths.",
        goal="minimize",
        headline=True,
        also_in_bits=True,
    ),
    "i_context": _in_nats(
        "Context",
        "I(T;X | word type), the part of the rate that a tag takes from other words. It is an "
        "upper bound.",
        bound="upper bound",
        goal="minimize",
        also_in_bits=True,
    ),
    "i_yt": _in_nats(
        "I(Y;T)",
        "What the tags tell of the target: H(Y) minus H(Y|T), and at most H(Y) and the rate. Both "
        "terms are upper bounds, so it is an estimate. Its interval allows for the slack of H(Y).",
        bound="estimate",
        goal="maximize",
        each_epoch=True,
        headline=True,
        also_in_bits=True,
    ),
    "i_yt_low": _in_nats("I(Y;T), low end", OF_INTERVAL),
    "i_yt_high": _in_nats("I(Y;T), high end", OF_INTERVAL),
    "i_yt_parser": _in_nats("I(Y;T) by the parser", "With H(Y|T) from the run's own head."),
    "i_yt_transitions": _in_nats(
        "I(Y;T) by transitions", "With H(Y|T) from the model of H(Y), given sampled tags too."
    ),
    "h_y": _in_nats(
        "H(Y)",
        "How uncertain the target is to a model that sees no words. It is an upper bound.",
        bound="upper bound",
    ),
    "h_y_slack": _in_nats(
        "Slack of H(Y)",
        "About how much too high H(Y) is, and I(Y;T) with it. It is how far H(Y) falls between a "
        "quarter of train and all of it.",
        headline=True,
    ),
    "h_y_given_t": _in_nats(
        "H(Y|T)",
        "How uncertain the target stays, given sampled tags. It is an upper bound.",
        bound="upper bound",
        goal="minimize",
    ),
    "i_yt_old": _in_nats("Old I(Y;T), too high", _OLD),
    "h_y_old": _in_nats("Old H(Y), too high", _OLD),
    "calibration_error": share(
        "Calibration error",
        "The mean gap between a prediction's confidence and its accuracy.",
        "minimize",
    ),
    "objective": _in_nats(
        "Objective", "H(Y|T), plus β times the rate and γ times context.", goal="minimize"
    ),
    "beta": Measure("β", "", "The price of a nat in the loss. Higher tends to compress more.", 4),
    "loss": _in_nats(
        "Loss",
        "What training minimises: the prediction's log loss, and any price of information.",
        goal="minimize",
    ),
    "best_layer": count("Best layer", "The layer whose linear probe scores highest on dev."),
    "unseen_labels": count("Unseen labels", "The gold labels that the probes' train lacked."),
    "unseen_words": count("Words of unseen labels", "They count as wrong, and have no loss."),
    "information": _in_nats(
        "Usable information",
        "What a linear probe on a layer gains over one with no input. It is not Shannon's "
        "information, and does not belong on the information plane.",
        goal="maximize",
    ),
    "beyond_word": _in_nats(
        "Beyond the word",
        "What a probe gains from a layer when it already has the word's context-free vector.",
        goal="maximize",
    ),
    "shared_words": Measure(
        "Words sharing a vector",
        PERCENT,
        "Words that have the same pieces as a neighbour, as in a contraction. No probe on a layer "
        "can tell them apart.",
        headline=True,
    ),
    "unshared_score": Measure(
        "Score on the other words",
        PERCENT,
        "The score on the words that have a vector of their own.",
        goal="maximize",
        headline=True,
    ),
    "words": count("Words scored", "The size of the split."),
}
#: The probes of tags that figures and the dashboard chart, in their order.
PROBES = {
    "probe/upos_retained": Measure(
        "UPOS kept",
        PERCENT,
        "The share of H(UPOS) that the tags account for.",
        goal="maximize",
        headline=True,
    ),
    "probe/upos_kept": share(
        "UPOS kept, fitted on train", "The same share, from a model that is scored on unseen words."
    ),
    "probe/transitivity": share("Transitivity probe", "Whether a verb has an object, by its tag."),
    "probe/tense": share("Tense probe", "The accuracy of guessing a verb's Tense from its tag."),
    "probe/number": share("Number probe", "The accuracy of guessing a noun's Number from its tag."),
    "probe/stem_error": share(
        "Stem error", "Stems that cannot be rebuilt from the tag.", "minimize"
    ),
    "probe/lemma_stem_error": share(
        "Lemma stem error",
        "Stems of lemmas that a tanh network cannot rebuild from the tag.",
        "minimize",
    ),
}
_SIGNIFICANT = count(
    "Significant units", "Units whose PDI beats chance at a false discovery rate of 5%."
)
_UNTRAINED = count("Significant units, untrained", "The same count with random weights.")
#: The rates, in nats a word, at which curves are compared.
COMPARED_RATES = (1, 2, 3, 5, 10)


def score_at_key(rate: int) -> str:
    return f"curve/score_at_{rate}"


_MEASURES = {
    **PROBES,
    **{
        score_at_key(rate): share(
            f"Score at {rate} nat{'s' if rate > 1 else ''}",
            "The score on dev's sampled tags, read off the curve at that rate.",
        )
        for rate in COMPARED_RATES
    },
    "best_epoch": count("Reported epoch", "That of the checkpoint which the run kept."),
    "curve/lowest_rate": _in_nats("Lowest rate", "Of those that a curve model covers."),
    "curve/highest_rate": _in_nats("Highest rate", "Of those that a curve model covers."),
    "pdi/mass": Measure(
        "PDI mass",
        "nats",
        "A unit's PDI is the information between its activation and a word type's label. The "
        "mass is the sum over units. It grows as word types get fewer.",
        headline=True,
    ),
    "pdi/mass_null": Measure("Shuffled mass", "nats", "PDI mass with the labels shuffled."),
    "pdi/mass_excess": Measure(
        "Excess mass", "nats", "PDI mass above the shuffled mass.", each_epoch=True, headline=True
    ),
    "pdi/untrained_mass": Measure("Untrained mass", "nats", "PDI mass before any training."),
    "pdi/untrained_excess": Measure("Untrained excess", "nats", "Excess mass before any training."),
    "pdi/equal_mass": Measure("Mass on equal types", "nats", "On equally many word types."),
    "pdi/equal_excess": Measure(
        "Excess on equal types", "nats", "On equally many word types. Compare languages by this."
    ),
    "pdi/equal_types": count("Equal types", "The word types in each draw for those figures."),
    "pdi/word_types": count("Word types", "The frequent, unambiguous types that PDI reads."),
    "pdi/significant_units": _SIGNIFICANT,
    "pdi/untrained_significant_units": _UNTRAINED,
    "pdi/head_size": count("Head size", "The top units that hold half of the PDI mass."),
    "pdi/head_forwardness": share(
        "Head forwardness", "The share of those that read forward.", None
    ),
    "pdi/excess_forwardness": share(
        "Excess forwardness", "The same, ranking units by excess.", None
    ),
    "anneal/k": Measure(
        "Tags grown",
        "",
        "The tags that annealing had grown when it ended. Some may be no dev word's likeliest.",
        0,
        each_epoch=True,
        headline=True,
    ),
    "anneal/beta": Measure("Final β", "", "The β at which annealing ended.", 4),
    "probe/h_upos": _in_nats("H(UPOS)", "The entropy of gold UPOS."),
    "probe/h_upos_given_type": _in_nats("H(UPOS | type)", "What the word's form leaves of it."),
    "probe/h_tag": _in_nats("H(tag)", "The entropy of the discrete tags."),
    "probe/h_tag_given_type": _in_nats("H(tag | type)", "What the word's form leaves of it."),
    "probe/rate_gap": _in_nats(
        "Rate gap", "Between discrete tags' rate and H(UPOS).", goal="minimize"
    ),
    "probe/entropy_gap": _in_nats(
        "Entropy gap", "Between H(tag | type) and H(UPOS | type).", goal="minimize"
    ),
    "probe/upos": share("UPOS probe", "The accuracy of guessing UPOS from the tag."),
    "probe/lemma_stem_unseen": share(
        "Unseen lemma stems", "Those that the network never saw.", None
    ),
    "probe/stemmer": Measure("Stemmer", "", "The Snowball stemmer that gave the stems, or lemma."),
    "inspection/tags_in_use": count("Tags in use", "Those that are some dev word's likeliest tag."),
    "languages/tags": count("Tags over all treebanks", "Those in use on any treebank's dev."),
    "languages/shared_tags": count("Shared tags", "Those that belong to no one treebank."),
    "languages/shared_words": share(
        "Words with shared tags", "With all treebanks weighed alike.", None
    ),
    "probe/stem_unseen": share("Unseen stems", "Words whose stem the probe never saw.", None),
    "lens/significant_units": _SIGNIFICANT,
    "lens/significant_units_rotated": count(
        "Significant units, rotated", "The same count after a random rotation of each layer."
    ),
    "lens/significant_units_control": _UNTRAINED,
    "transfer": share("Entropy kept", "The share of a target's entropy that a probe recovers."),
    **{
        f"{task}/{name}": found
        for task, entry in STUDIES.items()
        for name, found in entry.measures.items()
    },
}
SCORE = share("Score", "LAS for the tree, and accuracy for any other target.")
#: The columns of the tables of units.
PDI = Measure(
    "PDI", "nats", "The information between a unit's activation and a word type's label.", 3
)
PPDI = Measure(
    "PPDI", "", "How much more active a unit is on words of one part of speech than of another.", 3
)
EXCESS = Measure("Excess", "nats", "PDI above its mean with the labels shuffled.", 3)
Q_VALUE = Measure("q", "", "The p-value, corrected for all the tests that were made with it.", 4)
P_VALUE = Measure("p", "", "The chance of so large a difference, if there were none.", 4)
LAYER = Measure("Layer", digits=0)
EFFECT = Measure(
    "Fall of the margin", "nats", "How much less an edited model prefers the good form."
)

_READINGS = {"_sampled": "sampled tags", "_mean": "mean tags", "_baseline": "majority class"}


def measure(key: str) -> Measure:
    """Look up what a key means, such as `val/las`, `test/las/Tamil-TTB` or `probe/tense`.

    A key that udlens does not know gives a measure with that name and no definition.
    """
    if key in _MEASURES:
        return _MEASURES[key]
    family, _, rest = key.partition("/")
    name, _, part = rest.partition("/")
    whole = _MEASURES.get(f"{family}/{name}")
    if family in SPLIT_NAMES:
        whole = _by_split(name) or Measure(name, digits=4)
    if whole:
        return _variant(whole, f"{whole.name} ({part})") if part else whole
    if family == "transfer" and rest.endswith("_kept"):
        kept = _MEASURES["transfer"]
        return _variant(kept, f"{kept.name} of {rest.removesuffix('_kept')}")
    for suffix, reading in _READINGS.items():
        if key.endswith(suffix) and (found := measure(key.removesuffix(suffix))).definition:
            return _variant(found, f"{found.name}, {reading}")
    if family == "transfer":
        return share(f"Probe for {rest}", "The score of a probe on this run's sampled tags.")
    return Measure(key, digits=4)


def score_of(target: str) -> str:
    """The key of a target's headline score."""
    return "las" if target == "tree" else target


def heading(key: str) -> str:
    """The measure's name, with its split if it has one."""
    split = SPLIT_NAMES.get(key.partition("/")[0])
    return f"{measure(key).name}, {split}" if split else measure(key).name


def score_name(score: str) -> str:
    """The name of a score such as `las` or `feats:Case`, with its target in full."""
    return _BY_SPLIT[score].name if score in _BY_SPLIT else f"{score} accuracy"


def chart_title(x: str, y: str) -> str:
    """For a chart of one key against another, whose axes show only the keys."""
    return f"{measure(y).stored_axis} against {measure(x).stored_axis}"


def each_epoch_keys() -> list[str]:
    on_dev = {f"val/{name}": found for name, found in _BY_SPLIT.items()}
    return [key for key, found in (on_dev | _MEASURES).items() if found.each_epoch]


def with_bits(results: Mapping[str, float]) -> dict[str, float]:
    """One split's results, with a `_bits` column after each of the main figures in nats."""
    row = {}
    for name, value in results.items():
        row[name] = value
        if measure(f"val/{name}").also_in_bits:
            row[f"{name}_bits"] = value / math.log(2)
    return row


def _by_split(name: str) -> Measure | None:
    if name in _BY_SPLIT:
        return _BY_SPLIT[name]
    if name.endswith("_sampled") and (found := _by_split(name.removesuffix("_sampled"))):
        definition = f"{found.name} from a tag drawn at random, which is what the rate pays for."
        return share(f"Sampled {found.name}", definition)
    kind, _, label = name.partition(":")
    if label and kind in ("feats", "misc", "column"):
        return share(f"{label} accuracy", f"Words with the right value of {name}, or its absence.")
    return None


def _variant(base: Measure, name: str) -> Measure:
    """One part or reading of a measure, which the terminal and the bits leave to the whole."""
    term = base.term or base.name
    return replace(base, name=name, term=term, each_epoch=False, headline=False, also_in_bits=False)
