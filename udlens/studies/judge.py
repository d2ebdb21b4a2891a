"""Which sentence of each minimal pair a language model prefers."""

from udlens._util.measure import OF_INTERVAL, Measure, count, share
from udlens.studies.entry import FILTERS, LANGUAGE_MODEL, PAIRS, Command, Entry, Option, Plot

JUDGE = Entry(
    task="judge",
    title="Minimal pairs",
    description="Minimal pairs were given to {models}, to see whether the grammatical sentence "
    "gets the higher probability.",
    reads="pairs",
    study="udlens.usage.judging:Judging",
    command=Command(
        "judge",
        "score a language model on minimal pairs",
        LANGUAGE_MODEL,
        PAIRS,
        [
            Option("data.phenomena", "NAME", "such as nsubj_Number (default: all)", several=True),
            *FILTERS,
            Option("data.max_pairs", "N", "a random sample of each phenomenon (default: all)"),
            Option("data.layers", "N", "also judge these, or all, by the logit lens", several=True),
        ],
    ),
    measures={
        "pairs": count("Pairs", "The minimal pairs that were judged."),
        "unjudged": count(
            "Pairs left out", "Those whose two sentences the model's tokenizer cannot tell apart."
        ),
        "accuracy": share(
            "Pair accuracy", "Minimal pairs whose good sentence the model scores higher."
        ),
        "accuracy_low": share("Accuracy, low end", OF_INTERVAL),
        "accuracy_high": share("Accuracy, high end", OF_INTERVAL),
        "accuracy_balanced": share(
            "Balanced accuracy", "The mean of the accuracies for each value of the feature."
        ),
        "accuracy_equal_pieces": share(
            "Accuracy at equal length", "On the pairs whose two sentences have equally many pieces."
        ),
        "unequal_pieces": share(
            "Pairs of unequal length",
            "Those whose sentences differ in their numbers of pieces.",
            None,
        ),
        "margin": Measure(
            "Margin",
            "nats",
            "The good sentence's log-probability minus the bad one's, on average.",
            goal="maximize",
        ),
        "margin_low": Measure("Margin, low end", "nats", OF_INTERVAL),
        "margin_high": Measure("Margin, high end", "nats", OF_INTERVAL),
    },
    headlines="(pairs|unjudged|accuracy|margin)$",
    figures={
        "judgements": Plot(
            "udlens.figures.usage:judgement_figure", ["phenomena", "breakdown"], shows_words=False
        )
    },
    section="udlens.report.pairs:pairs_section",
    bars=["judge/accuracy", "judge/margin"],
    lines=[("pair_layers", "layer", "accuracy", "phenomenon")],
    shown_tables=["mistakes"],
)
