"""What a figure or a table is of, which its file must say, since it leaves the page behind."""

from collections.abc import Iterable, Mapping, Sequence

from udlens.report.experiments import is_invented, model_in_words
from udlens.results import Run
from udlens.results.across import model_names, series_among

#: One run's model, data and name, under those headings.
Source = Mapping[str, str]
HEADINGS = ("Model", "Data", "Run")
_NAMED = 6


def sources_of(runs: Sequence[Run]) -> dict[str, Source]:
    models = model_names(runs)
    steps = {run for series in series_among(runs).values() for run in series}
    taggers = [run for run in runs if run.task == "tagger"]

    def model(run: Run) -> str:
        if run.task == "tagger":
            return "a character-level tagger"
        name = model_in_words(models[run], taggers).removeprefix("the model ")
        name = "a character-level tagger" if name == "the tagger" else name
        if run in steps:  # whose own folder is often named by its step alone
            return max(name, "/".join(run.settings["data.embeddings"].split("/")[-2:]), key=len)
        if run.task != "parser":
            return name
        learner = "parser" if "tree" in run.targets else "label model"
        return f"{run.method} {learner}" + (f" on {name}" if run.info.get("layers") else "")

    def data(run: Run) -> str:
        invented = " (an invented language)" if is_invented(run) else ""
        return run.treebank.replace("+", ", ") + invented

    facts = {run.name: (model(run), data(run), run.name) for run in runs}
    return {
        name: {key: " ".join(fact.split()) for key, fact in zip(HEADINGS, own, strict=True)}
        for name, own in facts.items()
    }


def values_in(sources: Iterable[Source], heading: str) -> list[str]:
    return list(dict.fromkeys(source[heading] for source in sources))


def credit(sources: Sequence[Source], headings: Sequence[str] = HEADINGS) -> str:
    """In a line. `choice.js` says the same of the runs that are chosen."""
    said = []
    for heading in headings if sources else ():
        values = values_in(sources, heading)
        more = f"; and {len(values) - _NAMED} more" if values[_NAMED:] else ""
        said.append(f"{heading}: {'; '.join(values[:_NAMED])}{more}.")
    return " ".join(said)
