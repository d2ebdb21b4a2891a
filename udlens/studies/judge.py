"""Which sentence of each minimal pair a language model prefers."""

from udlens._util.measure import OF_INTERVAL, Measure, count, share
from udlens.studies.entry import (
    FILTERS,
    LANGUAGE_MODEL,
    PAIRS,
    PHENOMENA,
    Command,
    Entry,
    Option,
    Plot,
)

_FIGURES = "udlens.figures.judgements"

JUDGE = Entry(
    task="judge",
    title="Minimal pairs",
    description="Minimal pairs were given to {models}, to see whether the grammatical sentence "
    "gets the higher probability.",
    reads="pairs",
    study="udlens.usage.judging:Judging",
    settings="udlens.usage.judging:JudgeSettings",
    command=Command(
        "judge",
        "score a language model on minimal pairs",
        LANGUAGE_MODEL,
        PAIRS,
        [
            PHENOMENA._replace(key="data.phenomena"),
            *FILTERS,
            Option("data.max_pairs", "N", "a random sample of each phenomenon (default: all)"),
            Option("data.layers", "N", "also judge these, or all, by the logit lens", several=True),
            Option("model.by", "COLUMN", "break the results down by these", several=True),
            Option("model.chat_template", None, "score each sentence as a chat model's answer"),
            Option("model.no_start_token", None, "add no start token, as in MultiBLiMP"),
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
        "accuracy_macro": share(
            "Mean over phenomena",
            "The mean of the accuracies for each language's phenomena, whatever their sizes.",
        ),
        "accuracy_macro_low": share("Mean over phenomena, low end", OF_INTERVAL),
        "accuracy_macro_high": share("Mean over phenomena, high end", OF_INTERVAL),
        "accuracy_macro_languages": share(
            "Mean over languages", "The mean of the languages' accuracies, whatever their sizes."
        ),
        "accuracy_macro_languages_low": share("Mean over languages, low end", OF_INTERVAL),
        "accuracy_macro_languages_high": share("Mean over languages, high end", OF_INTERVAL),
        "accuracy_blind_frequency": share(
            "Frequency baseline",
            "The accuracy of preferring what is commoner in the treebank.",
            None,
        ),
        "accuracy_blind_ngram": share(
            "N-gram baseline", "The accuracy of an n-gram model of the treebank.", None
        ),
        "accuracy_blind_pieces": share(
            "Length baseline", "The accuracy of preferring the sentence with fewer pieces.", None
        ),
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
    headlines="(pairs|unjudged|accuracy|accuracy_macro|margin)$",
    figures={
        "judgements": Plot(
            f"{_FIGURES}:judgement_figure",
            ["phenomena", "breakdown", "languages"],
            shows_words=False,
        ),
        "grid": Plot(f"{_FIGURES}:grid_figure", ["phenomena"], shows_words=False),
        "breakdown": Plot(f"{_FIGURES}:breakdown_figure", ["breakdown"]),
    },
    section="udlens.report.pairs:pairs_section",
    bars=["judge/accuracy", "judge/accuracy_macro", "judge/margin"],
    lines=[("pair_layers", "layer", "accuracy", "result")],
    shown_tables=["languages", "grid", "mistakes"],
)
